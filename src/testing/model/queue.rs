//! A queue: its messages, its consumers, and which goes to which.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::declaration::Declaration;
use super::letter::{Letter, Reason};
use crate::wire::Message;

/// A quorum queue gives out what came back before all else.
const RETURNED: u8 = u8::MAX;
const HIGH: u8 = 1;

/// A message's rank, and its number in order of arrival.
type Place = (Reverse<u8>, u64);

#[derive(Debug)]
pub struct Queue {
    pub declaration: Declaration,
    ready: BTreeMap<Place, Entry>,
    ready_bytes: u64,
    /// By the delivery's serial number, with that of its consumer.
    unacked: BTreeMap<u64, (Entry, Option<u64>)>,
    /// In the order of their turns.
    pub consumers: Vec<Consumer>,
    /// Dead letters that are kept until every queue on their route has taken them.
    pub undelivered: Vec<Undelivered>,
    pub used_at: Instant,
    expires_after: Option<Duration>,
    arrivals: u64,
    taken: u64,
    /// A quorum queue that went over its limit refuses messages until it is well below it.
    is_refusing: bool,
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub letter: Letter,
    /// How often it was delivered before.
    pub returns: u64,
    place: Place,
    expires_at: Option<Instant>,
}

#[derive(Clone, Debug)]
pub struct Consumer {
    pub serial: u64,
    /// The serial number of its channel.
    pub channel: u64,
    pub tag: String,
    /// How many more deliveries it may have.
    pub credit: usize,
    pub no_ack: bool,
    pub exclusive: bool,
    pub priority: i64,
}

#[derive(Debug)]
pub struct Undelivered {
    pub letter: Letter,
    pub reached: BTreeSet<String>,
    pub due: Instant,
}

/// What becomes of the message at a queue's head.
pub enum Step {
    Deliver(Entry, Consumer),
    Die(Letter, Reason),
}

impl Queue {
    pub fn new(declaration: Declaration, now: Instant) -> Self {
        Self {
            expires_after: declaration.time("x-expires"),
            declaration,
            ready: BTreeMap::new(),
            ready_bytes: 0,
            unacked: BTreeMap::new(),
            consumers: Vec::new(),
            undelivered: Vec::new(),
            used_at: now,
            arrivals: 0,
            taken: 0,
            is_refusing: false,
        }
    }

    pub fn ready(&self) -> impl ExactSizeIterator<Item = &Entry> {
        self.ready.values()
    }

    pub fn unacked(&self) -> impl ExactSizeIterator<Item = &Entry> {
        self.unacked.values().map(|(entry, _)| entry)
    }

    pub fn depth(&self) -> u32 {
        self.ready.len() as u32
    }

    /// The message as a consumer sees it.
    pub fn present(&self, entry: &Entry) -> Message {
        let message = entry.letter.message.clone();
        match entry.returns {
            count @ 1.. if self.declaration.is_quorum() => {
                message.header("x-delivery-count", count as i64)
            }
            _ => message,
        }
    }

    /// Returns whether the queue took the letter.
    pub fn offer(&mut self, letter: &Letter, now: Instant) -> bool {
        let declaration = &self.declaration;
        let priority = letter.message.properties().priority().unwrap_or(0);
        let (is_full, rank) = if declaration.is_quorum() {
            (self.is_refusing, u8::from(priority > 4))
        } else {
            let highest = declaration.count("x-max-priority").unwrap_or(0);
            (self.exceeds(100, Some(letter)), u64::from(priority).min(highest) as u8)
        };
        if is_full && declaration.rejects_publishes() {
            return false;
        }
        let ttl = letter.ttl().into_iter().chain(declaration.time("x-message-ttl")).min();
        let (place, expires_at) = (self.last_place(rank), ttl.and_then(|ttl| now.checked_add(ttl)));
        self.put(Entry { letter: letter.clone(), returns: 0, place, expires_at });
        true
    }

    pub fn step(&mut self, now: Instant) -> Option<Step> {
        if self.ready.is_empty() && self.undelivered.is_empty() {
            self.is_refusing = false;
            return None;
        }
        let expires_at = self.head().and_then(|head| head.expires_at);
        // A message gets its chance with a consumer even if it has no time to live.
        let is_overdue = expires_at.is_some_and(|at| at < now);
        if !is_overdue
            && !self.ready.is_empty()
            && let Some(consumer) = self.next_consumer()
        {
            return Some(Step::Deliver(self.take()?, consumer));
        }
        let is_over = self.exceeds(100, None);
        self.is_refusing = is_over || self.is_refusing && self.exceeds(80, None);
        let reason = match expires_at {
            Some(at) if at <= now => Reason::Expired,
            _ if is_over && !self.declaration.rejects_publishes() => Reason::MaxLength,
            _ => return None,
        };
        Some(Step::Die(self.take()?.letter, reason))
    }

