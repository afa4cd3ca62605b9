//! leveret's codec alone.

use std::hint::black_box;

use anyhow::Result;
use bytes::{Buf, BytesMut};
use leveret::internals::{
    ContentHeader, Frame, FrameKind, FrameLimit, Method, Outbox, method::BasicPublish, raw,
};
use leveret::{Message, Properties};

use crate::{
    drive,
    run::{QUEUE, Run},
    specimen,
};

pub fn encode(run: &Run) -> Result<()> {
    let message = Message::json(run.body.clone())
        .message_id(specimen::MESSAGE_ID)
        .timestamp(specimen::TIMESTAMP)
        .headers(&run.headers.iter().cloned().collect());
    let routing_key = raw::short_str(QUEUE)?;
    let publish = BasicPublish { routing_key, mandatory: true, ..Default::default() };
    let mut out = Outbox::default();
    drive::repeat(run, || {
        out.advance(out.remaining());
        out.method(1, black_box(&publish));
        out.content(1, black_box(&message), FrameLimit::new(131_072));
        Ok(black_box(&mut out).remaining())
    })
}

/// Parsing is lazy, so each property is read: otherwise this would do less than its peer.
pub fn decode(run: &Run) -> Result<()> {
    let delivery = BytesMut::from(&specimen::delivery(run)?[..]).freeze();
    drive::repeat(run, || {
        let mut input = black_box(&delivery[..]);
        let mut content_len = 0;
        while let Some((rest, Frame { kind, payload, .. })) = Frame::parse(input)? {
            match kind {
                FrameKind::Method => _ = black_box(Method::parse(payload)?),
                FrameKind::Header => {
                    let encoded = ContentHeader::parse(payload)?.properties;
                    let properties = raw::properties(delivery.slice_ref(encoded));
                    black_box((properties.content_type(), properties.delivery_mode()));
                    black_box((properties.message_id(), properties.timestamp()));
                    content_len += headers_len(&properties);
                }
                _ => content_len += payload.len(),
            }
            input = rest;
        }
        run.check(content_len)
    })
}

pub fn headers_len(properties: &Properties) -> usize {
    let headers = properties.headers().expect("the benchmark's own headers");
    headers.iter().filter_map(|(_, value)| value.as_str()).map(str::len).sum()
}
