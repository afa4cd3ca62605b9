//! The least that a client can be: one channel on a blocking socket, and frames encoded once.

use std::{io::Write, net::TcpStream};

use amq_protocol::{protocol::AMQPClass, types::FieldTable};
use anyhow::{Result, bail, ensure};

use crate::{
    run::{QUEUE, Run},
    wire::{self, Reader, method},
};

const CHANNEL: u16 = 1;

pub struct Link {
    socket: TcpStream,
    reader: Reader,
}

impl Link {
    pub fn open(run: &Run) -> Result<Self> {
        let (uri, _) = run.address()?;
        let mut socket = TcpStream::connect((uri.authority.host, uri.authority.port))?;
        socket.set_nodelay(true)?;
        socket.write_all(wire::PROTOCOL_HEADER)?;
        let mut reader = Reader::new(&socket)?;
        reader.next_method()?;
        let mut link = Self { socket, reader };

        let user = uri.authority.userinfo;
        let login = method!(Connection connection::StartOk {
            client_properties: FieldTable::default(),
            mechanism: "PLAIN".into(),
            response: format!("\0{}\0{}", user.username, user.password).into(),
            locale: "en_US".into(),
        });
        link.call_on(0, login)?;
        let frame_max = wire::FRAME_MAX as u32;
        let tune =
            method!(Connection connection::TuneOk { channel_max: 1, frame_max, heartbeat: 0 });
        wire::send(&link.socket, 0, tune)?;
        let virtual_host = uri.vhost.into();
        link.call_on(0, method!(Connection connection::Open { virtual_host }))?;
        link.call(method!(Channel channel::Open {}))?;
        Ok(link)
    }

    pub fn call(&mut self, request: AMQPClass) -> Result<AMQPClass> {
        self.call_on(CHANNEL, request)
    }

    fn call_on(&mut self, channel: u16, request: AMQPClass) -> Result<AMQPClass> {
        wire::send(&self.socket, channel, request)?;
        match self.reader.next_method()? {
            method!(Channel channel::Close { reply_text, .. })
            | method!(Connection connection::Close { reply_text, .. }) => bail!("{reply_text}"),
            reply => Ok(reply),
        }
    }

    /// Publishes the run's messages, refilling the window after each read of confirms.
    pub fn publish(&mut self, run: &Run) -> Result<()> {
        self.call(method!(Confirm confirm::Select { nowait: false }))?;
        let frames = wire::message(CHANNEL, wire::publish(), wire::properties(run), &run.body);
        let message = wire::encode(&frames)?;
        drop(frames);
        let window = u64::from(run.workload.window);
        let per_write = ((wire::CHUNK / message.len()) as u64).clamp(1, window);
        let batch = message.repeat(per_write as usize);

        let (mut sent, mut confirmed) = (0, 0);
        run.meter.start();
        while confirmed < run.count {
            let limit = run.count.min(confirmed + window);
            while sent < limit {
                let messages = per_write.min(limit - sent);
                (sent..sent + messages).for_each(|index| run.meter.sent(index));
                (self.socket).write_all(&batch[..messages as usize * message.len()])?;
                sent += messages;
            }
            self.reader.fill()?;
            while let Some(frame) = self.reader.buffered() {
                ensure!(frame.is(wire::ACK), "not a confirm: {:?}", frame.method());
                // One queue confirms like messages in order.
                let (tag, _) = frame.ack();
                (confirmed..tag).for_each(|index| run.meter.confirmed(index));
                confirmed = confirmed.max(tag);
            }
        }
        run.meter.stop();
        Ok(())
    }

    /// Consumes the run's messages, with one ack for all that a read completes.
    pub fn consume(&mut self, run: &Run) -> Result<()> {
        let prefetch_count = run.workload.window;
        self.call(method!(Basic basic::Qos { prefetch_count, global: false }))?;
        run.meter.start();
        self.call(method!(Basic basic::Consume { queue: QUEUE.into(), ..Default::default() }))?;

        let (mut received, mut acked, mut body_left) = (0, 0, 0);
        loop {
            while let Some(frame) = self.reader.buffered() {
                if frame.kind() == wire::METHOD {
                    ensure!(frame.is(wire::DELIVER), "no delivery: {:?}", frame.method());
                    continue;
                }
                body_left = frame.body_left(body_left);
                if body_left == 0 {
                    run.meter.delivered(received);
                    received += 1;
                }
            }
            if acked < received {
                (self.socket).write_all(&wire::merged_ack(CHANNEL, received))?;
                acked = received;
            }
            if acked == run.count {
                run.meter.stop();
                return Ok(());
            }
            self.reader.fill()?;
        }
    }

    pub fn close(mut self) -> Result<()> {
        let close = method!(Connection connection::Close { reply_code: 200, ..Default::default() });
        self.call_on(0, close).map(drop)
    }
}
