//! Waiting: arrival order, and no sleeping through a free lock.

use watchlock_core::Kind;

use super::{Run, field_of};
use crate::world::World;
use crate::{Checked, MS};

/// A waiter that could enter at this many probes in a row has slept through its turn.
pub const PATIENCE: u32 = 3;

/// The probes that the 100 ms pause for a waiting Redisson takes.
const LONG_PAUSE: u32 = 4;

pub struct Waiter {
    pub owner: String,
    name: usize,
    family: &'static str,
    kind: Option<Kind>,
    /// For a semaphore, the key of its holders' leases.
    leases: String,
    /// The millisecond, on the server's clock, at which its place runs out.
    deadline: u64,
    missed_turns: u32,
    is_handed: bool,
}

impl Run<'_> {
    /// For how many milliseconds this run gave its owner a place. A refusal by a tombstone names no blocker.
    pub(super) fn place(&self) -> Option<u64> {
        let is_queued =
            self.family != "once" && self.reply.starts_with("refused") && self.reply != "refused -1";
        self.detail(1).parse().ok().filter(|place| is_queued && *place > 0)
    }
}

impl World<'_> {
    /// A hand-off can still be claimed in the millisecond in which its place runs out.
    fn drop_lapsed_waiters(&mut self) {
        let now = self.server_time() / MS;
        self.ledger.waiters.retain(|waiter| now <= waiter.deadline);
    }

    pub(super) fn note_waiter(&mut self, run: &Run<'_>) {
        let Some(place) = run.place() else { return };
        self.drop_lapsed_waiters();
        let now = self.server_time() / MS;
        self.ledger.waiters.retain(|waiter| waiter.owner != run.owner() || now < waiter.deadline);
        let deadline = now + place;
        if let Some(waiter) = self.ledger.waiters.iter_mut().find(|waiter| waiter.owner == run.owner()) {
            (waiter.deadline, waiter.is_handed) = (deadline, false);
            return;
        }
        self.tally.count("waiters");
        let (owner, leases, name, family) = (run.owner().into(), run.keys[1].into(), run.name, run.family);
        self.ledger.waiters.push(Waiter {
            owner,
            name,
            family,
            kind: run.kind(),
            leases,
            deadline,
            missed_turns: 0,
            is_handed: false,
        });
    }

    pub(super) fn note_handed(&mut self, owner: &str) {
        for waiter in &mut self.ledger.waiters {
            waiter.is_handed |= waiter.owner == owner;
        }
    }

    /// A renewal shows that a hand-off has been taken.
    pub(super) fn note_renewal(&mut self, run: &Run<'_>) {
        self.ledger.waiters.retain(|waiter| !(waiter.is_handed && run.arguments.contains(&&*waiter.owner)));
    }

    /// Everyone who came before a new holder, and still has a place, must have been let in as well.
    pub(super) fn check_turn(&mut self, run: &Run<'_>, owner: &str) -> Checked {
        let now = self.server_time() / MS;
        let waiters = &self.ledger.waiters;
        let rank = waiters.iter().position(|waiter| waiter.owner == owner);
        let is_rival = |waiter: &&Waiter| {
            waiter.name == run.name && waiter.family == run.family && now < waiter.deadline
        };
        let ahead = waiters[..rank.unwrap_or(waiters.len())].iter().filter(is_rival);
        let ahead: Vec<_> = ahead.map(|waiter| field_of(&waiter.owner, waiter.kind)).collect();
        if self.ledger.is_order_unknown {
            return Ok(());
        }
        for field in ahead {
            let is_in = self.read_number(&["HEXISTS", run.keys[0], &field]) == 1;
            require!(is_in, ArrivalOrder, "{owner} overtook {field}");
        }
        Ok(())
    }

    pub(super) fn check_wakefulness(&mut self) -> Checked {
        self.drop_lapsed_waiters();
        let pause = if self.plan.has_redisson && self.plan.redisson_listens { LONG_PAUSE } else { 0 };
        for index in 0..self.ledger.waiters.len() {
            let (ahead, waiter) = (&self.ledger.waiters[..index], &self.ledger.waiters[index]);
            let is_first = !ahead.iter().any(|other| other.name == waiter.name);
            let could_enter = is_first && self.could_enter(index);
            let waiter = &mut self.ledger.waiters[index];
            waiter.missed_turns = if could_enter { waiter.missed_turns + 1 } else { 0 };
            require!(
                waiter.missed_turns < PATIENCE + pause,
                Progress,
                "{} is asleep, and could enter",
                waiter.owner
            );
        }
        Ok(())
    }

    fn could_enter(&mut self, index: usize) -> bool {
        let Waiter { name, kind, ref owner, ref leases, .. } = self.ledger.waiters[index];
        let (key, field, leases) = (&self.keys[name].clone(), field_of(owner, kind), leases.clone());
        if self.read_number(&["EXISTS", key]) == 0 || self.read_number(&["HEXISTS", key, &field]) == 1 {
            return true;
        }
        match (kind, self.read_text(&["HGET", key, "mode"]).as_deref()) {
            // There may be room for this waiter, but none for another that is in fact ahead of it.
            _ if self.ledger.is_order_unknown => false,
            (Some(Kind::Read), Some("read")) => true,
            (Some(Kind::Semaphore { permits, count }), Some("watchlock:semaphore")) => {
                let holders = self.read_list(&[
                    "ZRANGEBYSCORE",
                    &leases,
                    &(self.server_time() / MS).to_string(),
                    "+inf",
                ]);
                let used: i64 = holders.iter().map(|holder| self.read_number(&["HGET", key, holder])).sum();
                used + i64::from(count) <= permits.into()
            }
            _ => false,
        }
    }
}
