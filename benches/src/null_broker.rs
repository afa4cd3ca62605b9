//! A broker that stores nothing: it confirms what it reads and delivers copies of one message.

use std::{
    collections::VecDeque,
    io::{Read, Write},
    net::{Ipv4Addr, TcpListener, TcpStream},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    thread,
};

use amq_protocol::{frame::AMQPFrame, protocol::AMQPClass, types::FieldTable};
use anyhow::{Context, Result, bail};

use crate::{
    run::{QUEUE, Run},
    wire::{self, Frame, Reader, method},
};

/// The one queue is its length. Each null broker is a process that serves one measurement.
static READY: AtomicU64 = AtomicU64::new(0);

/// Prints its URL, then serves until it is killed.
pub fn serve(run: &'static Run) -> Result<()> {
    READY.store(run.workload.queue_lengths(run.count).0, Relaxed);
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    println!("amqp://guest:guest@{}", listener.local_addr()?);
    loop {
        let (socket, _) = listener.accept()?;
        thread::spawn(move || {
            if let Err(error) = converse(socket, run) {
                eprintln!("null broker: {error:#}");
            }
        });
    }
}

fn converse(mut socket: TcpStream, run: &Run) -> Result<()> {
    socket.set_nodelay(true)?;
    socket.read_exact(&mut [0; wire::PROTOCOL_HEADER.len()])?;
    wire::send(&socket, 0, start())?;
    let mut reader = Reader::new(&socket)?;
    let mut channels: Vec<Channel> = Vec::new();
    let mut out = Vec::new();
    loop {
        reader.fill()?;
        while let Some(frame) = reader.buffered() {
            let id = usize::from(frame.channel());
            if channels.len() <= id {
                channels.resize_with(id + 1, Channel::default);
            }
            if id == 0 && frame.is(CONNECTION_CLOSE) {
                drop(channels);
                socket.write_all(&out)?;
                return wire::send(&socket, 0, method!(Connection connection::CloseOk {}));
            }
            channels[id].receive(frame, run, &mut out)?;
        }
        for (id, channel) in (0..).zip(&mut channels) {
            channel.confirm(id, &mut out);
            channel.deliver(&mut socket, &mut out)?;
        }
        socket.write_all(&out)?;
        out.clear();
    }
}

const CONNECTION_CLOSE: &[u8] = &[0, 10, 0, 50];

fn start() -> AMQPClass {
    let mut capabilities = FieldTable::default();
    for name in ["basic.nack", "consumer_cancel_notify", "publisher_confirms"] {
        capabilities.insert(name.into(), true.into());
    }
    let mut server_properties = FieldTable::default();
    server_properties.insert("capabilities".into(), capabilities.into());
    method!(Connection connection::Start {
        version_major: 0,
        version_minor: 9,
        server_properties,
        mechanisms: "PLAIN".into(),
        locales: "en_US".into(),
    })
}

#[derive(Default)]
struct Channel {
    confirming: bool,
    published: u64,
    confirmed: u64,
    /// Messages routed since the last confirm.
    routed: u64,
    /// Whether the message being read is on its way back.
    returning: bool,
    body_left: u64,
    prefetch: u16,
    consumers: Vec<Consumer>,
    /// Every delivery tag up to this one is settled.
    settled: u64,
    /// For each later tag, the consumer that has yet to settle it.
    unsettled: VecDeque<Option<u16>>,
}

struct Consumer {
    tag: String,
    /// The frames of a delivery.
    message: Vec<u8>,
    cancelled: bool,
    credit: u64,
}

impl Channel {
    fn receive(&mut self, frame: Frame, run: &Run, out: &mut Vec<u8>) -> Result<()> {
        let id = frame.channel();
        match frame.kind() {
            wire::HEADER | wire::BODY => {
                if self.returning {
                    out.extend_from_slice(frame.0);
                }
                self.body_left = frame.body_left(self.body_left);
                if self.body_left == 0 {
                    self.published += u64::from(self.confirming);
                    self.routed += u64::from(!self.returning);
                }
            }
            wire::METHOD if frame.is(wire::PUBLISH) && has_queue_as_key(frame) => {
                self.returning = false;
            }
            wire::METHOD if frame.is(wire::ACK) => {
                let (tag, multiple) = frame.ack();
                self.settle(tag, multiple)?;
            }
            wire::METHOD => {
                if let Some(reply) = self.answer(id, frame.method()?, run)? {
                    wire::put_frames(out, &[AMQPFrame::Method(id, reply)])?;
                }
            }
            // A heartbeat is answered with one.
            _ => out.extend_from_slice(frame.0),
        }
        Ok(())
    }

