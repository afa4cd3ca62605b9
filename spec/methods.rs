// Every method of AMQP 0-9-1 and of RabbitMQ's extensions. `src/wire/method.rs` turns each row
// into a struct, a parser and an encoder:
//
//     Name = (class, method) [answers Request] { fields, in wire order }
//
// Neighbouring `bool` fields share an octet. `culprit` is the class and method that caused a close.

methods! {
    ConnectionStart<'a> = (10, 10) {
        version_major: u8, version_minor: u8, server_properties: RawTable<'a>,
        mechanisms: LongStr<'a>, locales: LongStr<'a>,
    }
    ConnectionStartOk<'a> = (10, 11) answers ConnectionStart {
        client_properties: RawTable<'a>, mechanism: ShortStr<'a>, response: LongStr<'a>,
        locale: ShortStr<'a>,
    }
    ConnectionSecure<'a> = (10, 20) { challenge: LongStr<'a> }
    ConnectionSecureOk<'a> = (10, 21) answers ConnectionSecure { response: LongStr<'a> }
    ConnectionTune = (10, 30) { channel_max: u16, frame_max: u32, heartbeat: u16 }
    ConnectionTuneOk = (10, 31) answers ConnectionTune {
        channel_max: u16, frame_max: u32, heartbeat: u16,
    }
    ConnectionOpen<'a> = (10, 40) {
        virtual_host: ShortStr<'a>, reserved: ShortStr<'a>, reserved_bit: bool,
    }
    ConnectionOpenOk<'a> = (10, 41) answers ConnectionOpen { reserved: ShortStr<'a> }
    ConnectionClose<'a> = (10, 50) { reply_code: u16, reply_text: ShortStr<'a>, culprit: MethodId }
    ConnectionCloseOk = (10, 51) answers ConnectionClose {}
    ConnectionBlocked<'a> = (10, 60) { reason: ShortStr<'a> }
    ConnectionUnblocked = (10, 61) {}
    ConnectionUpdateSecret<'a> = (10, 70) { new_secret: LongStr<'a>, reason: ShortStr<'a> }
    ConnectionUpdateSecretOk = (10, 71) answers ConnectionUpdateSecret {}

    ChannelOpen<'a> = (20, 10) { reserved: ShortStr<'a> }
    ChannelOpenOk<'a> = (20, 11) answers ChannelOpen { reserved: LongStr<'a> }
    ChannelFlow = (20, 20) { active: bool }
    ChannelFlowOk = (20, 21) answers ChannelFlow { active: bool }
    ChannelClose<'a> = (20, 40) { reply_code: u16, reply_text: ShortStr<'a>, culprit: MethodId }
    ChannelCloseOk = (20, 41) answers ChannelClose {}

    ExchangeDeclare<'a> = (40, 10) {
        reserved: u16, exchange: ShortStr<'a>, kind: ShortStr<'a>, passive: bool, durable: bool,
        auto_delete: bool, internal: bool, no_wait: bool, arguments: RawTable<'a>,
    }
    ExchangeDeclareOk = (40, 11) answers ExchangeDeclare {}
    ExchangeDelete<'a> = (40, 20) {
        reserved: u16, exchange: ShortStr<'a>, if_unused: bool, no_wait: bool,
    }
    ExchangeDeleteOk = (40, 21) answers ExchangeDelete {}
    ExchangeBind<'a> = (40, 30) {
        reserved: u16, destination: ShortStr<'a>, source: ShortStr<'a>, routing_key: ShortStr<'a>,
        no_wait: bool, arguments: RawTable<'a>,
    }
    ExchangeBindOk = (40, 31) answers ExchangeBind {}
    ExchangeUnbind<'a> = (40, 40) {
        reserved: u16, destination: ShortStr<'a>, source: ShortStr<'a>, routing_key: ShortStr<'a>,
        no_wait: bool, arguments: RawTable<'a>,
    }
    ExchangeUnbindOk = (40, 51) answers ExchangeUnbind {}

    QueueDeclare<'a> = (50, 10) {
        reserved: u16, queue: ShortStr<'a>, passive: bool, durable: bool, exclusive: bool,
        auto_delete: bool, no_wait: bool, arguments: RawTable<'a>,
    }
    QueueDeclareOk<'a> = (50, 11) answers QueueDeclare {
        queue: ShortStr<'a>, message_count: u32, consumer_count: u32,
    }
    QueueBind<'a> = (50, 20) {
        reserved: u16, queue: ShortStr<'a>, exchange: ShortStr<'a>, routing_key: ShortStr<'a>,
        no_wait: bool, arguments: RawTable<'a>,
    }
    QueueBindOk = (50, 21) answers QueueBind {}
    QueuePurge<'a> = (50, 30) { reserved: u16, queue: ShortStr<'a>, no_wait: bool }
    QueuePurgeOk = (50, 31) answers QueuePurge { message_count: u32 }
    QueueDelete<'a> = (50, 40) {
        reserved: u16, queue: ShortStr<'a>, if_unused: bool, if_empty: bool, no_wait: bool,
    }
    QueueDeleteOk = (50, 41) answers QueueDelete { message_count: u32 }
    QueueUnbind<'a> = (50, 50) {
        reserved: u16, queue: ShortStr<'a>, exchange: ShortStr<'a>, routing_key: ShortStr<'a>,
        arguments: RawTable<'a>,
    }
    QueueUnbindOk = (50, 51) answers QueueUnbind {}

    BasicQos = (60, 10) { prefetch_size: u32, prefetch_count: u16, global: bool }
    BasicQosOk = (60, 11) answers BasicQos {}
    BasicConsume<'a> = (60, 20) {
        reserved: u16, queue: ShortStr<'a>, consumer_tag: ShortStr<'a>, no_local: bool,
        no_ack: bool, exclusive: bool, no_wait: bool, arguments: RawTable<'a>,
    }
    BasicConsumeOk<'a> = (60, 21) answers BasicConsume { consumer_tag: ShortStr<'a> }
    BasicCancel<'a> = (60, 30) { consumer_tag: ShortStr<'a>, no_wait: bool }
    BasicCancelOk<'a> = (60, 31) answers BasicCancel { consumer_tag: ShortStr<'a> }
    BasicPublish<'a> = (60, 40) {
        reserved: u16, exchange: ShortStr<'a>, routing_key: ShortStr<'a>, mandatory: bool,
        immediate: bool,
    }
    BasicReturn<'a> = (60, 50) {
        reply_code: u16, reply_text: ShortStr<'a>, exchange: ShortStr<'a>,
        routing_key: ShortStr<'a>,
    }
    BasicDeliver<'a> = (60, 60) {
        consumer_tag: ShortStr<'a>, delivery_tag: u64, redelivered: bool, exchange: ShortStr<'a>,
        routing_key: ShortStr<'a>,
    }
    BasicGet<'a> = (60, 70) { reserved: u16, queue: ShortStr<'a>, no_ack: bool }
    BasicGetOk<'a> = (60, 71) answers BasicGet {
        delivery_tag: u64, redelivered: bool, exchange: ShortStr<'a>, routing_key: ShortStr<'a>,
        message_count: u32,
    }
    BasicGetEmpty<'a> = (60, 72) answers BasicGet { reserved: ShortStr<'a> }
    BasicAck = (60, 80) { delivery_tag: u64, multiple: bool }
    BasicReject = (60, 90) { delivery_tag: u64, requeue: bool }
    BasicRecoverAsync = (60, 100) { requeue: bool }
    BasicRecover = (60, 110) { requeue: bool }
    BasicRecoverOk = (60, 111) answers BasicRecover {}
    BasicNack = (60, 120) { delivery_tag: u64, multiple: bool, requeue: bool }

    ConfirmSelect = (85, 10) { no_wait: bool }
    ConfirmSelectOk = (85, 11) answers ConfirmSelect {}

    TxSelect = (90, 10) {}
    TxSelectOk = (90, 11) answers TxSelect {}
    TxCommit = (90, 20) {}
    TxCommitOk = (90, 21) answers TxCommit {}
    TxRollback = (90, 30) {}
    TxRollbackOk = (90, 31) answers TxRollback {}
}
