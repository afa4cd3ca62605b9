//! A session on an open connection, for what the codec cannot show alone.

use std::time::Instant;

use bytes::{Bytes, BytesMut};
use leveret::internals::method::*;
use leveret::internals::{ChannelId, Login, LongStr, Options, Outbox, Patience, Session};

use crate::support::{drain, frame};

const ATTEMPT: u64 = 1;

pub struct Opened {
    pub session: Session,
    /// A plain channel, with the number 1.
    pub channel: ChannelId,
    now: Instant,
}

impl Opened {
    pub fn with_channel() -> Self {
        let (now, addresses) = (Instant::now(), vec!["broker".into()]);
        let mut session = Session::new(Options::default(), addresses, Default::default(), 0, now);
        session.start(Patience::FailFast, now);
        let login = Login { credentials: Default::default(), vhost: "/".into(), tls: false };
        session.dialled(ATTEMPT, login);
        let (channel, _opening) = session.open_channel(now).unwrap();

        let mut opened = Self { session, channel, now };
        opened.reply(0, ConnectionStart { mechanisms: LongStr(b"PLAIN"), ..Default::default() });
        opened.reply(0, ConnectionTune { channel_max: 2047, frame_max: 8192, heartbeat: 60 });
        opened.reply(0, ConnectionOpenOk::default());
        opened.reply(1, ChannelOpenOk::default());
        opened
    }

    pub fn receive(&mut self, kind: u8, channel: u16, payload: &[u8]) {
        let mut input = BytesMut::from(&frame(kind, channel, payload)[..]);
        self.session.receive(ATTEMPT, &mut input, self.now);
    }

    /// What the session writes next.
    pub fn written(&mut self) -> Bytes {
        let mut outbox = Outbox::default();
        self.session.advance(&mut outbox, self.now);
        drain(outbox)
    }

    fn reply(&mut self, channel: u16, method: impl Encode) {
        self.written();
        self.receive(1, channel, &method.to_bytes());
    }
}
