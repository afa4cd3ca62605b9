//! Frames and methods: both parsers agree however the input is cut, and what parsed parses the
//! same once it is encoded again.

#![no_main]

#[path = "../../tests/codec/heap.rs"]
mod heap;

use bytes::{Buf, BytesMut};
use leveret::internals::{ContentHeader, Encode, Frame, FrameKind, Malformed, Method, Outbox};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let peak = heap::peak_during(|| {
        let (frames, ending) = parse_whole(input);
        let piece = input.last().map_or(1, |last| usize::from(*last) + 1);
        check_in_pieces(input, piece, &frames, ending);
        for frame in frames {
            match frame.kind {
                FrameKind::Method => check_method(frame.channel, frame.payload),
                FrameKind::Header => check_header(frame.payload),
                FrameKind::Body => {}
                FrameKind::Heartbeat => assert!(frame.payload.is_empty()),
            }
        }
        check_method(1, input);
    });
    assert!(peak <= 4096 + 16 * input.len(), "{peak} bytes were allocated");
});

fn parse_whole(mut input: &[u8]) -> (Vec<Frame<&[u8]>>, Option<Malformed>) {
    let mut frames = Vec::new();
    loop {
        match Frame::parse(input) {
            Ok(Some((rest, frame))) => {
                assert_eq!(input.len() - rest.len(), frame.payload.len() + 8);
                frames.push(frame);
                input = rest;
            }
            ending => return (frames, ending.err()),
        }
    }
}

fn check_in_pieces(input: &[u8], size: usize, frames: &[Frame<&[u8]>], ending: Option<Malformed>) {
    let (mut buffer, mut expected) = (BytesMut::new(), frames.iter().copied());
    let result = input.chunks(size).try_for_each(|piece| {
        buffer.extend_from_slice(piece);
        while let Some(Frame { kind, channel, payload }) = Frame::take(&mut buffer)? {
            assert_eq!(Some(Frame { kind, channel, payload: &payload[..] }), expected.next());
        }
        Ok(())
    });
    assert_eq!((expected.next(), result.err()), (None, ending));
}

fn check_method(channel: u16, payload: &[u8]) {
    let Ok(method) = Method::parse(payload) else { return };
    let mut outbox = Outbox::default();
    outbox.method(channel, &method);
    let written = outbox.copy_to_bytes(outbox.remaining());
    let (rest, frame) = Frame::parse(&written).unwrap().unwrap();
    assert_eq!((rest, frame.kind, frame.channel), (&[][..], FrameKind::Method, channel));
    assert_eq!(frame.payload, method.to_bytes());
    assert_eq!(Method::parse(frame.payload), Ok(method));

    // The parser needs exactly the bytes that the encoder writes.
    let length = frame.payload.len();
    assert_eq!(Method::parse(&payload[..length]), Ok(method));
    assert_eq!(Method::parse(&payload[..length - 1]), Err(Malformed::Truncated));
}

fn check_header(payload: &[u8]) {
    let Ok(header) = ContentHeader::parse(payload) else { return };
    assert!(header.body_size <= 512 << 20);
    let mut written = BytesMut::new();
    header.encode(&mut written);
    assert_eq!(ContentHeader::parse(&written), Ok(header));
}
