//! A pool of channels for requests.
//!
//! The broker serves a channel's requests one by one, and refuses one by closing the channel. So a
//! request, or a group of them, gets a channel to itself. Only where channels are scarce do
//! unrelated ones wait behind each other.

use std::collections::{BTreeMap, VecDeque};
use std::time::Instant;

use bytes::Bytes;

use crate::error::Result;
use crate::proto::channel::{
    Blame, Channel, Holder, IDLE_CHANNEL, Incoming, Loss, Request, Writer,
};
use crate::proto::entity::EntityId;
use crate::wire::method::BasicConsume;
use crate::wire::{Frame, Outbox};

pub const POOL_SIZE: usize = 128;

/// In a smaller pool than this, round trips would cost more than a slow request does.
const SCARCE: usize = 32;

/// A refusal makes the broker discard the requests behind it, so this bounds what is sent again.
const PIPELINE: usize = 256;

/// The requests of one group are served in the order in which they were made.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Group(pub EntityId, pub usize);

pub struct Job<A> {
    pub request: Request,
    pub asker: A,
    pub group: Option<Group>,
    /// Whether it may have cost an earlier connection.
    pub is_suspect: bool,
}

/// What the loss of the connection means for a job.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Unwritten,
    InDoubt,
    Guilty,
}

struct RequestChannel<A> {
    channel: Channel<Job<A>>,
    /// When to close it, if it is still idle then.
    expiry: Option<Instant>,
}

pub struct Requests<A> {
    pool: Vec<RequestChannel<A>>,
    waiting: VecDeque<Job<A>>,
    /// The place of the channel that each group has requests on, and their number.
    groups: BTreeMap<Group, (usize, usize)>,
}

impl<A> Default for Requests<A> {
    fn default() -> Self {
        Self { pool: Vec::new(), waiting: VecDeque::new(), groups: BTreeMap::new() }
    }
}

impl<A> Requests<A> {
    pub fn push(&mut self, job: Job<A>) {
        self.waiting.push_back(job);
    }

    /// Drops the unwritten jobs that `is_unwanted` picks, and returns their number.
    pub fn forget(&mut self, is_unwanted: impl Fn(&A) -> bool) -> usize {
        let before = self.waiting.len();
        self.waiting.retain(|job| !is_unwanted(&job.asker));
        before - self.waiting.len()
    }

    pub fn is_idle(&self) -> bool {
        self.waiting.is_empty() && self.pool.iter().all(|it| it.channel.asked().len() == 0)
    }

    pub fn is_closed(&self, place: usize) -> bool {
        self.pool[place].channel.is_closed()
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.pool.iter().filter_map(|it| it.expiry).min()
    }

    /// Returns the job that the frame has answered, if any.
    pub fn receive(
        &mut self,
        place: usize,
        frame: Frame<Bytes>,
        urgent: &mut Outbox,
    ) -> Result<Option<(A, Result<Bytes>)>> {
        let channel = &mut self.pool[place].channel;
        Ok(match channel.receive(frame, urgent)? {
            Some(Incoming::Reply(job, reply)) => {
                if let Some(group) = job.group
                    && let Some((_, count)) = self.groups.get_mut(&group)
                {
                    *count -= 1;
                    self.groups.extract_if(group..=group, |_, (_, count)| *count == 0).count();
                }
                // A probe that the broker has accepted is a consumer, which ends with its channel.
                if job.request.id == BasicConsume::ID {
                    channel.close(urgent);
                    self.take_back(place);
                }
                Some((job.asker, Ok(reply)))
            }
            Some(Incoming::Refused(loss)) => {
                let has_jobs = self.take_back(place);
                let is_named = |job: &mut Job<A>| loss.blames(job.request.id) == Blame::Named;
                let guilty = self.waiting.pop_front_if(|job| has_jobs && is_named(job));
                guilty.map(|job| (job.asker, Err(loss.refusal("request"))))
            }
            _ => None,
        })
    }

    /// Puts the jobs that the broker has discarded first in line, and returns whether there were any.
    fn take_back(&mut self, place: usize) -> bool {
        let before = self.waiting.len();
        let discarded = self.pool[place].channel.unanswered().rev();
        discarded.for_each(|(_, job)| self.waiting.push_front(job));
        self.groups.retain(|_, (on, _)| *on != place);
        self.waiting.len() > before
    }

