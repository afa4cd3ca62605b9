//! The task that gives a session its sockets and its time. It never waits for user code, and it
//! keeps reading while it cannot write.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Instant;

use tokio::sync::broadcast;
use tokio::time::{Sleep, sleep_until};

use super::dial::{Stream, dial, refresh};
use super::link::Link;
use super::socket::{Input, Socket};
use super::{now, report};
use crate::error::Result;
use crate::proto::{Event, Login, Patience, Wish};
use crate::wire::Outbox;

type Task<T> = Pin<Box<dyn Future<Output = T> + Send>>;

enum Transport {
    None,
    Dialling(Task<Result<(Box<dyn Stream>, Login)>>),
    Open(Box<Socket>),
}

/// Why the driver stops polling for a moment.
enum Pause {
    /// Consumers should get to a full read buffer before the next is filled.
    Yield,
    Exit,
}

/// Ends the session if the task is dropped, so that no call outwaits its runtime.
struct Guard(Arc<Link>);

impl Drop for Guard {
    fn drop(&mut self) {
        self.0.stop();
    }
}

impl Link {
    /// Starts the driver, unless that was done before.
    pub fn start(self: &Arc<Self>, patience: Patience) {
        if self.with(|session| session.start(patience, now())) {
            self.setup.runtime.spawn(run(self.clone()));
        }
    }
}

fn run(link: Arc<Link>) -> impl Future<Output = ()> {
    let events = link.setup.events.upgrade();
    let guard = Guard(link);
    async move {
        let mut driver = Driver {
            link: &guard.0,
            events,
            attempt: 0,
            transport: Transport::None,
            refresher: None,
            alarm: Box::pin(sleep_until(now().into())),
            #[cfg(feature = "metrics")]
            export: super::export::Export::new(),
        };
        while let Pause::Yield = poll_fn(|cx| driver.poll(cx)).await {
            tokio::task::yield_now().await;
        }
    }
}

struct Driver<'a> {
    link: &'a Arc<Link>,
    events: Option<broadcast::Sender<Event>>,
    /// The try that `transport` belongs to.
    attempt: u64,
    transport: Transport,
    refresher: Option<Task<()>>,
    alarm: Pin<Box<Sleep>>,
    #[cfg(feature = "metrics")]
    export: super::export::Export,
}

impl Driver<'_> {
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Pause> {
        loop {
            let (login, read) = self.poll_input(cx);
            let overflowed = read.overflowed;
            let (has_more, wish, deadline) = self.exchange(login, read, cx);
            // Before the wish is heeded, since a last `close-ok` belongs on the old socket.
            let mut again = match &mut self.transport {
                Transport::Open(socket) => {
                    !socket.write(cx) || has_more && socket.output.is_empty()
                }
                _ => has_more,
            };
            match wish {
                Wish::Exit => return Poll::Ready(Pause::Exit),
                Wish::Idle => (self.transport, self.refresher) = (Transport::None, None),
                Wish::Socket { attempt, .. } if attempt == self.attempt => {}
                Wish::Socket { attempt, address } => {
                    let dialling = Box::pin(dial(self.link.setup.clone(), address));
                    (self.transport, self.refresher) = (Transport::Dialling(dialling), None);
                    (self.attempt, again) = (attempt, true);
                }
            }
            if overflowed {
                return Poll::Ready(Pause::Yield);
            }
            if !again && !deadline.is_some_and(|deadline| self.has_come(deadline, cx)) {
                return Poll::Pending;
            }
        }
    }

    /// Returns the login of a socket that has just connected, and what was read.
    fn poll_input(&mut self, cx: &mut Context<'_>) -> (Option<Login>, Input) {
        self.refresher.take_if(|refresher| refresher.as_mut().poll(cx).is_ready());
        let mut login = None;
        if let Transport::Dialling(dialling) = &mut self.transport {
            match dialling.as_mut().poll(cx) {
                Poll::Pending => {}
                Poll::Ready(Ok((stream, new))) => {
                    let after = new.credentials.refresh_after;
                    self.refresher = Some(Box::pin(refresh(self.link.clone(), after)));
                    (self.transport, login) =
                        (Transport::Open(Box::new(Socket::new(stream))), Some(new));
                }
                Poll::Ready(Err(error)) => {
                    self.transport = Transport::None;
                    return (None, Input { failure: Some(error), ..Input::default() });
                }
            }
        }
        match &mut self.transport {
            Transport::Open(socket) => (login, socket.read(cx)),
            _ => (None, Input::default()),
        }
    }

    /// Tells the session what has happened and takes its next batch, under one lock.
    fn exchange(
        &mut self,
        login: Option<Login>,
        read: Input,
        cx: &Context<'_>,
    ) -> (bool, Wish, Option<Instant>) {
        let (attempt, now) = (self.attempt, now());
        let (input, output) = match &mut self.transport {
            Transport::Open(socket) => (Some(&mut socket.input.bytes), &mut socket.output),
            _ => (None, &mut Outbox::default()),
        };
        let (outcome, events) = self.link.with(|session| {
            if let Some(login) = login {
                session.dialled(attempt, login);
            }
            if let Some(input) = input.filter(|_| read.any) {
                session.receive(attempt, input, now);
            }
            if let Some(error) = read.failure {
                session.socket_failed(attempt, error, now);
            }
            let has_more = session.advance(output, now);
            session.wake_for_work(cx.waker());
            #[cfg(feature = "metrics")]
            self.export.read(session, now);
            ((has_more, session.wish(), session.deadline()), session.take_events())
        });
        #[cfg(feature = "metrics")]
        self.export.write();
        for event in events {
            report::trace(&event);
            self.events.iter().for_each(|listeners| _ = listeners.send(event.clone()));
        }
        outcome
    }

    /// Whether `deadline` has come. If not, the task will be woken by then.
    fn has_come(&mut self, deadline: Instant, cx: &mut Context<'_>) -> bool {
        if self.alarm.deadline() != deadline.into() {
            self.alarm.as_mut().reset(deadline.into());
        }
        self.alarm.as_mut().poll(cx).is_ready()
    }
}
