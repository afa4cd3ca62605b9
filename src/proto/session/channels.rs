//! The user's channels: whose turn it is, and who waits for a number.

use std::collections::VecDeque;
use std::mem;
use std::time::Instant;

use super::role::Role;
use crate::error::{Error, ErrorKind};
use crate::proto::channel::{ChannelId, Conditions, Holder, Numbers, Writer};
use crate::proto::consumer::Report;
use crate::proto::entity::Entity;
use crate::proto::event::Counters;
use crate::proto::publisher::Losses;
use crate::proto::slab::Slab;
use crate::proto::timer::Timer;
use crate::proto::wakeups::Wakeups;

struct Entry {
    role: Role,
    id: ChannelId,
    is_listed: bool,
    is_parked: bool,
    /// Whether its handles are gone.
    is_released: bool,
}

#[derive(Default)]
pub struct Channels {
    entries: Slab<Entry>,
    serial: u32,
    /// Those that may have something to do.
    listed: VecDeque<ChannelId>,
    /// Those that wait for a number.
    parked: VecDeque<ChannelId>,
    timer: Timer,
    reports: VecDeque<(ChannelId, Report)>,
    pub wakeups: Wakeups,
    /// Those of the plain channels that have gone.
    counters: Counters,
    losses: Losses,
}

impl Channels {
    pub fn add(&mut self, role: Role) -> ChannelId {
        self.serial = self.serial.wrapping_add(1);
        let id = ChannelId { index: self.entries.next_index() as u32, serial: self.serial };
        self.entries.insert(Entry {
            role,
            id,
            is_listed: false,
            is_parked: false,
            is_released: false,
        });
        self.touch(id);
        id
    }

    /// It finishes its work and goes.
    pub fn release(&mut self, id: ChannelId) {
        self.touch(id);
        self.entries[id.index as usize].is_released = true;
    }

    #[inline]
    pub fn get(&mut self, id: ChannelId) -> &mut Role {
        &mut self.entries[id.index as usize].role
    }

    /// Like [`get`](Self::get), for a change after which it may have something to do.
    #[inline]
    pub fn touch(&mut self, id: ChannelId) -> &mut Role {
        let entry = &mut self.entries[id.index as usize];
        if !mem::replace(&mut entry.is_listed, true) {
            self.listed.push_back(id);
        }
        &mut entry.role
    }

    /// The same for one that may have gone.
    pub fn touch_if_there(&mut self, id: ChannelId) -> Option<&mut Role> {
        self.entries.get_mut(id.index as usize).filter(|entry| entry.id == id)?;
        Some(self.touch(id))
    }

    pub fn touch_all(&mut self, mut change: impl FnMut(&mut Role)) {
        let ids: Vec<_> = self.entries.values().map(|entry| entry.id).collect();
        ids.into_iter().for_each(|id| change(self.touch(id)));
    }

    pub fn roles(&self) -> impl Iterator<Item = &Role> {
        self.entries.values().map(|entry| &entry.role)
    }

    pub fn detach_old_deliveries(&mut self) {
        for entry in self.entries.values_mut() {
            match &mut entry.role {
                Role::Consume(consumer) => consumer.inbox.detach_old(),
                Role::Plain(plain) => plain.inboxes().for_each(|inbox| inbox.detach_old()),
                Role::Get(_) => {}
            }
        }
    }

    pub fn counters(&self) -> Counters {
        let plain =
            |role: &Role| if let Role::Plain(it) = role { Some(it.slots.counters()) } else { None };
        self.roles().filter_map(plain).fold(self.counters, |sum, counters| sum + counters)
    }

    #[cfg(feature = "metrics")]
    pub fn take_confirm_times(&mut self, now: Instant, times: &mut Vec<std::time::Duration>) {
        for entry in self.entries.values_mut() {
            if let Role::Plain(plain) = &mut entry.role {
                plain.slots.take_confirm_times(now, times);
            }
        }
    }

    pub fn losses(&self) -> Losses {
        self.losses.clone()
    }

    pub fn next_report(&mut self) -> Option<(ChannelId, Report)> {
        self.reports.pop_front()
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.timer.next()
    }

