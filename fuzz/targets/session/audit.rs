//! What a client must keep to on one channel, whatever its broker says.

use std::collections::BTreeSet;

use bytes::Bytes;
use leveret::internals::method::{BasicAck, BasicNack, BasicReject};
use leveret::internals::{ContentHeader, Encode, Frame, FrameKind, Method};

const CONNECTION_CLASS: u16 = 10;

#[derive(Default)]
pub struct Audit {
    next: Next,
    is_open: bool,
    settled: BTreeSet<u64>,
}

#[derive(Clone, Copy, Debug, Default)]
enum Next {
    #[default]
    Method,
    Header,
    /// This many more bytes.
    Body(usize),
}

impl Audit {
    pub fn check(&mut self, Frame { kind, channel, payload }: &Frame<Bytes>) {
        let body = |size| if size == 0 { Next::Method } else { Next::Body(size) };
        match (self.next, kind) {
            (_, FrameKind::Heartbeat) => assert_eq!(*channel, 0),
            (Next::Method, FrameKind::Method) => {
                let method = Method::parse(payload).unwrap();
                assert_eq!(method.id().0 == CONNECTION_CLASS, *channel == 0, "{method:?}");
                self.check_method(method);
            }
            (Next::Header, FrameKind::Header) => {
                self.next = body(ContentHeader::parse(payload).unwrap().body_size);
            }
            (Next::Body(size), FrameKind::Body) => self.next = body(size - payload.len()),
            (next, kind) => panic!("a {kind:?} frame in place of {next:?}"),
        }
    }

    fn check_method(&mut self, method: Method<'_>) {
        match method {
            // An answer is owed to whatever the broker asks, on any channel.
            _ if method.id().0 == CONNECTION_CLASS || method.answers().is_some() => return,
            Method::ChannelOpen(_) => *self = Self { is_open: true, ..Self::default() },
            _ => assert!(self.is_open, "{method:?} on a closed channel"),
        }
        match method {
            Method::ChannelClose(_) => self.is_open = false,
            Method::BasicPublish(_) => self.next = Next::Header,
            Method::BasicRecover(_) => self.settled.clear(),
            Method::BasicAck(BasicAck { delivery_tag, .. })
            | Method::BasicNack(BasicNack { delivery_tag, .. })
            | Method::BasicReject(BasicReject { delivery_tag, .. }) => {
                assert!(self.settled.insert(delivery_tag), "{delivery_tag} was settled twice");
            }
            _ => {}
        }
    }
}