    pub fn take(&mut self) -> Option<Entry> {
        let entry = self.ready.remove(&self.head()?.place.clone())?;
        self.ready_bytes -= size(&entry.letter);
        self.taken += u64::from(entry.place.0.0 != RETURNED);
        Some(entry)
    }

    pub fn purge(&mut self) -> u32 {
        self.ready_bytes = 0;
        std::mem::take(&mut self.ready).len() as u32
    }

    pub fn await_ack(&mut self, delivery: u64, entry: Entry, consumer: Option<u64>) {
        self.unacked.insert(delivery, (entry, consumer));
    }

    pub fn settle(&mut self, delivery: u64) -> Option<Entry> {
        let (entry, consumer) = self.unacked.remove(&delivery)?;
        self.consumers
            .iter_mut()
            .filter(|it| Some(it.serial) == consumer)
            .for_each(|it| it.credit += 1);
        Some(entry)
    }

    /// Gives the letter back if it is past the delivery limit.
    pub fn requeue(&mut self, mut entry: Entry) -> Option<Letter> {
        entry.returns += 1;
        match self.declaration.delivery_limit() {
            Some(limit) if entry.returns > limit => return Some(entry.letter),
            Some(_) => entry.place = self.last_place(RETURNED),
            None if self.declaration.is_quorum() => entry.place = self.last_place(entry.place.0.0),
            None => {}
        }
        self.put(entry);
        None
    }

    /// When the queue itself goes, for lack of use.
    pub fn expires_at(&self) -> Option<Instant> {
        let unused = self.expires_after.filter(|_| self.consumers.is_empty())?;
        self.used_at.checked_add(unused)
    }

    pub fn head_expires_at(&self) -> Option<Instant> {
        self.head()?.expires_at
    }

    fn head(&self) -> Option<&Entry> {
        let first = self.ready.values().next()?;
        // Every third turn of a quorum queue is open to an older message of normal priority.
        let gives_way =
            first.place.0.0 == HIGH && self.taken % 3 == 2 && self.declaration.is_quorum();
        let older = self.ready.range((Reverse(0), 0)..(Reverse(0), first.place.1)).next();
        Some(older.filter(|_| gives_way).map_or(first, |(_, entry)| entry))
    }

    /// Uses up one credit of the consumer whose turn it is.
    fn next_consumer(&mut self) -> Option<Consumer> {
        let best = |has_turn: fn(&Consumer) -> bool| {
            let candidates = self.consumers.iter().enumerate().filter(|(_, it)| has_turn(it));
            candidates.min_by_key(|(_, it)| Reverse(it.priority)).map(|(index, _)| index)
        };
        let index = if self.declaration.has_single_active_consumer() {
            // On a quorum queue a higher priority takes over, once the active consumer has settled.
            let heir = best(|_| true).filter(|_| self.declaration.is_quorum()).unwrap_or(0);
            if heir > 0 && !self.unacked.is_empty() {
                return None;
            }
            self.consumers.get_mut(..=heir)?.rotate_right(1);
            0
        } else {
            let index = best(|it| it.credit > 0)?;
            self.consumers[index..].rotate_left(1);
            self.consumers.len() - 1
        };
        let consumer = &mut self.consumers[index];
        consumer.credit = consumer.credit.checked_sub((!consumer.no_ack).into())?;
        Some(consumer.clone())
    }

    /// Whether the queue, with `newcomer`, holds more than this percentage of either limit.
    fn exceeds(&self, percent: u64, newcomer: Option<&Letter>) -> bool {
        let others = self.undelivered.iter().map(|it| &it.letter).chain(newcomer);
        let held = (self.ready.len() as u64, self.ready_bytes);
        let (length, bytes) =
            others.fold(held, |(length, bytes), it| (length + 1, bytes + size(it)));
        [("x-max-length", length), ("x-max-length-bytes", bytes)].into_iter().any(|(name, held)| {
            self.declaration
                .count(name)
                .is_some_and(|limit| held > limit.saturating_mul(percent) / 100)
        })
    }

    fn last_place(&mut self, rank: u8) -> Place {
        self.arrivals += 1;
        (Reverse(rank), self.arrivals)
    }

    fn put(&mut self, entry: Entry) {
        self.ready_bytes += size(&entry.letter);
        self.ready.insert(entry.place, entry);
    }
}

fn size(letter: &Letter) -> u64 {
    letter.message.body().len() as u64
}
