//! Gives a session its sockets and its time, as the library's driver does.

use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use bytes::{Buf, BytesMut};
use leveret::internals::{Login, Malformed, Options, Outbox, Patience, Registry, Session, Wish};

use crate::broker::{Broker, Remark};

/// More rounds than this with no time passing are a busy loop.
const MAX_ROUNDS: usize = 10_000;

/// One start for all runs, so that an input always does the same.
static START: LazyLock<Instant> = LazyLock::new(Instant::now);

pub struct Driver {
    pub session: Session,
    pub registry: Arc<Registry>,
    pub now: Instant,
    attempt: u64,
    socket: Option<Socket>,
}

#[derive(Default)]
struct Socket {
    broker: Broker,
    input: BytesMut,
    output: Outbox,
    /// How many more bytes can be written, if that is limited.
    room: Option<usize>,
}

impl Driver {
    pub fn start(options: Options, fails_fast: bool) -> Self {
        let (registry, now) = (Arc::<Registry>::default(), *START);
        let addresses = vec!["first".into(), "second".into()];
        let mut session = Session::new(options, addresses, registry.clone(), 1, now);
        session.take_consuming_role();
        session.start(if fails_fast { Patience::FailFast } else { Patience::KeepTrying }, now);
        Self { session, registry, now, attempt: 0, socket: None }
    }

    pub fn has_exited(&self) -> bool {
        self.session.wish() == Wish::Exit
    }

    /// Advances the session until it has nothing more to write, or cannot write.
    pub fn run(&mut self) {
        for _ in 0..MAX_ROUNDS {
            let again = match &mut self.socket {
                Some(socket) => {
                    let has_more = self.session.advance(&mut socket.output, self.now);
                    socket.write();
                    has_more && socket.output.is_empty()
                }
                None => self.session.advance(&mut Outbox::default(), self.now),
            };
            self.session.take_events();
            match self.session.wish() {
                Wish::Socket { attempt, .. } if attempt == self.attempt => {}
                _ => self.socket = None,
            }
            if !again || self.has_exited() {
                return;
            }
        }
        panic!("the session always has more to write");
    }

    pub fn serve(&mut self) {
        self.run();
        if self.session.wish() == Wish::Idle {
            self.wait_for_deadline();
        }
        for _ in 0..MAX_ROUNDS {
            if !self.exchange(Broker::answer_all) {
                return;
            }
        }
        panic!("the session never stops asking");
    }

    pub fn hear(&mut self, remark: Remark<'_>) {
        self.exchange(|broker| broker.say(remark));
    }

    pub fn throttle(&mut self, room: Option<usize>) {
        self.socket.iter_mut().for_each(|socket| socket.room = room);
    }

    pub fn cut(&mut self) {
        if let Wish::Socket { attempt, .. } = self.session.wish() {
            self.session.socket_failed(attempt, Malformed::Truncated.into(), self.now);
            self.socket = None;
        }
        self.run();
    }

    pub fn wait(&mut self, time: Duration) {
        self.run();
        self.now += time;
        self.run();
    }

    pub fn wait_for_deadline(&mut self) {
        self.run();
        if let Some(deadline) = self.session.deadline().filter(|_| !self.has_exited()) {
            self.wait(deadline.saturating_duration_since(self.now));
        }
    }

    /// Lets the broker speak, and returns whether it said anything.
    fn exchange(&mut self, speak: impl FnOnce(&mut Broker)) -> bool {
        self.run();
        self.dial();
        let Some(socket) = &mut self.socket else { return false };
        speak(&mut socket.broker);
        let said = socket.broker.take_output();
        socket.input.extend_from_slice(&said);
        self.session.receive(self.attempt, &mut socket.input, self.now);
        self.run();
        !said.is_empty()
    }

    fn dial(&mut self) {
        if let (Wish::Socket { attempt, .. }, None) = (self.session.wish(), &self.socket) {
            let login = Login { credentials: Default::default(), vhost: "/".into(), tls: false };
            self.session.dialled(attempt, login);
            (self.attempt, self.socket) = (attempt, Some(Socket::default()));
            self.run();
        }
    }
}

impl Socket {
    fn write(&mut self) {
        let count = self.output.remaining().min(self.room.unwrap_or(usize::MAX));
        self.room = self.room.map(|room| room - count);
        self.broker.read(&self.output.copy_to_bytes(count));
    }
}
