//! The requests of a plain channel.

use bytes::Bytes;

use crate::error::Error;
use crate::proto::caller::Caller;
use crate::proto::channel::Request;
use crate::proto::consumer::{Arrival, Consume, ConsumerId, Flush};
use crate::wire::Name;
use crate::wire::method::{BasicGet, BasicQos, BasicRecover, ChannelFlow, ConfirmSelect, TxSelect};

/// The broker allows a channel only one of these.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Confirms,
    Transactions,
}

#[derive(Clone, Debug)]
pub enum Command {
    /// One that changes nothing about the channel.
    Request(Request),
    Qos {
        prefetch: u16,
        global: bool,
    },
    Select(Mode),
    Recover,
}

pub enum Call {
    Command(Command, Option<Caller<Bytes>>),
    Get(Name, Caller<Option<Arrival>>),
    Consume(ConsumerId, Request),
    Cancel(ConsumerId, Name),
    /// With the mark of the acks before it.
    Flush(Flush, u64, Caller<()>),
    Fence(u64),
}

impl Call {
    pub fn request(&self) -> Request {
        match self {
            Self::Command(Command::Request(request), _) | Self::Consume(_, request) => {
                request.clone()
            }
            &Self::Command(Command::Qos { prefetch, global }, _) => {
                Request::new(&BasicQos { global, ..Consume::qos(prefetch) })
            }
            Self::Command(Command::Select(Mode::Confirms), _) => {
                Request::new(&ConfirmSelect::default())
            }
            Self::Command(Command::Select(Mode::Transactions), _) => Request::new(&TxSelect {}),
            Self::Command(Command::Recover, _) => Request::new(&BasicRecover { requeue: true }),
            Self::Get(queue, _) => {
                Request::new(&BasicGet { queue: queue.short(), ..Default::default() })
            }
            Self::Cancel(_, tag) => Request::new(&Consume::cancel(tag.short())),
            Self::Flush(..) | Self::Fence(_) => Request::new(&ChannelFlow { active: true }),
        }
    }

    /// Later work counts on a setting from the moment that it is asked for.
    pub fn is_wanted(&self) -> bool {
        match self {
            Self::Command(Command::Request(_) | Command::Recover, Some(caller)) => {
                caller.is_waiting()
            }
            Self::Get(_, caller) => caller.is_waiting(),
            _ => true,
        }
    }

    pub fn fail(self, error: Error) {
        match self {
            Self::Command(_, Some(caller)) => _ = caller.answer(Err(error)),
            Self::Get(_, caller) => _ = caller.answer(Err(error)),
            _ => {}
        }
    }
}
