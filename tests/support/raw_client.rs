//! A client that sends a real broker exactly the bytes a test gives it.

use std::net::SocketAddr;

use tokio::net::TcpStream;

use super::frame::PROTOCOL_HEADER;
use super::method::{self, Id};
use super::peer::close_arguments;
use super::{Content, Fields, Link, Method, Tune, Vhost};

/// A connection as `guest`, without heartbeats, and one channel in confirm mode.
#[derive(Debug)]
pub struct RawClient {
    pub link: Link,
}

impl RawClient {
    pub const CHANNEL: u16 = 1;

    pub async fn connect(vhost: &Vhost) -> Self {
        Self::connect_to(vhost.broker().address(), vhost.name()).await
    }

    pub async fn connect_to(address: SocketAddr, vhost: &str) -> Self {
        let mut link = Link::new(TcpStream::connect(address).await.unwrap());
        link.send_bytes(PROTOCOL_HEADER).await;
        link.expect(method::CONNECTION_START).await;
        let capabilities = Fields::new()
            .entry("connection.blocked", b't')
            .u8(1)
            .entry("consumer_cancel_notify", b't')
            .u8(1);
        let login = Fields::new()
            .table(Fields::new().entry("capabilities", b'F').table(capabilities))
            .short_string("PLAIN")
            .long_string("\0guest\0guest")
            .short_string("en_US");
        link.send(0, method::CONNECTION_START_OK, login).await;
        link.expect(method::CONNECTION_TUNE).await;
        let tune = Tune { channel_max: 1, heartbeat: 0, ..Tune::default() };
        link.send(0, method::CONNECTION_TUNE_OK, tune.fields()).await;
        link.send(
            0,
            method::CONNECTION_OPEN,
            Fields::new().short_string(vhost).short_string("").u8(0),
        )
        .await;
        link.expect(method::CONNECTION_OPEN_OK).await;

        let mut client = Self { link };
        client.call(method::CHANNEL_OPEN, Fields::new().short_string("")).await;
        client.call(method::CONFIRM_SELECT, Fields::new().u8(0)).await;
        client
    }

    /// Sends a request, and expects the method that is numbered next, its `…-ok`.
    pub async fn call(&mut self, (class, number): Id, arguments: Fields) -> Method {
        self.link.send(Self::CHANNEL, (class, number), arguments).await;
        self.link.expect((class, number + 1)).await
    }

    /// Declares a durable classic queue.
    pub async fn declare_queue(&mut self, queue: &str) {
        self.declare_queue_with(queue, Fields::new()).await;
    }

    pub async fn declare_quorum_queue(&mut self, queue: &str) {
        self.declare_queue_with(
            queue,
            Fields::new().entry("x-queue-type", b'S').long_string("quorum"),
        )
        .await;
    }

    /// Declares a durable queue with these entries as its arguments.
    pub async fn declare_queue_with(&mut self, queue: &str, arguments: Fields) {
        self.call(method::QUEUE_DECLARE, naming(queue).u8(DURABLE).table(arguments)).await;
    }

    /// Declares a durable exchange.
    pub async fn declare_exchange(&mut self, exchange: &str, kind: &str) {
        let arguments = naming(exchange).short_string(kind).u8(DURABLE).table(Fields::new());
        self.call(method::EXCHANGE_DECLARE, arguments).await;
    }

    pub async fn bind(&mut self, queue: &str, exchange: &str, key: &str) {
        let arguments =
            naming(queue).short_string(exchange).short_string(key).u8(0).table(Fields::new());
        self.call(method::QUEUE_BIND, arguments).await;
    }

    /// Publishes a mandatory message, and expects the broker to confirm it.
    pub async fn publish(&mut self, exchange: &str, key: impl AsRef<[u8]>, content: &Content) {
        self.submit(exchange, key, content).await;
        self.link.expect(method::BASIC_ACK).await;
    }

    /// Publishes a mandatory message, and leaves the broker's answer to read.
    pub async fn submit(&mut self, exchange: &str, key: impl AsRef<[u8]>, content: &Content) {
        self.link
            .send(Self::CHANNEL, method::BASIC_PUBLISH, naming(exchange).short_string(key).u8(1))
            .await;
        self.link.send_content(Self::CHANNEL, content).await;
    }

    /// Takes the first message off `queue` for good.
    pub async fn get(&mut self, queue: &str) -> Option<Content> {
        self.link.send(Self::CHANNEL, method::BASIC_GET, naming(queue).u8(1)).await;
        let reply = self.link.next_method().await;
        match reply.id {
            method::BASIC_GET_OK => Some(self.link.expect_content().await),
            method::BASIC_GET_EMPTY => None,
            _ => panic!("basic.get was answered with {}", reply.arguments.escape_ascii()),
        }
    }

    /// Takes every ready message off `queue`, and returns their bodies in order.
    pub async fn drain(&mut self, queue: &str) -> Vec<Vec<u8>> {
        let mut bodies = Vec::new();
        while let Some(content) = self.get(queue).await {
            bodies.push(content.body);
        }
        bodies
    }

    /// Starts a consumer that must acknowledge, and returns its tag.
    pub async fn consume(&mut self, queue: &str, prefetch: u16) -> String {
        self.call(method::BASIC_QOS, Fields::new().u32(0).u16(prefetch).u8(0)).await;
        let arguments = naming(queue).short_string("").u8(0).table(Fields::new());
        self.call(method::BASIC_CONSUME, arguments).await.read().short_string()
    }

    /// Closes the connection, and waits until the broker agrees.
    pub async fn close(mut self) {
        self.link.send(0, method::CONNECTION_CLOSE, close_arguments(200, "", (0, 0))).await;
        self.link.expect(method::CONNECTION_CLOSE_OK).await;
    }
}

/// The flags of a queue's or an exchange's declaration.
const DURABLE: u8 = 0b10;

/// Most requests begin with a reserved number, and the name of a queue or an exchange.
fn naming(name: &str) -> Fields {
    Fields::new().u16(0).short_string(name)
}
