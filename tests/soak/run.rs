//! One client that publishes to a quorum queue and consumes from it, while faults strike.

use std::cell::RefCell;
use std::ops::Range;
use std::time::{Duration, Instant};

use leveret::{Client, Confirm, Consumer, ErrorKind, Queue, QueueSpec, Status};
use tokio::sync::mpsc;
use tokio::time::sleep;

use crate::ledger::{DEADLINE, Ledger, Report};
use crate::plan::{Fault, Plan, Round};
use crate::support::{Broker, PATIENCE, Proxy, in_time};
use crate::usage::Usage;

const BODY_SIZE: usize = 100;
/// The default, and so the most deliveries that can be unacknowledged.
const PREFETCH: usize = 100;
const RETRY_PAUSE: Duration = Duration::from_millis(500);

/// A message's number, when it was submitted, and what came of that.
type Submission = (usize, Instant, leveret::Result<Confirm>);

struct Run<'a> {
    nodes: &'a [Broker],
    /// One for each node.
    proxies: Vec<Proxy>,
    queue: Queue,
    ledger: RefCell<Ledger>,
    submissions: mpsc::UnboundedSender<Submission>,
    nacked: RefCell<Vec<usize>>,
}

pub async fn soak(nodes: &[Broker], plan: &Plan) -> Report {
    let vhost = nodes[0].vhost().await;
    let proxies: Vec<_> = nodes.iter().map(|node| vhost.on(node).proxy()).collect();
    proxies.iter().for_each(Proxy::stop_recording);
    let builder = proxies.iter().fold(Client::builder(), |it, proxy| it.url(vhost.url_via(proxy)));
    let client =
        builder.heartbeat(Duration::from_secs(1)).timeout(DEADLINE).connect().await.unwrap();
    let queue = client.queue(QueueSpec::quorum("ledger")).await.unwrap();
    let consumer = queue.consume().await.unwrap();
    let (submissions, submitted) = mpsc::unbounded_channel();
    let ledger = RefCell::new(Ledger::new(plan.messages));
    let run = Run { nodes, proxies, queue, ledger, submissions, nacked: RefCell::default() };

    let start = Instant::now();
    let report = tokio::select! {
        report = run.play(plan) => report,
        () = run.collect_results(submitted) => unreachable!("the run holds the sender"),
        () = run.retry_nacked() => unreachable!("it never ends"),
        () = run.consume(consumer) => panic!("the consumer has ended"),
    };
    Report {
        ledger: run.ledger.take(),
        counters: client.counters(),
        took: start.elapsed(),
        ..report
    }
}

