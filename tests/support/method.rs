//! The numbers of the methods, kept apart from the library's table so that each checks the other.

/// A class, and a method of it.
pub type Id = (u16, u16);

pub const CONNECTION_START: Id = (10, 10);
pub const CONNECTION_START_OK: Id = (10, 11);
pub const CONNECTION_TUNE: Id = (10, 30);
pub const CONNECTION_TUNE_OK: Id = (10, 31);
pub const CONNECTION_OPEN: Id = (10, 40);
pub const CONNECTION_OPEN_OK: Id = (10, 41);
pub const CONNECTION_CLOSE: Id = (10, 50);
pub const CONNECTION_CLOSE_OK: Id = (10, 51);
pub const CONNECTION_BLOCKED: Id = (10, 60);
pub const CONNECTION_UNBLOCKED: Id = (10, 61);
pub const CONNECTION_UPDATE_SECRET: Id = (10, 70);
pub const CONNECTION_UPDATE_SECRET_OK: Id = (10, 71);

pub const CHANNEL_OPEN: Id = (20, 10);
pub const CHANNEL_OPEN_OK: Id = (20, 11);
pub const CHANNEL_FLOW: Id = (20, 20);
pub const CHANNEL_FLOW_OK: Id = (20, 21);
pub const CHANNEL_CLOSE: Id = (20, 40);
pub const CHANNEL_CLOSE_OK: Id = (20, 41);

pub const EXCHANGE_DECLARE: Id = (40, 10);
pub const EXCHANGE_DECLARE_OK: Id = (40, 11);
pub const EXCHANGE_DELETE: Id = (40, 20);
pub const EXCHANGE_DELETE_OK: Id = (40, 21);
pub const EXCHANGE_BIND: Id = (40, 30);
pub const EXCHANGE_BIND_OK: Id = (40, 31);
pub const EXCHANGE_UNBIND: Id = (40, 40);
pub const EXCHANGE_UNBIND_OK: Id = (40, 51);

pub const QUEUE_DECLARE: Id = (50, 10);
pub const QUEUE_DECLARE_OK: Id = (50, 11);
pub const QUEUE_BIND: Id = (50, 20);
pub const QUEUE_BIND_OK: Id = (50, 21);
pub const QUEUE_PURGE: Id = (50, 30);
pub const QUEUE_PURGE_OK: Id = (50, 31);
pub const QUEUE_DELETE: Id = (50, 40);
pub const QUEUE_DELETE_OK: Id = (50, 41);
pub const QUEUE_UNBIND: Id = (50, 50);
pub const QUEUE_UNBIND_OK: Id = (50, 51);

pub const BASIC_QOS: Id = (60, 10);
pub const BASIC_QOS_OK: Id = (60, 11);
pub const BASIC_CONSUME: Id = (60, 20);
pub const BASIC_CONSUME_OK: Id = (60, 21);
pub const BASIC_CANCEL: Id = (60, 30);
pub const BASIC_CANCEL_OK: Id = (60, 31);
pub const BASIC_PUBLISH: Id = (60, 40);
pub const BASIC_RETURN: Id = (60, 50);
pub const BASIC_DELIVER: Id = (60, 60);
pub const BASIC_GET: Id = (60, 70);
pub const BASIC_GET_OK: Id = (60, 71);
pub const BASIC_GET_EMPTY: Id = (60, 72);
pub const BASIC_ACK: Id = (60, 80);
pub const BASIC_REJECT: Id = (60, 90);
pub const BASIC_RECOVER: Id = (60, 110);
pub const BASIC_RECOVER_OK: Id = (60, 111);
pub const BASIC_NACK: Id = (60, 120);

pub const CONFIRM_SELECT: Id = (85, 10);
pub const CONFIRM_SELECT_OK: Id = (85, 11);

pub const TX_SELECT: Id = (90, 10);
pub const TX_SELECT_OK: Id = (90, 11);
pub const TX_COMMIT: Id = (90, 20);
pub const TX_COMMIT_OK: Id = (90, 21);
pub const TX_ROLLBACK: Id = (90, 30);
pub const TX_ROLLBACK_OK: Id = (90, 31);