    fn answer(&mut self, id: u16, request: AMQPClass, run: &Run) -> Result<Option<AMQPClass>> {
        Ok(match request {
            method!(Connection connection::StartOk { .. }) => {
                Some(method!(Connection connection::Tune {
                    channel_max: 2047,
                    frame_max: wire::FRAME_MAX as u32,
                    heartbeat: 60,
                }))
            }
            method!(Connection connection::TuneOk { .. }) => None,
            method!(Connection connection::Open { .. }) => {
                Some(method!(Connection connection::OpenOk {}))
            }
            method!(Channel channel::Open {}) => Some(method!(Channel channel::OpenOk {})),
            method!(Channel channel::Close { .. }) => {
                *self = Self::default();
                Some(method!(Channel channel::CloseOk {}))
            }
            method!(Queue queue::Declare { queue, nowait, .. }) => {
                let message_count = READY.load(Relaxed).try_into()?;
                let reply =
                    method!(Queue queue::DeclareOk { queue, message_count, consumer_count: 0 });
                (!nowait).then_some(reply)
            }
            method!(Confirm confirm::Select { nowait }) => {
                self.confirming = true;
                (!nowait).then_some(method!(Confirm confirm::SelectOk {}))
            }
            method!(Basic basic::Qos { prefetch_count, .. }) => {
                self.prefetch = prefetch_count;
                Some(method!(Basic basic::QosOk {}))
            }
            method!(Basic basic::Consume { consumer_tag, nowait, .. }) => {
                let consumer_tag = self.subscribe(id, consumer_tag.as_str(), run)?.into();
                (!nowait).then_some(method!(Basic basic::ConsumeOk { consumer_tag }))
            }
            method!(Basic basic::Cancel { consumer_tag, nowait }) => {
                for consumer in &mut self.consumers {
                    consumer.cancelled |= consumer.tag == consumer_tag.as_str();
                }
                (!nowait).then_some(method!(Basic basic::CancelOk { consumer_tag }))
            }
            method!(Basic basic::Get { .. }) => Some(method!(Basic basic::GetEmpty {})),
            method!(Basic basic::Publish { exchange, routing_key, .. }) => {
                self.returning = true;
                let (reply_code, reply_text) = (312, "NO_ROUTE".into());
                Some(method!(Basic basic::Return { reply_code, reply_text, exchange, routing_key }))
            }
            other => bail!("no workload calls for {other:?}"),
        })
    }

    fn subscribe(&mut self, id: u16, tag: &str, run: &Run) -> Result<String> {
        let tag = match tag {
            // As long as RabbitMQ's own.
            "" => format!("amq.ctag-{:022}", self.consumers.len()),
            tag => tag.to_owned(),
        };
        let frames = wire::message(id, wire::deliver(&tag), wire::properties(run), &run.body);
        self.consumers.push(Consumer {
            tag: tag.clone(),
            message: wire::encode(&frames)?,
            cancelled: false,
            credit: match self.prefetch {
                0 => u32::MAX.into(),
                prefetch => prefetch.into(),
            },
        });
        Ok(tag)
    }

    /// As in RabbitMQ, the tag named must itself be unsettled, even with `multiple`.
    fn settle(&mut self, tag: u64, multiple: bool) -> Result<()> {
        let last = (tag.checked_sub(self.settled + 1))
            .map(|place| place as usize)
            .filter(|&place| matches!(self.unsettled.get(place), Some(Some(_))))
            .with_context(|| format!("unknown delivery tag {tag}"))?;
        let first = if multiple { 0 } else { last };
        let owners = self.unsettled.range_mut(first..=last);
        for owner in owners.filter_map(Option::take) {
            self.consumers[usize::from(owner)].credit += 1;
        }
        let done = self.unsettled.iter().take_while(|o| o.is_none()).count();
        self.unsettled.drain(..done);
        self.settled += done as u64;
        Ok(())
    }

    fn confirm(&mut self, id: u16, out: &mut Vec<u8>) {
        if self.routed > 0 {
            READY.fetch_add(std::mem::take(&mut self.routed), Relaxed);
        }
        if self.confirmed < self.published {
            self.confirmed = self.published;
            out.extend_from_slice(&wire::merged_ack(id, self.confirmed));
        }
    }

    fn deliver(&mut self, socket: &mut TcpStream, out: &mut Vec<u8>) -> Result<()> {
        for (owner, consumer) in (0..).zip(&mut self.consumers) {
            if consumer.cancelled || consumer.credit == 0 {
                continue;
            }
            let ready = READY.update(Relaxed, Relaxed, |n| n.saturating_sub(consumer.credit));
            let taken = ready.min(consumer.credit);
            consumer.credit -= taken;
            let offset = wire::delivery_tag_offset(&consumer.tag);
            for _ in 0..taken {
                self.unsettled.push_back(Some(owner));
                let tag = self.settled + self.unsettled.len() as u64;
                let at = out.len() + offset;
                out.extend_from_slice(&consumer.message);
                out[at..at + 8].copy_from_slice(&tag.to_be_bytes());
                if out.len() >= wire::CHUNK {
                    socket.write_all(out)?;
                    out.clear();
                }
            }
        }
        Ok(())
    }
}

/// What was never acknowledged goes back in the queue, where the harness will find it.
impl Drop for Channel {
    fn drop(&mut self) {
        READY.fetch_add(self.unsettled.iter().flatten().count() as u64, Relaxed);
    }
}

/// Whether a publish to the default exchange is routable: its key comes just before its flags.
fn has_queue_as_key(publish: Frame) -> bool {
    let payload = publish.payload();
    payload[..payload.len() - 1].ends_with(QUEUE.as_bytes())
}
