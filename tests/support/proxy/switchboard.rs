//! Accepts the proxy's connections, and ends them.

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, mpsc as blocking};
use std::time::Duration;

use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;

use super::super::in_time;
use super::Shared;
use super::relay::Relay;

#[derive(Clone, Copy, Debug)]
pub enum Order {
    Cut,
    CutClientSide,
    Admit(Admission),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admission {
    Relay,
    AcceptAndClose,
    Refuse,
}

pub struct Switchboard {
    shared: Arc<Shared>,
    address: SocketAddr,
    /// Keeps the port from other programs while nothing listens. Only Linux lets it be shared so.
    _reservation: Option<TcpSocket>,
    listener: Option<TcpListener>,
    admission: Admission,
    /// Each task gives back the broker's socket if it was interrupted.
    relays: JoinSet<Option<TcpStream>>,
    interrupt: watch::Sender<()>,
    half_open: Vec<TcpStream>,
}

impl Switchboard {
    pub async fn open(shared: Arc<Shared>) -> Self {
        let reservation = bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
        let mut switchboard = Self {
            shared,
            address: reservation.local_addr().unwrap(),
            _reservation: cfg!(target_os = "linux").then_some(reservation),
            listener: None,
            admission: Admission::Refuse,
            relays: JoinSet::new(),
            interrupt: watch::Sender::new(()),
            half_open: Vec::new(),
        };
        switchboard.obey(Order::Admit(Admission::Relay)).await;
        switchboard
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub async fn run(mut self, mut orders: mpsc::UnboundedReceiver<(Order, blocking::Sender<()>)>) {
        loop {
            tokio::select! {
                order = orders.recv() => {
                    let Some((order, done)) = order else { return };
                    self.obey(order).await;
                    done.send(()).unwrap();
                }
                Some(client) = accept(self.listener.as_ref()) => self.connect(client),
                Some(ended) = self.relays.join_next() => drop(ended.unwrap()),
            }
        }
    }

    async fn obey(&mut self, order: Order) {
        match order {
            Order::Cut => {
                self.cut_client_side().await;
                self.half_open.clear();
            }
            Order::CutClientSide => self.cut_client_side().await,
            Order::Admit(admission) => {
                self.admission = admission;
                if admission == Admission::Refuse {
                    self.listener = None;
                } else if self.listener.is_none() {
                    self.listener = Some(in_time("the proxy's port", listen(self.address)).await);
                }
            }
        }
    }

    async fn cut_client_side(&mut self) {
        self.interrupt.send_replace(());
        while let Some(ended) = self.relays.join_next().await {
            self.half_open.extend(ended.unwrap());
        }
    }

    fn connect(&mut self, mut client: TcpStream) {
        let mut state = self.shared.state();
        let number = state.accepted;
        state.accepted += 1;
        if self.admission == Admission::AcceptAndClose {
            return;
        }
        state.open += 1;
        let (target, cut_after) = (state.target, state.cut_next_after.take());
        let shared = Arc::clone(&self.shared);
        let mut interrupt = self.interrupt.subscribe();
        self.relays.spawn(async move {
            let mut broker = None;
            let relay = async {
                let broker = broker.insert(TcpStream::connect(target).await?);
                Relay { shared: &shared, number }.run(&mut client, broker, cut_after).await
            };
            let interrupted = tokio::select! {
                biased;
                _ = interrupt.changed() => true,
                _ = relay => false,
            };
            shared.state().open -= 1;
            broker.filter(|_| interrupted)
        });
    }
}

async fn accept(listener: Option<&TcpListener>) -> Option<TcpStream> {
    loop {
        match listener?.accept().await {
            Ok((client, _)) => return Some(client),
            Err(error) => assert_eq!(error.kind(), ErrorKind::ConnectionAborted, "{error}"),
        }
    }
}

fn bind(address: SocketAddr) -> io::Result<TcpSocket> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    Ok(socket)
}

/// A child process that another test is spawning can hold the last listener for a moment.
async fn listen(address: SocketAddr) -> TcpListener {
    loop {
        match bind(address).and_then(|socket| socket.listen(1024)) {
            Ok(listener) => return listener,
            Err(error) => assert_eq!(error.kind(), ErrorKind::AddrInUse, "{error}"),
        }
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}
