//! A network that fails on demand.

mod relay;
mod switchboard;
mod tap;

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, mpsc as blocking};
use std::thread;
use std::time::Duration;

use tokio::sync::{mpsc, watch};

use super::method::Id;
use super::{Frame, Method};
use switchboard::{Admission, Order, Switchboard};

/// A relay on loopback. It has a thread of its own, so it works while the test blocks. Every
/// change is in force when its call returns. Dropping the proxy cuts its connections.
#[derive(Debug)]
pub struct Proxy {
    address: SocketAddr,
    shared: Arc<Shared>,
    orders: mpsc::UnboundedSender<(Order, blocking::Sender<()>)>,
}

#[derive(Debug)]
struct Shared {
    conditions: watch::Sender<Conditions>,
    state: Mutex<State>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Conditions {
    /// Connections are numbered from 0, and those below this are frozen.
    frozen_below: usize,
    reply_delay: Duration,
    bytes_per_second: Option<u32>,
}

#[derive(Debug)]
struct State {
    target: SocketAddr,
    accepted: usize,
    open: usize,
    cut_next_after: Option<usize>,
    /// What clients sent, each frame with the number of its connection. `None` once turned off.
    record: Option<Vec<(usize, Frame)>>,
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}

impl Proxy {
    pub fn to(target: SocketAddr) -> Self {
        let state =
            State { target, accepted: 0, open: 0, cut_next_after: None, record: Some(Vec::new()) };
        let shared =
            Arc::new(Shared { conditions: watch::Sender::default(), state: Mutex::new(state) });
        let (orders, inbox) = mpsc::unbounded_channel();
        let (announce, announced) = blocking::channel();
        let for_thread = Arc::clone(&shared);
        thread::spawn(move || {
            let runtime =
                tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
            runtime.block_on(async {
                let switchboard = Switchboard::open(for_thread).await;
                announce.send(switchboard.address()).unwrap();
                switchboard.run(inbox).await;
            });
        });
        Self { address: announced.recv().unwrap(), shared, orders }
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Sends new connections to another target.
    pub fn switch_to(&self, target: SocketAddr) {
        self.shared.state().target = target;
    }

    /// Closes both sides of every connection. What was on its way is lost.
    pub fn cut(&self) {
        self.order(Order::Cut);
    }

    /// Closes the clients' sockets. The broker's stay open and silent until the next [`Self::cut`].
    pub fn cut_client_side(&self) {
        self.order(Order::CutClientSide);
    }

    /// Cuts the next plain connection once it has passed on this many of the client's frames.
    /// The protocol header does not count, so `connection.start-ok` is frame 1.
    pub fn cut_next_after(&self, frames: usize) {
        self.shared.state().cut_next_after = Some(frames);
    }

    /// Passes nothing on, not even a hang-up, on present and future connections.
    pub fn freeze(&self) {
        self.shared.conditions.send_modify(|now| now.frozen_below = usize::MAX);
    }

    /// Freezes the present connections, and lets new ones work.
    pub fn freeze_existing(&self) {
        let accepted = self.accepted();
        self.shared.conditions.send_modify(|now| now.frozen_below = accepted);
    }

    /// Ends a freeze. What was held back arrives.
    pub fn thaw(&self) {
        self.shared.conditions.send_modify(|now| now.frozen_below = 0);
    }

    /// Delays whatever the broker sends from now on.
    pub fn delay_replies(&self, delay: Duration) {
        self.shared.conditions.send_modify(|now| now.reply_delay = delay);
    }

    /// Limits each direction of each connection, or with `None` lifts the limit.
    pub fn limit_bytes_per_second(&self, limit: impl Into<Option<u32>>) {
        self.shared.conditions.send_modify(|now| now.bytes_per_second = limit.into());
    }

    /// Stops listening, so that new connections are refused.
    pub fn refuse(&self) {
        self.order(Order::Admit(Admission::Refuse));
    }

    /// Closes new connections as soon as it has accepted them.
    pub fn accept_and_close(&self) {
        self.order(Order::Admit(Admission::AcceptAndClose));
    }

    /// Relays new connections again, after [`Self::refuse`] or [`Self::accept_and_close`].
    pub fn admit(&self) {
        self.order(Order::Admit(Admission::Relay));
    }

    /// Connections accepted so far, those closed at once included.
    pub fn accepted(&self) -> usize {
        self.shared.state().accepted
    }

    /// Connections being relayed now.
    pub fn open(&self) -> usize {
        self.shared.state().open
    }

    /// The frames passed on from clients, in order. TLS hides them.
    pub fn sent(&self) -> Vec<Frame> {
        self.recorded(|_| true)
    }

    /// The frames passed on from one connection. They are numbered from 0, as accepted.
    pub fn sent_on(&self, connection: usize) -> Vec<Frame> {
        self.recorded(|number| number == connection)
    }

    /// The methods of one kind among [`Self::sent`].
    pub fn sent_methods(&self, id: Id) -> Vec<Method> {
        self.sent().iter().filter_map(Frame::as_method).filter(|method| method.id == id).collect()
    }

    /// Empties the record.
    pub fn forget_sent(&self) {
        self.shared.state().record = Some(Vec::new());
    }

    /// Turns the record off, so that memory stays flat in a long run.
    pub fn stop_recording(&self) {
        self.shared.state().record = None;
    }

    fn recorded(&self, wanted: impl Fn(usize) -> bool) -> Vec<Frame> {
        let state = self.shared.state();
        let record = state.record.as_ref().expect("recording is off");
        record
            .iter()
            .filter(|(connection, _)| wanted(*connection))
            .map(|(_, frame)| frame.clone())
            .collect()
    }

    fn order(&self, order: Order) {
        let (done, wait) = blocking::channel();
        self.orders.send((order, done)).expect("the proxy has failed");
        wait.recv().expect("the proxy has failed");
    }
}
