//! The model of RabbitMQ behind `testing::Broker`, set up for the scripts.

mod record;

use std::time::Instant;

use leveret::internals::model::*;
use leveret::internals::{Arrival, Outbox, raw};
use leveret::{ShortStr, Table};

pub use self::record::Record;
use self::record::number_in;
use crate::script::{Mishap, Route, among};

pub const MAX_BODY: usize = 10_000;

pub const SINK: &str = "sink";
pub const FULL: &str = "full";
pub const STALLED: &str = "stalled";
pub const TWINS: &str = "twins";
/// The exchange is transient, so a restart takes it and its bindings.
pub const FANOUT: &str = "fanout";

pub struct Broker {
    model: Model,
    /// The latest, which may be gone.
    connection: u64,
    pub record: Record,
    /// Bytes on their way to the client.
    pub output: Outbox,
}

impl Broker {
    pub fn new(now: Instant) -> Self {
        let settings = Settings {
            // The last that allows frames this small.
            version: "4.0.9",
            frame_max: 4096,
            max_body: MAX_BODY,
            holds_confirms: true,
            stalled_queue: Some(STALLED),
            // Another broker's words would not give the message away.
            gives_size: |body| number_in(body).is_multiple_of(2),
            keeps_journal: true,
        };
        let mut model = Model::new(settings, now, 0);
        let topology = model.topology_mut();
        topology.declare_exchange(TWINS, Exchange::durable("fanout")).unwrap();
        for (name, overflow) in
            [(SINK, "drop-head"), (STALLED, "drop-head"), (FULL, "reject-publish")]
        {
            let arguments = Table::new().with("x-max-length", 0).with("x-overflow", overflow);
            let declaration = Declaration { durable: true, arguments, ..Declaration::default() };
            topology.declare_queue(name, declaration, now).unwrap();
        }
        Self { model, connection: 0, record: Record::default(), output: Outbox::default() }
    }

    pub fn accept(&mut self) {
        self.connection = self.model.accept();
    }

    pub fn hang_up(&mut self, lingers: bool) {
        self.with(Model::hang_up);
        self.output = Outbox::default();
        if !lingers {
            self.model.reap();
        }
    }

    pub fn receive(&mut self, bytes: &[u8]) {
        self.with(|model, connection| model.receive(connection, bytes));
    }

    pub fn advance(&mut self, now: Instant) {
        self.with(|model, _| model.advance(now));
    }

    pub fn confirm(&mut self, which: usize, multiple: bool) {
        self.with(|model, _| model.confirm(|held| among(which, held), multiple));
    }

    pub fn confirm_all(&mut self) {
        self.with(|model, _| model.confirm(|held| held.checked_sub(1), true));
    }

    pub fn rebind_twins(&mut self, route: Route) {
        let queue = match route {
            Route::Nowhere => None,
            Route::FullQueue => Some(FULL),
            Route::Sink => Some(SINK),
        };
        self.model.topology_mut().exchange(TWINS).unwrap().bindings =
            Vec::from_iter(queue.map(binding));
    }

    pub fn suffer(&mut self, mishap: Mishap) {
        let mut consumers = self.channels_of_consumers();
        let mut pick = |which| among(which, consumers.len()).map(|index| consumers.remove(index));
        match mishap {
            Mishap::ForceClose => self.with(|model, _| model.force_close()),
            Mishap::Restart => self.with(|model, _| model.restart()),
            Mishap::DeleteQueue(which) => {
                if let Some((queue, _)) = pick(which) {
                    self.with(|model, _| model.delete_queue(&queue));
                    self.record.deleted.insert(queue);
                }
            }
            Mishap::TimeOutChannel(which) => {
                if let Some((_, channel)) = pick(which) {
                    self.with(|model, _| model.time_out(channel));
                }
            }
            Mishap::Alarm(alarm) => self.with(|model, _| model.set_alarm(alarm)),
            Mishap::Reap => self.model.reap(),
        }
    }

    /// The queue of each consumer.
    pub fn consumers(&self) -> Vec<String> {
        self.channels_of_consumers().into_iter().map(|(queue, _)| queue).collect()
    }

    pub fn queues(&self) -> impl Iterator<Item = &String> {
        self.model.topology().queues.keys()
    }

    pub fn has_fanout(&self) -> bool {
        self.model.topology().exchanges.contains_key(FANOUT)
    }

    pub fn is_bound(&self, queue: &str) -> bool {
        self.model.topology().exchanges[FANOUT].bindings.contains(&binding(queue))
    }

    fn channels_of_consumers(&self) -> Vec<(String, u64)> {
        let queues = self.model.topology().queues.iter();
        queues
            .flat_map(|(name, queue)| queue.consumers.iter().map(|it| (name.clone(), it.channel)))
            .collect()
    }

    /// Afterwards takes what the model has written and noted.
    fn with(&mut self, action: impl FnOnce(&mut Model, u64)) {
        action(&mut self.model, self.connection);
        self.model.output(self.connection).into_iter().for_each(|it| self.output.append(it));
        self.model.take_facts().into_iter().for_each(|fact| self.record.note(fact));
        self.record.channels_opened = self.model.channels_opened();
    }
}

fn binding(queue: &str) -> Binding {
    Binding {
        destination: Destination::Queue(queue.into()),
        key: Vec::new(),
        arguments: Table::new(),
    }
}

pub fn text(text: &str) -> ShortStr<'_> {
    raw::short_str(text).unwrap()
}

/// The number by which the [`Record`] knows this delivery.
pub fn serial_of(arrival: &Arrival) -> u64 {
    let header = arrival.content.properties.header(SERIAL).unwrap();
    header.and_then(|serial| serial.as_i64()).expect("a serial number") as u64
}
