//! Finds the frames in what a client sends.

use super::super::Frame;
use super::super::frame::PROTOCOL_HEADER;

pub struct Tap {
    stage: Stage,
    unread: Vec<u8>,
    frames_until_cut: Option<usize>,
}

#[derive(PartialEq)]
enum Stage {
    ProtocolHeader,
    Frames,
    /// TLS, or anything else that is not plain AMQP.
    Opaque,
}

impl Tap {
    pub fn new(cut_after: Option<usize>) -> Self {
        Self { stage: Stage::ProtocolHeader, unread: Vec::new(), frames_until_cut: cut_after }
    }

    /// Returns the frames that `bytes` complete and, if it is time to cut, where in `bytes`.
    pub fn feed(&mut self, bytes: &[u8]) -> (Vec<Frame>, Option<usize>) {
        let mut frames = Vec::new();
        if self.stage == Stage::Opaque {
            return (frames, None);
        }
        let carried = self.unread.len();
        self.unread.extend_from_slice(bytes);

        let mut position = 0;
        if self.stage == Stage::ProtocolHeader {
            if !self.unread.starts_with(PROTOCOL_HEADER) {
                if !PROTOCOL_HEADER.starts_with(&self.unread) {
                    self.stage = Stage::Opaque;
                }
                return (frames, None);
            }
            self.stage = Stage::Frames;
            position = PROTOCOL_HEADER.len();
        }
        while self.frames_until_cut != Some(0) {
            let Some((frame, length)) = Frame::decode(&self.unread[position..]) else {
                self.unread.drain(..position);
                return (frames, None);
            };
            frames.push(frame);
            position += length;
            self.frames_until_cut = self.frames_until_cut.map(|count| count - 1);
        }
        (frames, Some(position - carried))
    }
}