    /// Hands over every job.
    ///
    /// Only the oldest on a channel can have caused the loss. If that leaves a doubt, they become
    /// suspects, of which one at a time is sent again.
    pub fn disconnected(&mut self, loss: &Loss) -> Vec<(Job<A>, Fate)> {
        let (mut jobs, mut suspects) = (Vec::new(), Vec::new());
        for RequestChannel { mut channel, .. } in self.pool.drain(..) {
            for (position, (id, job)) in channel.unanswered().enumerate() {
                suspects.extend(
                    (position == 0 && loss.blames(id) != Blame::None).then_some(jobs.len()),
                );
                jobs.push((job, Fate::InDoubt));
            }
        }
        let is_guilty = |Job { is_suspect, request, .. }: &Job<A>| {
            *is_suspect || suspects.len() == 1 && loss.blames(request.id) == Blame::Named
        };
        for &position in &suspects {
            match &mut jobs[position] {
                (job, fate) if is_guilty(job) => *fate = Fate::Guilty,
                (job, _) => job.is_suspect = true,
            }
        }
        self.groups.clear();
        jobs.extend(self.waiting.drain(..).map(|job| (job, Fate::Unwritten)));
        jobs
    }

    /// Writes the jobs that can go now and that `is_wanted`, and closes the channels that can go.
    pub fn stage(&mut self, writer: &mut Writer<'_>, now: Instant, is_wanted: impl Fn(&A) -> bool) {
        if !self.waiting.is_empty() {
            self.write_jobs(writer, is_wanted);
        }
        for (place, RequestChannel { channel, expiry }) in self.pool.iter_mut().enumerate() {
            let is_idle = channel.is_usable() && channel.asked().len() == 0;
            *expiry = (is_idle && place > 0).then(|| expiry.unwrap_or(now + IDLE_CHANNEL));
            if is_idle && (writer.numbers.is_wanted() || expiry.is_some_and(|it| it <= now)) {
                *expiry = None;
                channel.close(writer.out);
            }
        }
    }

    /// Without a writer, no channel can be closed.
    pub fn forget_expiries(&mut self) {
        self.pool.iter_mut().for_each(|it| it.expiry = None);
    }

    fn write_jobs(&mut self, writer: &mut Writer<'_>, is_wanted: impl Fn(&A) -> bool) {
        let size = writer.numbers.pool_size(POOL_SIZE);
        let share = if size < SCARCE { self.waiting.len().div_ceil(size).min(PIPELINE) } else { 1 };
        let has_suspect = |it: &RequestChannel<A>| it.channel.asked().any(|job| job.is_suspect);
        let mut has_suspect = self.pool.iter().any(has_suspect);
        let (mut filling, mut passed_over) = (None, Vec::new());
        while let Some(job) = self.waiting.pop_front() {
            if !is_wanted(&job.asker) {
                continue;
            }
            let has_room = |place: &usize, room| self.pool[*place].channel.asked().len() < room;
            let joined = job.group.and_then(|group| Some(self.groups.get(&group)?.0));
            let place = match joined {
                _ if job.is_suspect && has_suspect => None,
                Some(place) => Some(place).filter(|place| has_room(place, PIPELINE)),
                None => {
                    filling = filling.filter(|place| has_room(place, share));
                    filling = filling.or_else(|| self.idle_channel(size, writer));
                    if filling.is_none() {
                        self.waiting.push_front(job);
                        break;
                    }
                    filling
                }
            };
            let Some(place) = place else {
                passed_over.push(job);
                continue;
            };
            has_suspect |= job.is_suspect;
            job.group.into_iter().for_each(|it| self.groups.entry(it).or_insert((place, 0)).1 += 1);
            self.pool[place].channel.request(&job.request.clone(), job, writer.out);
        }
        passed_over.into_iter().rev().for_each(|job| self.waiting.push_front(job));
    }

    fn idle_channel(&mut self, size: usize, writer: &mut Writer<'_>) -> Option<usize> {
        let channels = || self.pool.iter().map(|it| &it.channel);
        if let Some(idle) = channels().position(|it| it.is_usable() && it.asked().len() == 0) {
            return Some(idle);
        }
        if channels().filter(|it| !it.is_closed()).count() >= size {
            return None;
        }
        let closed = channels().position(|it| it.is_closed());
        let place = closed.unwrap_or_else(|| {
            self.pool.push(RequestChannel { channel: Channel::default(), expiry: None });
            self.pool.len() - 1
        });
        self.pool[place].channel.open(Holder::Topology(place), writer).then_some(place)
    }
}
