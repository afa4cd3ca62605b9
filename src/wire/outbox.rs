//! Frames on their way to the socket.

use std::collections::VecDeque;
use std::io::IoSlice;

use bytes::{Buf, Bytes, BytesMut};

use super::frame::{ContentHeader, FRAME_END, FRAME_PREFIX, FrameKind, FrameLimit};
use super::message::Message;
use super::method::Encode;

/// From this size, one more slice in a vectored write costs less than a copy.
const BY_REFERENCE: usize = 4096;

/// Encoded frames. Small ones lie side by side in one buffer; large bodies are only referred to.
#[derive(Debug, Default)]
pub struct Outbox {
    sealed: VecDeque<Bytes>,
    sealed_bytes: usize,
    open: BytesMut,
}

impl Outbox {
    pub fn is_empty(&self) -> bool {
        !self.has_remaining()
    }

    pub fn raw(&mut self, bytes: &[u8]) {
        self.open.extend_from_slice(bytes);
    }

    /// Moves the frames of `other` behind these.
    pub fn append(&mut self, other: &mut Self) {
        while other.has_remaining() {
            self.raw(other.chunk());
            other.advance(other.chunk().len());
        }
    }

    pub fn heartbeat(&mut self) {
        self.frame(FrameKind::Heartbeat, 0, |_| ());
    }

    #[inline]
    pub fn method(&mut self, channel: u16, method: &impl Encode) {
        self.frame(FrameKind::Method, channel, |out| method.encode(out));
    }

    #[inline]
    pub fn encoded_method(&mut self, channel: u16, payload: &[u8]) {
        self.frame(FrameKind::Method, channel, |out| out.extend_from_slice(payload));
    }

    /// The header and body frames of `message`.
    pub fn content(&mut self, channel: u16, message: &Message, limit: FrameLimit) {
        let body = message.body();
        let properties = message.properties().encoded();
        let header = ContentHeader { body_size: body.len(), properties };
        self.frame(FrameKind::Header, channel, |out| header.encode(out));
        for piece in body.chunks(limit.payload()) {
            self.prefix(FrameKind::Body, channel, piece.len());
            if piece.len() < BY_REFERENCE {
                self.raw(piece);
            } else {
                self.sealed_bytes += self.open.len() + piece.len();
                self.sealed.extend([self.open.split().freeze(), body.slice_ref(piece)]);
            }
            self.open.extend_from_slice(&[FRAME_END]);
        }
    }

    #[inline]
    fn frame(&mut self, kind: FrameKind, channel: u16, payload: impl FnOnce(&mut BytesMut)) {
        self.prefix(kind, channel, 0);
        let start = self.open.len();
        payload(&mut self.open);
        let length = (self.open.len() - start) as u32;
        self.open[start - 4..start].copy_from_slice(&length.to_be_bytes());
        self.open.extend_from_slice(&[FRAME_END]);
    }

    #[inline]
    fn prefix(&mut self, kind: FrameKind, channel: u16, length: usize) {
        let mut prefix = [kind as u8; FRAME_PREFIX];
        prefix[1..3].copy_from_slice(&channel.to_be_bytes());
        prefix[3..].copy_from_slice(&(length as u32).to_be_bytes());
        self.open.extend_from_slice(&prefix);
    }
}

impl Buf for Outbox {
    #[inline]
    fn remaining(&self) -> usize {
        self.sealed_bytes + self.open.len()
    }

    fn chunk(&self) -> &[u8] {
        self.sealed.front().map_or(&self.open, |chunk| chunk)
    }

    fn chunks_vectored<'a>(&'a self, slices: &mut [IoSlice<'a>]) -> usize {
        let chunks = self.sealed.iter().map(|chunk| &chunk[..]).chain([&self.open[..]]);
        let filled = slices.iter_mut().zip(chunks.filter(|chunk| !chunk.is_empty()));
        filled.map(|(slice, chunk)| *slice = IoSlice::new(chunk)).count()
    }

    fn advance(&mut self, mut count: usize) {
        while let Some(chunk) = self.sealed.front_mut() {
            let taken = count.min(chunk.len());
            chunk.advance(taken);
            self.sealed_bytes -= taken;
            count -= taken;
            if !chunk.is_empty() {
                return;
            }
            self.sealed.pop_front();
        }
        if count == self.open.len() {
            self.open.clear();
        } else {
            self.open.advance(count);
        }
    }
}
