//! Frames over a socket, for either end.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::method::Id;
use super::{Content, Fields, Frame, FrameKind, Method, Reader, in_time};

/// Fits the least `frame_max` there is.
const BODY_FRAME_SIZE: usize = 4096 - 8;
const READ_SIZE: usize = 16 * 1024;

/// One end of a connection. Reading a frame or a method is cancel-safe, and fails the test if
/// nothing comes. Dropping the link closes the socket.
#[derive(Debug)]
pub struct Link {
    socket: TcpStream,
    unread: Vec<u8>,
}

impl Link {
    pub(super) fn new(socket: TcpStream) -> Self {
        socket.set_nodelay(true).unwrap();
        Self { socket, unread: Vec::new() }
    }

    /// The next frame, heartbeats included, or `None` once the other end has hung up.
    pub async fn next_frame(&mut self) -> Option<Frame> {
        loop {
            if let Some((frame, length)) = Frame::decode(&self.unread) {
                self.unread.drain(..length);
                return Some(frame);
            }
            self.unread.reserve(READ_SIZE);
            if let Ok(0) | Err(_) = in_time("a frame", self.socket.read_buf(&mut self.unread)).await
            {
                return None;
            }
        }
    }

    /// Reads until the other end hangs up, and returns what it sent, less heartbeats.
    pub async fn frames_until_closed(&mut self) -> Vec<Frame> {
        let mut frames = Vec::new();
        in_time("the other end to hang up", async {
            while let Some(frame) = self.next_frame().await {
                frames.push(frame);
            }
        })
        .await;
        frames.retain(|frame| frame.kind != FrameKind::Heartbeat);
        frames
    }

    /// The next frame other than a heartbeat, which must be of this kind.
    async fn expect_frame(&mut self, kind: FrameKind) -> Frame {
        in_time("a frame other than a heartbeat", async {
            loop {
                match self.next_frame().await {
                    Some(frame) if frame.kind == kind => return frame,
                    Some(frame) if frame.kind == FrameKind::Heartbeat => {}
                    Some(frame) => panic!("expected a {kind:?} frame, got {frame:?}"),
                    None => panic!("expected a {kind:?} frame, but the other end hung up"),
                }
            }
        })
        .await
    }

    pub async fn next_method(&mut self) -> Method {
        self.expect_frame(FrameKind::Method).await.as_method().unwrap()
    }

    /// The next method, which must be this one: `expect(method::BASIC_ACK)` or `expect((60, 80))`.
    pub async fn expect(&mut self, id: Id) -> Method {
        let method = self.next_method().await;
        assert_eq!(
            method.id,
            id,
            "got another method, with the arguments {}",
            method.arguments.escape_ascii()
        );
        method
    }

    /// The header and the body that follow a method.
    pub async fn expect_content(&mut self) -> Content {
        let header = self.expect_frame(FrameKind::Header).await;
        let mut fields = Reader::new(&header.payload);
        let (_class, _weight, size) = (fields.u16(), fields.u16(), fields.u64() as usize);
        let mut body = Vec::new();
        while body.len() < size {
            let frame = self.expect_frame(FrameKind::Body).await;
            assert_eq!(
                frame.channel, header.channel,
                "a body is on another channel than its header"
            );
            body.extend(frame.payload);
        }
        assert_eq!(body.len(), size, "a body is longer than its header says");
        Content { properties: fields.rest().to_vec(), body }
    }

    pub async fn send(&mut self, channel: u16, id: Id, arguments: Fields) {
        self.send_frame(&Frame::method(channel, id, arguments)).await;
    }

    /// Sends the header and the body that follow a method.
    pub async fn send_content(&mut self, channel: u16, content: &Content) {
        self.send_frame(&Frame::header(channel, content.body.len() as u64, &content.properties))
            .await;
        for piece in content.body.chunks(BODY_FRAME_SIZE) {
            self.send_frame(&Frame::body(channel, piece)).await;
        }
    }

    pub async fn send_frame(&mut self, frame: &Frame) {
        self.send_bytes(&frame.encode()).await;
    }

    pub async fn send_bytes(&mut self, bytes: &[u8]) {
        in_time("room to write", self.socket.write_all(bytes))
            .await
            .expect("the other end hung up");
    }
}
