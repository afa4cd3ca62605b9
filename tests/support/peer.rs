//! A fake broker that does what a test scripts, for what a real one will not do on demand.

use std::net::{Ipv4Addr, SocketAddr};
use std::ops::{Deref, DerefMut};

use tokio::io::AsyncReadExt;
use tokio::net::TcpListener;

use super::broker::guest_url;
use super::frame::PROTOCOL_HEADER;
use super::method::{self, Id};
use super::{Content, Fields, Link, Method, in_time};

const CAPABILITIES: [&str; 8] = [
    "authentication_failure_close",
    "basic.nack",
    "connection.blocked",
    "consumer_cancel_notify",
    "consumer_priorities",
    "exchange_exchange_bindings",
    "per_consumer_qos",
    "publisher_confirms",
];

/// The arguments of `connection.tune` and its reply. The default is RabbitMQ's offer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tune {
    pub channel_max: u16,
    pub frame_max: u32,
    pub heartbeat: u16,
}

impl Default for Tune {
    fn default() -> Self {
        Self { channel_max: 2047, frame_max: 131_072, heartbeat: 60 }
    }
}

impl Tune {
    pub(super) fn fields(self) -> Fields {
        Fields::new().u16(self.channel_max).u32(self.frame_max).u16(self.heartbeat)
    }

    fn of(method: &Method) -> Self {
        let mut fields = method.read();
        Self { channel_max: fields.u16(), frame_max: fields.u32(), heartbeat: fields.u16() }
    }
}

/// A message that a client published.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Publish {
    pub channel: u16,
    pub exchange: String,
    pub routing_key: String,
    pub mandatory: bool,
    pub content: Content,
}

/// Listens on loopback. Run its script beside the client, with `tokio::join!` or in a task.
#[derive(Debug)]
pub struct Peer(TcpListener);

impl Peer {
    pub async fn listen() -> Self {
        Self(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap())
    }

    pub fn address(&self) -> SocketAddr {
        self.0.local_addr().unwrap()
    }

    pub fn url(&self) -> String {
        guest_url(self.address())
    }

    /// Accepts a client, and opens its connection as RabbitMQ would.
    pub async fn accept(&self) -> Session {
        let mut session = self.accept_silently().await;
        session.handshake(Tune::default()).await;
        session
    }

    /// Accepts a client and reads its protocol header, but says nothing.
    pub async fn accept_silently(&self) -> Session {
        let (mut socket, _) = in_time("a client", self.0.accept()).await.unwrap();
        let mut header = [0; PROTOCOL_HEADER.len()];
        in_time("the protocol header", socket.read_exact(&mut header)).await.unwrap();
        assert_eq!(header, PROTOCOL_HEADER);
        Session { link: Link::new(socket), product: ["RabbitMQ", "4.3.0"], names_made: 0 }
    }
}

/// The broker's end of one connection: a [`Link`], with the usual exchanges ready made.
/// Each `serve_…` expects a request and grants it.
#[derive(Debug)]
pub struct Session {
    link: Link,
    /// The name and version that the peer gives.
    pub product: [&'static str; 2],
    names_made: usize,
}

impl Deref for Session {
    type Target = Link;

    fn deref(&self) -> &Link {
        &self.link
    }
}

impl DerefMut for Session {
    fn deref_mut(&mut self) -> &mut Link {
        &mut self.link
    }
}

impl Session {
    /// Opens the connection with this offer, and returns what the client chose.
    pub async fn handshake(&mut self, offer: Tune) -> Tune {
        self.start().await;
        let chosen = self.tune(offer).await;
        self.serve(method::CONNECTION_OPEN).await;
        chosen
    }