impl Run<'_> {
    async fn play(&self, plan: &Plan) -> Report {
        let mut report = Report::default();
        let mut victims = self.nodes.iter().cycle();
        for (index, Round { numbers, fault, strikes_at }) in plan.rounds().into_iter().enumerate() {
            let last = numbers.end - 1;
            self.submit(numbers.start..strikes_at).await;
            if index == 0 {
                self.reach("both connections", || self.client().counters().delivered > 0).await;
                report.usage.push(Usage::now());
            }
            let victim = (fault == Fault::Kill).then(|| victims.next().unwrap());
            let endure = async {
                let (start, reconnects) = (Instant::now(), self.reconnects());
                report.in_flight += self.strike(fault, victim).await + PREFETCH;
                tokio::join!(self.make_a_request(), self.flow_again(victim, reconnects, last));
                report.times_to_flow.extend((fault == Fault::Cut).then(|| start.elapsed()));
            };
            tokio::join!(biased; endure, self.submit(strikes_at..last));

            let is_settled = |ledger: &Ledger| ledger.awaiting_results() + ledger.missing == 0;
            if !holds_in_time(|| is_settled(&self.ledger.borrow())).await {
                assert_eq!(self.ledger.borrow().awaiting_results(), 0, "publishes hang");
                return report;
            }
            if let Some(victim) = victim {
                victim.start().await;
            }
            self.reach("the client to be whole", || self.client().status() == Status::Connected)
                .await;
            report.usage.push(Usage::now());
        }
        // Duplicates may lie behind the last message.
        while in_time("the depth", self.queue.depth()).await.unwrap() > 0 {}
        report
    }

    /// Returns how many publishes awaited their results.
    async fn strike(&self, fault: Fault, victim: Option<&Broker>) -> usize {
        let before = self.ledger.borrow().awaiting_results();
        match fault {
            Fault::Cut => self.proxies.iter().for_each(Proxy::cut),
            Fault::Freeze => self.proxies.iter().for_each(Proxy::freeze_existing),
            Fault::Kill => victim.unwrap().kill().await,
        }
        before.max(self.ledger.borrow().awaiting_results())
    }

    /// Waits for a confirm and a delivery from after the fault. `spare` is a message that was kept
    /// back, so that there is always one to come.
    async fn flow_again(&self, victim: Option<&Broker>, reconnects: u64, spare: usize) {
        // A cluster must work with a node down, and the client may not have been on that node.
        if self.nodes.len() == 1 {
            if let Some(victim) = victim {
                victim.start().await;
            }
            self.reach("both connections", || self.reconnects() >= reconnects + 2).await;
        }
        let before = self.client().counters();
        let flows = || {
            let now = self.client().counters();
            now.confirmed > before.confirmed && now.delivered > before.delivered
        };
        tokio::join!(self.submit(spare..spare + 1), self.reach("messages to flow", flows));
    }

    /// It may fail, but it must end.
    async fn make_a_request(&self) {
        let start = Instant::now();
        in_time("a request", self.queue.depth()).await.ok();
        self.ledger.borrow_mut().called(start.elapsed());
    }

    async fn submit(&self, numbers: Range<usize>) {
        for number in numbers {
            self.send(number).await;
            self.ledger.borrow_mut().submitted();
        }
    }

    async fn send(&self, number: usize) {
        let start = Instant::now();
        let confirm = in_time("room", self.queue.submit(body(number))).await;
        self.submissions.send((number, start, confirm)).unwrap();
    }

    /// A quorum queue may nack during an election, and a user would try again.
    async fn retry_nacked(&self) {
        loop {
            sleep(RETRY_PAUSE).await;
            for number in self.nacked.take() {
                self.send(number).await;
            }
        }
    }

    async fn collect_results(&self, mut submitted: mpsc::UnboundedReceiver<Submission>) {
        while let Some((number, start, confirm)) = submitted.recv().await {
            match async { confirm?.await }.await {
                Err(error) if error.kind() == ErrorKind::Nacked => {
                    self.nacked.borrow_mut().push(number);
                    self.ledger.borrow_mut().nacked(start.elapsed());
                }
                result => self.ledger.borrow_mut().published(number, result, start.elapsed()),
            }
        }
    }

    async fn consume(&self, mut consumer: Consumer) {
        while let Some(delivery) = consumer.recv().await.unwrap() {
            let number = usize::from_be_bytes(*delivery.body().first_chunk().unwrap());
            assert_eq!(delivery.body(), body(number));
            self.ledger.borrow_mut().delivered(number);
            // A stale delivery comes again.
            delivery.ack().ok();
        }
    }

    async fn reach(&self, description: &str, condition: impl Fn() -> bool) {
        let reached = holds_in_time(condition).await;
        let (client, counters) = (self.client(), self.client().counters());
        assert!(reached, "gave up waiting for {description}: {client:?}, {counters:?}");
    }

    fn reconnects(&self) -> u64 {
        self.client().counters().reconnects
    }

    fn client(&self) -> &Client {
        self.queue.client()
    }
}

/// Polls closely enough to time a recovery by.
async fn holds_in_time(condition: impl Fn() -> bool) -> bool {
    let start = Instant::now();
    while !condition() && start.elapsed() < PATIENCE {
        sleep(Duration::from_millis(1)).await;
    }
    condition()
}

fn body(number: usize) -> Vec<u8> {
    number.to_be_bytes().into_iter().cycle().take(BODY_SIZE).collect()
}
