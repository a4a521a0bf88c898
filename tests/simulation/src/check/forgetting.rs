//! What Redis forgets has to be put back, and what is removed on purpose must not be.
//!
//! A grant counts as forgotten, and so may overlap others, only within the stated limits: its client was held up or
//! had gone, it had been passed to a ticket, Redisson or another primitive uses the name,
//! or the server has a later token for that.

use super::grants::may_share;
use super::{Grant, Run};
use crate::faults::Fault;
use crate::plan::Theme;
use crate::world::World;
use crate::{Checked, Time};

/// A time for which a server may have lacked a grant, or how that ended.
#[derive(Clone, Copy)]
pub struct Gap {
    pub since: Time,
    /// By then its client has put it back, if nothing hinders that.
    until: Time,
    /// Only its result may be missing.
    has_grant: bool,
}

impl World<'_> {
    /// The new primary starts afresh, with no replica.
    pub fn note_new_server(&mut self, was_replica: bool) {
        self.ledger.is_order_unknown = true;
        let until = self.redis.down_until + self.plan.pause();
        for index in 0..self.ledger.grants.len() {
            let grant = &mut self.ledger.grants[index];
            let has_grant = std::mem::take(&mut grant.is_replicated) && was_replica;
            self.open_gap(index, Gap { since: self.now, until, has_grant });
        }
    }

    pub fn note_eviction(&mut self, name: usize) {
        self.ledger.is_order_unknown = true;
        for index in 0..self.ledger.grants.len() {
            if self.ledger.grants[index].name == name {
                self.open_gap(index, Gap { since: self.now, until: Time::MAX, has_grant: false });
            }
        }
    }

    /// With it goes all knowledge of who has had the name.
    pub fn note_lost_tokens(&mut self) {
        self.ledger.lost_tokens_on = Some(self.redis.generation);
        self.ledger
            .grants
            .iter_mut()
            .filter(|_| self.redis.is_evicting)
            .for_each(|grant| grant.removed_on = None);
    }

    fn is_overtaken(&mut self, index: usize) -> bool {
        let Grant { name, token, .. } = self.ledger.grants[index];
        self.read_number(&["GET", &self.ledger.token_keys[name].clone()]) as u64 > token
    }

    /// Nothing holds grants back after an eviction.
    pub(super) fn note_overtaken(&mut self, name: usize) {
        for index in 0..self.ledger.grants.len() {
            let grant = &self.ledger.grants[index];
            if grant.name == name
                && grant.gap.is_some_and(|gap| gap.until == Time::MAX)
                && self.is_overtaken(index)
            {
                self.give_up(index);
            }
        }
    }

    /// Of one name, or with `None` of every key.
    pub fn note_deletion(&mut self, name: Option<usize>) {
        let (now, generation) = (self.now, self.redis.generation);
        let is_affected = |grant: &Grant| name.is_none_or(|name| grant.name == name);
        // A client cannot tell a deletion from an eviction, or from a loss that it has yet to look for.
        let is_known = |grant: &Grant| {
            grant.gap.is_none_or(|gap| gap.until < now && grant.forgotten_at.is_none())
                && !self.plan.faults.contains(&Fault::Evict)
                && !self.plan.has_replica
        };
        for grant in self.ledger.grants.iter_mut().filter(|grant| is_affected(grant) && is_known(grant)) {
            grant.removed_on = Some(generation);
        }
        self.ledger.forget(now, is_affected);
        if name.is_none() {
            self.note_lost_tokens();
            self.ledger.forced.clear();
            self.ledger.owners.iter_mut().for_each(|owner| owner.released_on = None);
        }
    }

    fn open_gap(&mut self, index: usize, mut gap: Gap) {
        let grant = &mut self.ledger.grants[index];
        if let Some(earlier) = grant.gap.filter(|earlier| self.now < earlier.until) {
            (gap.until, gap.has_grant) = (gap.until.max(earlier.until), gap.has_grant && earlier.has_grant);
        }
        grant.gap = Some(gap);
        let is_overtaken = self.is_overtaken(index);
        let is_hindered = |client: usize| {
            self.clients[client].hindered_until >= self.now
                && self.restores(client, &self.ledger.grants[index])
        };
        let grant = &self.ledger.grants[index];
        // A hold is not put back over one of another primitive.
        if is_overtaken
            || self.plan.theme == Theme::Mixed
            || grant.ticket.is_some()
            || (self.plan.has_redisson && grant.name == 0)
            || (0..self.clients.len()).any(is_hindered)
        {
            self.give_up(index);
        }
    }

    /// Any process may be the one that has a named owner's hold.
    fn restores(&self, client: usize, grant: &Grant) -> bool {
        self.plan.theme == Theme::Owners || grant.owner.starts_with(&format!("c{client}-"))
    }

    /// Notes that a client, or one of its packets, is held up.
    pub fn hinder(&mut self, client: usize, until: Time) {
        self.clients[client].hindered_until = self.clients[client].hindered_until.max(until);
        for index in 0..self.ledger.grants.len() {
            let grant = &self.ledger.grants[index];
            if grant.gap.is_some_and(|gap| self.now < gap.until) && self.restores(client, grant) {
                self.give_up(index);
            }
        }
    }

    fn give_up(&mut self, index: usize) {
        let grant = &mut self.ledger.grants[index];
        if let Some(gap) = grant.gap.filter(|gap| !gap.has_grant) {
            grant.forgotten_at.get_or_insert(gap.since);
        }
        self.ledger.stored.take_if(|(stored_by, _)| *stored_by == index);
    }

    pub(super) fn check_restore(&mut self, run: &Run<'_>) -> Checked {
        let (has_ended, generation) = (run.arguments[3] == "0", self.redis.generation);
        let is_its = |grant: &Grant| grant.name == run.name && run.arguments[7].parse() == Ok(grant.token);
        let index = self.ledger.grants.iter().position(is_its);
        require!(index.is_some(), OneHolder, "{} restores what was never granted", run.owner());
        let grant = &self.ledger.grants[index.unwrap_or_default()];
        // A result that was forgotten on purpose may come back on a later server, and gives way to the next.
        let may_store = grant.is_once() && grant.forgotten_at.is_none();
        let is_written =
            run.reply == "held restored" || (run.reply == "released restored" && grant.is_once());
        if is_written {
            self.tally.count(if has_ended { "restored: results" } else { "restored: holds" });
            require!(grant.removed_on != Some(generation), LossIsTold, "{} undid a removal", run.owner());
            let is_later = |other: &&Grant| {
                other.name == run.name && other.token > grant.token && other.generation == generation
            };
            let rival = self.ledger.grants.iter().filter(is_later).find(|other| !may_share(grant, other));
            let is_known = self.ledger.lost_tokens_on != Some(generation);
            require!(
                rival.is_none() || !is_known,
                OneHolder,
                "{} came back after a later grant",
                run.owner()
            );
        }
        if is_written && !has_ended {
            // The higher token wins, which removes once more a grant that had come back with a lower one.
            let (name, token) = (run.name, self.ledger.grants[index.unwrap_or_default()].token);
            let is_beaten = |other: &&mut Grant| {
                other.name == name && other.token < token && other.forgotten_at.is_some()
            };
            for gap in self.ledger.grants.iter_mut().filter(is_beaten).filter_map(|other| other.gap.as_mut())
            {
                gap.since = self.now;
            }
        }
        let owner = self.ledger.owner(run.owner());
        if has_ended {
            return if may_store { self.check_store(run, &run.arguments[16..]) } else { Ok(()) };
        }
        let is_late =
            owner.released_on == Some(generation) && !run.flight.is_duplicate && run.family != "once";
        require!(!(is_late && is_written), NothingLeftBehind, "{} came back after its release", run.owner());
        Ok(())
    }
}