    /// Sends `connection.start`, and returns the reply.
    pub async fn start(&mut self) -> Method {
        let capabilities =
            CAPABILITIES.iter().fold(Fields::new(), |table, name| table.entry(name, b't').u8(1));
        let properties = Fields::new()
            .entry("capabilities", b'F')
            .table(capabilities)
            .entry("product", b'S')
            .long_string(self.product[0])
            .entry("version", b'S')
            .long_string(self.product[1]);
        let start = Fields::new()
            .u8(0)
            .u8(9)
            .table(properties)
            .long_string("PLAIN EXTERNAL")
            .long_string("en_US");
        self.send(0, method::CONNECTION_START, start).await;
        self.expect(method::CONNECTION_START_OK).await
    }

    /// Sends `connection.tune`, and returns the reply.
    pub async fn tune(&mut self, offer: Tune) -> Tune {
        self.send(0, method::CONNECTION_TUNE, offer.fields()).await;
        Tune::of(&self.expect(method::CONNECTION_TUNE_OK).await)
    }

    /// Expects this request, grants it, and returns it.
    pub async fn serve(&mut self, id: Id) -> Method {
        let request = self.expect(id).await;
        self.grant(&request).await;
        request
    }

    /// Grants every request until this method comes, and returns it unanswered.
    pub async fn serve_until(&mut self, id: Id) -> Method {
        loop {
            let request = self.next_method().await;
            if request.id == id {
                return request;
            }
            self.grant(&request).await;
        }
    }

    /// Grants every request up to a `basic.consume`, and returns its channel and consumer tag.
    pub async fn serve_until_consuming(&mut self) -> (u16, String) {
        let request = self.serve_until(method::BASIC_CONSUME).await;
        (request.channel, self.consume_ok(&request).await)
    }

    /// Grants every request up to a `basic.publish`, and returns that, unconfirmed.
    pub async fn next_publish(&mut self) -> Publish {
        let publish = self.serve_until(method::BASIC_PUBLISH).await;
        self.finish_publish(&publish).await
    }

    /// Reads the message that follows a `basic.publish`.
    pub async fn finish_publish(&mut self, publish: &Method) -> Publish {
        let mut fields = publish.read();
        let _reserved = fields.u16();
        Publish {
            channel: publish.channel,
            exchange: fields.short_string(),
            routing_key: fields.short_string(),
            mandatory: fields.u8() & 1 == 1,
            content: self.expect_content().await,
        }
    }

    /// Grants every request up to and including `connection.close`.
    pub async fn serve_until_closed(&mut self) {
        let close = self.serve_until(method::CONNECTION_CLOSE).await;
        self.grant(&close).await;
    }

    /// Sends the `…-ok` for a request, as a broker with empty queues would. It panics at a method
    /// that has no reply, and heeds `no-wait` only in `basic.cancel`.
    pub async fn grant(&mut self, request: &Method) {
        use method::*;

        let (class, number) = request.id;
        let ok = (class, number + 1);
        let none = Fields::new();
        let (reply, arguments) = match request.id {
            CONNECTION_OPEN => (ok, none.short_string("")),
            CHANNEL_OPEN => (ok, none.long_string("")),
            EXCHANGE_UNBIND => (EXCHANGE_UNBIND_OK, none),
            QUEUE_DECLARE => {
                let mut fields = request.read();
                let (_reserved, queue) = (fields.u16(), fields.short_string());
                (ok, none.short_string(self.name_or_new(queue, "amq.gen")).u32(0).u32(0))
            }
            QUEUE_PURGE | QUEUE_DELETE => (ok, none.u32(0)),
            BASIC_CONSUME => {
                self.consume_ok(request).await;
                return;
            }
            BASIC_CANCEL => {
                let mut fields = request.read();
                let (tag, no_wait) = (fields.short_string(), fields.u8() & 1 == 1);
                if no_wait {
                    return;
                }
                (ok, none.short_string(tag))
            }
            BASIC_GET => (BASIC_GET_EMPTY, none.short_string("")),
            CONNECTION_CLOSE
            | CONNECTION_UPDATE_SECRET
            | CHANNEL_CLOSE
            | EXCHANGE_DECLARE
            | EXCHANGE_DELETE
            | EXCHANGE_BIND
            | QUEUE_BIND
            | QUEUE_UNBIND
            | BASIC_QOS
            | BASIC_RECOVER
            | CONFIRM_SELECT
            | TX_SELECT
            | TX_COMMIT
            | TX_ROLLBACK => (ok, none),
            _ => panic!("the script did not expect {request:?}"),
        };
        self.send(request.channel, reply, arguments).await;
    }

