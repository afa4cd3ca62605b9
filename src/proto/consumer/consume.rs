//! What a consumer asks the broker for.

use crate::error::{Error, ErrorKind, Result};
use crate::proto::channel::Request;
use crate::proto::rabbitmq::STREAM_OFFSET;
use crate::wire::method::{BasicCancel, BasicConsume, BasicQos};
use crate::wire::{EncodedTable, FrameLimit, Name, ShortStr, Table};

#[derive(Clone, Debug, Default)]
pub struct Consume {
    pub tag: Option<Name>,
    /// `None` takes the channel's.
    pub prefetch: Option<u16>,
    pub no_ack: bool,
    pub exclusive: bool,
    pub arguments: Table,
}

impl Consume {
    /// Whether it says where to start in a stream.
    pub fn names_offset(&self) -> bool {
        self.arguments.get(STREAM_OFFSET).is_some()
    }

    pub(in crate::proto) fn request(
        &self,
        queue: &Name,
        consumer_tag: ShortStr<'_>,
        limit: FrameLimit,
    ) -> Result<Request> {
        let Self { no_ack, exclusive, .. } = *self;
        let arguments = EncodedTable::new("consume argument", &self.arguments)?;
        let (queue, arguments) = (queue.short(), arguments.raw());
        let consume = BasicConsume {
            queue,
            consumer_tag,
            no_ack,
            exclusive,
            arguments,
            ..Default::default()
        };
        Request::new(&consume).within(limit)
    }

    /// Sets the prefetch of the consumers that start after it.
    pub(in crate::proto) fn qos(prefetch_count: u16) -> BasicQos {
        BasicQos { prefetch_count, ..Default::default() }
    }

    pub(in crate::proto) fn cancel(consumer_tag: ShortStr<'_>) -> BasicCancel<'_> {
        BasicCancel { consumer_tag, no_wait: false }
    }

    /// Up to 4.2 a `cancel-ok` from a client closes the connection, while 4.3 keeps the consumer
    /// until it is answered. Our own cancel, or closing the channel, suits both.
    pub(in crate::proto) fn cancelled() -> Error {
        let text = "the broker cancelled the consumer: its queue was deleted or is down, or a \
                    delivery was held past the consumer timeout";
        Error::new(ErrorKind::Cancelled, text)
    }
}
