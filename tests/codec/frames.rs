//! Framing, both ways.

use std::io::IoSlice;

use bytes::Buf;
use leveret::Message;
use leveret::internals::method::BasicAck;
use leveret::internals::{Frame, FrameKind, FrameLimit, Malformed, Outbox};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use crate::support::{drain, frame, frames_of, seeded};

fn message(size: usize) -> Message {
    Message::bytes((0..size).map(|index| (index % 251) as u8).collect::<Vec<_>>())
}

/// The frames that carry `message`, with bodies in pieces of `piece` bytes.
fn content(channel: u16, message: &Message, piece: usize) -> Vec<u8> {
    let size = (message.body().len() as u64).to_be_bytes();
    let header = frame(2, channel, &[b"\0\x3c\0\0", &size[..], b"\x10\0\x02"].concat());
    let bodies = message.body().chunks(piece).map(|piece| frame(3, channel, piece));
    [header].into_iter().chain(bodies).collect::<Vec<_>>().concat()
}

#[test]
fn a_body_fills_each_frame_up_to_frame_max() {
    for frame_max in [4096, 4104, 8192, 131_072] {
        let piece = frame_max as usize - 8;
        for size in [0, 1, piece - 1, piece, piece + 1, 2 * piece, 3 * piece + 7] {
            let (message, mut outbox) = (message(size), Outbox::default());
            outbox.content(513, &message, FrameLimit::new(frame_max));
            assert!(drain(outbox) == content(513, &message, piece), "{size} in {frame_max}");
        }
    }
}

#[test]
fn without_a_frame_max_a_body_takes_one_frame() {
    let (message, mut outbox) = (message(200_000), Outbox::default());
    outbox.content(1, &message, FrameLimit::new(0));
    assert!(drain(outbox) == content(1, &message, usize::MAX));
}

#[test]
fn a_large_body_is_written_from_where_it_lies() {
    let (message, mut outbox) = (message(100_000), Outbox::default());
    outbox.content(1, &message, FrameLimit::new(131_072));
    let mut slices = [IoSlice::new(&[]); 4];
    assert_eq!(outbox.chunks_vectored(&mut slices), 3);
    assert_eq!(slices[1].as_ptr_range(), message.body().as_ptr_range());
}

#[test]
fn a_heartbeat_is_eight_bytes_of_type_eight() {
    let mut outbox = Outbox::default();
    outbox.heartbeat();
    assert_eq!(drain(outbox), &b"\x08\0\0\0\0\0\0\xce"[..]);
}

#[test]
fn a_frame_is_not_given_until_its_last_byte() {
    let bytes = frame(3, 258, b"\xce\xce");
    for length in 0..bytes.len() {
        assert_eq!(Frame::parse(&bytes[..length]), Ok(None));
    }
    let expected = Frame { kind: FrameKind::Body, channel: 258, payload: &b"\xce\xce"[..] };
    assert_eq!(Frame::parse(&bytes), Ok(Some((&[][..], expected))));
}

#[test]
fn broken_framing_is_refused_with_its_cause() {
    assert_eq!(Frame::parse(&frame(4, 0, b"")), Err(Malformed::FrameKind(4)));
    assert_eq!(Frame::parse(&frame(8, 0, b"x")), Err(Malformed::TooLarge));
    assert_eq!(Frame::parse(b"\x03\0\x01\0\0\0\x01ab"), Err(Malformed::FrameEnd));
}

#[derive(Clone, Debug)]
enum Step {
    Content(usize),
    Ack(u8),
    Append(usize),
    /// The socket is offered this many slices, and takes at most this many bytes.
    Write(usize, usize),
}

fn step() -> impl Strategy<Value = Step> {
    let size = || prop_oneof![0..100usize, 4090..4100usize, 0..20_000usize];
    prop_oneof![
        2 => size().prop_map(Step::Content),
        1 => any::<u8>().prop_map(Step::Ack),
        1 => size().prop_map(Step::Append),
        4 => (1..5usize, size()).prop_map(|(slices, bytes)| Step::Write(slices, bytes)),
    ]
}

fn write(outbox: &mut Outbox, slices: usize, limit: usize, socket: &mut Vec<u8>) {
    let mut slices = vec![IoSlice::new(&[]); slices];
    let filled = outbox.chunks_vectored(&mut slices);
    let offered = slices[..filled].iter().map(|slice| &slice[..]).collect::<Vec<_>>().concat();
    assert_eq!(outbox.chunk(), &slices[0][..]);
    assert_eq!(outbox.chunk().is_empty(), outbox.is_empty());
    let taken = offered.len().min(limit);
    socket.extend_from_slice(&offered[..taken]);
    outbox.advance(taken);
}

proptest! {
    #![proptest_config(seeded(96))]

    #[test]
    fn partial_writes_between_new_frames_lose_and_reorder_nothing(
        frame_max in select(&[4096u32, 8192, 131_072][..]),
        steps in vec(step(), 1..24),
    ) {
        let (limit, piece) = (FrameLimit::new(frame_max), frame_max as usize - 8);
        let (mut outbox, mut socket, mut expected) = (Outbox::default(), Vec::new(), Vec::new());
        for step in steps {
            match step {
                Step::Content(size) => {
                    outbox.content(1, &message(size), limit);
                    expected.extend(content(1, &message(size), piece));
                }
                Step::Ack(tag) => {
                    outbox.method(2, &BasicAck { delivery_tag: tag.into(), multiple: true });
                    expected.extend(frame(1, 2, &[0, 60, 0, 80, 0, 0, 0, 0, 0, 0, 0, tag, 1]));
                }
                Step::Append(size) => {
                    let mut other = Outbox::default();
                    other.content(3, &message(size), limit);
                    outbox.append(&mut other);
                    prop_assert!(other.is_empty());
                    expected.extend(content(3, &message(size), piece));
                }
                Step::Write(slices, bytes) => write(&mut outbox, slices, bytes, &mut socket),
            }
            prop_assert_eq!(socket.len() + outbox.remaining(), expected.len());
        }
        socket.extend(drain(outbox));
        prop_assert!(socket == expected);
    }

    #[test]
    fn frames_are_read_back_from_pieces_of_any_size(
        bodies in vec((any::<u16>(), vec(any::<u8>(), 0..40)), 1..8),
        piece in 1..64usize,
    ) {
        let bytes: Vec<_> = bodies.iter().flat_map(|(on, body)| frame(3, *on, body)).collect();
        let read = frames_of(bytes.chunks(piece)).into_iter();
        let read: Vec<_> = read.map(|frame| (frame.channel, frame.payload.to_vec())).collect();
        prop_assert_eq!(read, bodies);
    }
}