    /// Grants a `basic.consume`, and returns the consumer tag.
    pub async fn consume_ok(&mut self, request: &Method) -> String {
        let mut fields = request.read();
        let (_reserved, _queue, tag) = (fields.u16(), fields.short_string(), fields.short_string());
        let tag = self.name_or_new(tag, "amq.ctag");
        self.send(request.channel, method::BASIC_CONSUME_OK, Fields::new().short_string(&tag))
            .await;
        tag
    }

    fn name_or_new(&mut self, asked: String, prefix: &str) -> String {
        if !asked.is_empty() {
            return asked;
        }
        self.names_made += 1;
        format!("{prefix}-{}", self.names_made)
    }

    pub async fn ack(&mut self, channel: u16, sequence: u64, multiple: bool) {
        self.send(channel, method::BASIC_ACK, Fields::new().u64(sequence).u8(multiple.into()))
            .await;
    }

    pub async fn nack(&mut self, channel: u16, sequence: u64, multiple: bool) {
        self.send(channel, method::BASIC_NACK, Fields::new().u64(sequence).u8(multiple.into()))
            .await;
    }

    /// Returns a message as unroutable. A broker would go on to ack it.
    pub async fn return_unroutable(&mut self, publish: &Publish) {
        let arguments = Fields::new()
            .u16(312)
            .short_string("NO_ROUTE")
            .short_string(&publish.exchange)
            .short_string(&publish.routing_key);
        self.send(publish.channel, method::BASIC_RETURN, arguments).await;
        self.send_content(publish.channel, &publish.content).await;
    }

    /// Delivers a message for the first time, from the default exchange with the key `key`.
    pub async fn deliver(&mut self, channel: u16, consumer: &str, tag: u64, content: &Content) {
        let arguments = Fields::new()
            .short_string(consumer)
            .u64(tag)
            .u8(0)
            .short_string("")
            .short_string("key");
        self.send(channel, method::BASIC_DELIVER, arguments).await;
        self.send_content(channel, content).await;
    }

    /// Cancels a consumer, as when its queue is deleted.
    pub async fn cancel(&mut self, channel: u16, consumer: &str) {
        self.send(channel, method::BASIC_CANCEL, Fields::new().short_string(consumer).u8(1)).await;
    }

    pub async fn block(&mut self, reason: &str) {
        self.send(0, method::CONNECTION_BLOCKED, Fields::new().short_string(reason)).await;
    }

    pub async fn unblock(&mut self) {
        self.send(0, method::CONNECTION_UNBLOCKED, Fields::new()).await;
    }

    /// Sends `channel.close`, blaming the method `cause`. The reply is left to read.
    pub async fn close_channel(&mut self, channel: u16, code: u16, text: &str, cause: Id) {
        self.send(channel, method::CHANNEL_CLOSE, close_arguments(code, text, cause)).await;
    }

    /// Sends `connection.close`. The reply is left to read.
    pub async fn close_connection(&mut self, code: u16, text: &str) {
        self.close_connection_over(code, text, (0, 0)).await;
    }

    /// The same, blaming the method `cause`.
    pub async fn close_connection_over(&mut self, code: u16, text: &str, cause: Id) {
        self.send(0, method::CONNECTION_CLOSE, close_arguments(code, text, cause)).await;
    }
}

pub(super) fn close_arguments(code: u16, text: &str, (class, method): Id) -> Fields {
    Fields::new().u16(code).short_string(text).u16(class).u16(method)
}