    /// Gives each listed channel a turn, except that those whose queue `is_held` write nothing.
    /// Returns whether any has more to write than fitted.
    pub fn advance(
        &mut self,
        conditions: &Conditions,
        mut writer: Option<&mut Writer<'_>>,
        mut is_held: impl FnMut(&Entity) -> bool,
    ) -> bool {
        if self.timer.fires(conditions.now) {
            self.touch_all(|_| ());
        }
        if let Some(writer) = &mut writer {
            self.pass_on_numbers(writer, conditions);
        }
        let mut has_more = false;
        for _ in 0..self.listed.len() {
            let Some(id) = self.listed.pop_front() else { break };
            let role = self.get(id);
            role.advance(conditions);
            let waits = role.wants_a_channel() && role.queue().is_some_and(&mut is_held);
            let is_done = match writer.as_deref_mut() {
                Some(writer) if !waits => {
                    let is_cut_short = self.stage(id, writer, conditions);
                    has_more |= is_cut_short;
                    !is_cut_short
                }
                // A new connection touches them all.
                _ => conditions.outage.is_some(),
            };
            self.end_turn(id, is_done, conditions);
        }
        has_more
    }

    fn stage(&mut self, id: ChannelId, writer: &mut Writer<'_>, conditions: &Conditions) -> bool {
        let Entry { role, is_parked, is_released, .. } = &mut self.entries[id.index as usize];
        if role.lifecycle().is_closed()
            && role.wants_a_channel()
            && !*is_parked
            && !role.lifecycle().open(Holder::User(id), writer)
        {
            *is_parked = true;
            self.parked.push_back(id);
            self.pass_on_numbers(writer, conditions);
            return false;
        }
        let is_cut_short =
            role.lifecycle().is_usable() && role.stage(writer, *is_released, conditions);
        // Staging may have ended the channel, and with it the waits.
        role.advance(conditions);
        is_cut_short
    }

    /// Gives the free numbers to those that have waited longest, and fails those for which there
    /// will be none.
    fn pass_on_numbers(&mut self, writer: &mut Writer<'_>, conditions: &Conditions) {
        while let Some(&id) = self.parked.front() {
            if let Some(entry) = self.entries.get_mut(id.index as usize).filter(|it| it.id == id) {
                let role = &mut entry.role;
                let wants = role.lifecycle().is_closed() && role.wants_a_channel();
                if wants && !role.lifecycle().open(Holder::User(id), writer) {
                    if self.expects_a_number(writer.numbers) {
                        return;
                    }
                    let channels = writer.numbers.allowance();
                    let text = format!(
                        "all {channels} channels that the connection has for you are in use"
                    );
                    self.get(id).fail(&Error::new(ErrorKind::Limit, text), conditions);
                }
                self.entries[id.index as usize].is_parked = false;
                self.touch(id);
            }
            self.parked.pop_front();
        }
    }

    /// Within the allowance, a pool will give one up.
    fn expects_a_number(&mut self, numbers: &Numbers) -> bool {
        !numbers.is_allowance_spent()
            || self.entries.values_mut().any(|Entry { role, is_released, .. }| {
                let may_close = *is_released || matches!(role, Role::Get(it) if it.may_close());
                role.lifecycle().is_closing() || role.lifecycle().is_usable() && may_close
            })
    }

    /// Collects what the channel has to tell. One that is not done stays listed.
    fn end_turn(&mut self, id: ChannelId, is_done: bool, conditions: &Conditions) {
        let Entry { role, is_listed, is_released, .. } = &mut self.entries[id.index as usize];
        role.deadline(conditions.now).into_iter().for_each(|deadline| self.timer.wake_at(deadline));
        match role {
            Role::Consume(consumer) => {
                self.wakeups.add(consumer.take_waker());
                while let Some(report) = consumer.next_report() {
                    match report {
                        Report::LostAcks(acks, cause) => {
                            self.losses.add(Losses::of_acks(acks, cause))
                        }
                        report => self.reports.push_back((id, report)),
                    }
                }
            }
            Role::Plain(plain) => {
                self.wakeups.append(&mut plain.slots.wakeups);
                self.losses.add(mem::take(&mut plain.slots.losses));
            }
            Role::Get(_) => {}
        }
        if *is_released && role.lifecycle().is_closed() && !role.wants_a_channel() {
            if let Role::Plain(plain) = role {
                self.counters = self.counters + plain.slots.counters();
            }
            self.entries.remove(id.index as usize);
        } else if is_done {
            *is_listed = false;
        } else {
            self.listed.push_back(id);
        }
    }
}
