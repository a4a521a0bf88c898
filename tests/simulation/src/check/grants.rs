//! What Redis grants: one holder, rising tokens, and nothing for an owner who has gone.

use watchlock_core::Kind;
use watchlock_model::Message;

use super::{Grant, Run, field_of};
use crate::jobs::State;
use crate::plan::Theme;
use crate::redisson::hold_key;
use crate::world::World;
use crate::{Checked, MS, Time};

impl World<'_> {
    pub fn check_run(&mut self, run: &Run<'_>, messages: &[Message]) -> Checked {
        let has_owners = self.plan.theme == Theme::Owners;
        if run.verb.starts_with("acquire") || run.verb == "adopt" {
            run.keys[run.keys.len() - 1].clone_into(&mut self.ledger.token_keys[run.name]);
        }
        if self.redis.is_evicting {
            self.note_overtaken(run.name);
        }
        match run.verb {
            "acquire" => self.check_attempt(run)?,
            "adopt" => {
                if run.granted_token().is_some() {
                    self.end_ticket(run.name, run.arguments[4]);
                }
                self.check_attempt(run)?;
            }
            "detach" => {
                // It also ends any place that a late acquire has given its owner.
                self.ledger.waiters.retain(|waiter| waiter.owner != run.owner());
                if run.reply == "released" {
                    self.note_detached(run);
                }
            }
            "acquire-as-owner" => self.check_owners_attempt(run)?,
            "release" => self.check_release(run)?,
            "force" if run.reply == "released" => self.note_forced(run),
            "restore" => self.check_restore(run)?,
            "renew" => self.note_renewal(run),
            _ => {}
        }
        // A named owner claims what it is handed.
        for message in messages.iter().filter(|_| !has_owners) {
            self.check_hand_off(run, message)?;
        }
        self.check_ttl(run.name)
    }

    /// A message with a token is a grant, since its waiter may take it without asking.
    fn check_hand_off(&mut self, run: &Run<'_>, message: &Message) -> Checked {
        let words: Vec<_> = message.payload.split(' ').collect();
        let (Some((_, client)), [number, token, _]) = (message.channel.split_once("wake:"), &words[..])
        else {
            return Ok(());
        };
        self.tally.count("hand-offs");
        let id = format!("{client}:{number}");
        let owner = self.ledger.owner(&id);
        let (kind, first_seen) = (owner.kind, owner.first_seen.expect("a waiter has made an attempt"));
        let token = token.parse().expect("a token");
        let is_new = !self.ledger.grants.iter().any(|grant| grant.name == run.name && grant.token == token);
        require!(is_new, RisingTokens, "token {token} was granted twice");
        let grant = self.add_grant(run.name, &id, kind, "");
        self.ledger.grants[grant].token = token;
        self.check_token(grant, first_seen)?;
        self.check_room(grant)?;
        self.note_handed(&id);
        self.check_turn(run, &id)
    }

    /// A hold may rest on a message alone only where there was no replica to wait for.
    pub(super) fn check_trust(&mut self, grant: usize) -> Checked {
        if !self.ledger.grants[grant].is_claimed {
            self.tally.count("hand-offs taken on trust");
            let id = self.ledger.grants[grant].owner.clone();
            require!(self.ledger.owner(&id).needs_no_replica, Contract, "{id} did not wait for the replica");
        }
        Ok(())
    }

    fn check_attempt(&mut self, run: &Run<'_>) -> Checked {
        let (generation, grants) = (self.redis.generation, self.ledger.grants.len());
        let has_effect = run.granted_token().is_some() || run.place().is_some();
        let needs_no_replica = !self.plan.waits_for_replica || !self.plan.has_replica;
        let owner = self.ledger.owner(run.owner());
        owner.kind = run.kind();
        owner.needs_no_replica |= needs_no_replica;
        let first_seen = *owner.first_seen.get_or_insert((grants, generation));
        owner.client = run.flight.client;
        owner.is_duplicated |= run.flight.is_duplicate;
        owner.owes_release |= has_effect && !owner.is_duplicated;
        let is_late = owner.released_on == Some(generation) && !owner.is_duplicated;
        require!(!(is_late && has_effect), NothingLeftBehind, "{} got in after its release", run.owner());

        let Some(token) = run.granted_token() else {
            self.note_waiter(run);
            return self.check_replay(run);
        };
        self.check_count(run)?;
        let is_same = |grant: &Grant| grant.name == run.name && grant.token == token;
        if let Some(index) = self.ledger.grants.iter().position(is_same) {
            let grant = &mut self.ledger.grants[index];
            require!(grant.owner == run.owner(), RisingTokens, "token {token} was granted twice");
            grant.is_replicated &= run.awaits_replica;
            self.ledger.waiters.retain(|waiter| waiter.owner != run.owner());
            if std::mem::replace(&mut grant.is_claimed, true) || grant.ends_by.is_some() {
                return Ok(());
            }
            // A replica may bring back a hand-off.
            (grant.granted_at, grant.forgotten_at, grant.is_replicated) =
                (self.now, None, run.awaits_replica);
            return self.check_room(index);
        }
        self.tally.count("grants");
        let writer =
            run.arguments.get(4).filter(|_| run.family == "rw" && run.verb == "acquire").unwrap_or(&"");
        let grant = self.add_grant(run.name, run.owner(), run.kind(), writer);
        self.ledger.grants[grant].token = token;
        self.ledger.grants[grant].is_replicated = run.awaits_replica;
        self.ledger.grants[grant].is_claimed = true;
        self.ledger.grants[grant].is_adopted = run.verb == "adopt";
        self.check_token(grant, first_seen)?;
        self.check_room(grant)?;
        self.check_not_stored(run, grant)?;
        if writer.is_empty() && run.verb == "acquire" {
            self.check_turn(run, run.owner())?;
        }
        self.ledger.waiters.retain(|waiter| waiter.owner != run.owner());
        Ok(())
    }

    pub fn check_foreign_grant(&mut self, owner: &str, kind: Kind, until: Time) -> Checked<usize> {
        let grant = self.add_grant(0, owner, Some(kind), "");
        self.ledger.grants[grant].taken_until = until;
        self.check_room(grant).map(|()| grant)
    }

    pub(super) fn add_grant(&mut self, name: usize, owner: &str, kind: Option<Kind>, writer: &str) -> usize {
        self.ledger.grants.push(Grant {
            name,
            owner: owner.into(),
            token: 0,
            kind,
            writer: writer.into(),
            granted_at: self.now,
            forgotten_at: None,
            gap: None,
            generation: self.redis.generation,
            removed_on: None,
            is_replicated: false,
            is_claimed: false,
            ticket: None,
            is_adopted: false,
            taken_until: 0,
            ends_by: None,
        });
        self.ledger.grants.len() - 1
    }

    /// Holders who enter together may claim in any order, and a replica may bring back a hand-off. Otherwise a
    /// token is larger than all before it.
    fn check_token(&self, index: usize, (earlier_grants, generation): (usize, u64)) -> Checked {
        let grant = &self.ledger.grants[index];
        for (other_index, other) in self.ledger.grants[..index].iter().enumerate() {
            let is_before = other_index < earlier_grants
                || (generation == self.redis.generation && !may_share(grant, other));
            let is_lower = other.name == grant.name && is_before && grant.token <= other.token;
            require!(!is_lower, RisingTokens, "token {} follows {}", grant.token, other.token);
        }
        Ok(())
    }

    /// Requires that a grant fits beside all those that are in use.
    pub(super) fn check_room(&mut self, index: usize) -> Checked {
        let name = self.ledger.grants[index].name;
        let (mut permits_out, mut permits_before) = (0, 0);
        for other_index in 0..self.ledger.grants.len() {
            let other = &self.ledger.grants[other_index];
            if other.name != name || (other_index != index && !self.is_in_use(other_index)?) {
                continue;
            }
            let (grant, other) = (&self.ledger.grants[index], &self.ledger.grants[other_index]);
            if grant.forgotten_at.is_some() || other.forgotten_at.is_some() {
                if other_index != index && !may_share(grant, other) {
                    self.tally.count("overlaps within the stated limits");
                }
                continue;
            }
            if let Some(Kind::Semaphore { count, .. }) = other.kind {
                permits_out += count;
                permits_before += if other.token <= grant.token { count } else { 0 };
            }
            let fits = other_index == index || may_share(grant, other);
            require!(fits, OneHolder, "{} got in beside {}", grant.owner, other.owner);
        }
        require!(permits_out <= self.plan.permits, OneHolder, "{permits_out} permits are out");
        if let Grant { kind: Some(Kind::Semaphore { permits, .. }), is_adopted: false, .. } =
            self.ledger.grants[index]
        {
            require!(
                permits_before <= permits,
                OneHolder,
                "{permits_before} permits are out, of the caller's {permits}"
            );
        }
        Ok(())
    }

    /// A running process must have been signalled; a paused one need only say no when it is asked.
    fn is_in_use(&mut self, grant: usize) -> Checked<bool> {
        for job in 0..self.jobs.len() {
            let holder = &self.jobs[job];
            let client = &self.clients[holder.client];
            if holder.state != State::Holding
                || holder.is_told
                || client.is_dead
                || !holder.grants.contains(&grant)
            {
                continue;
            }
            if !client.is_frozen(self.now) || self.reports_held(job)? {
                return Ok(true);
            }
        }
        Ok(self.now < self.ledger.grants[grant].taken_until)
    }

    fn check_count(&mut self, run: &Run<'_>) -> Checked {
        if matches!(run.family, "lock" | "rw") {
            let count = self.read_number(&["HGET", run.keys[0], &field_of(run.owner(), run.kind())]);
            let nested =
                self.jobs.iter().filter(|job| job.client == run.flight.client && job.order.parent.is_some());
            let most = 1 + nested.count() as i64;
            require!((1..=most).contains(&count), Nesting, "{} has a count of {count}", run.owner());
        }
        Ok(())
    }

    /// From now on nobody else may get in until the ticket has been adopted, released or has expired.
    fn note_detached(&mut self, run: &Run<'_>) {
        self.ledger.waiters.retain(|waiter| waiter.owner != run.owner());
        let keep: Time = run.arguments[3].parse().expect("a time");
        let own =
            self.ledger.grants.iter_mut().rfind(|grant| grant.name == run.name && grant.owner == run.owner());
        if let Some(grant) = own.filter(|grant| grant.ticket.is_none()) {
            grant.ticket = Some(run.arguments[5].into());
            grant.taken_until = self.now + (keep - 1) * MS;
            grant.is_replicated = false;
        }
    }

    fn end_ticket(&mut self, name: usize, ticket: &str) {
        let is_its = |grant: &&mut Grant| grant.name == name && grant.ticket.as_deref() == Some(ticket);
        self.ledger.grants.iter_mut().filter(is_its).for_each(|grant| grant.taken_until = 0);
    }

    fn check_release(&mut self, run: &Run<'_>) -> Checked {
        self.end_ticket(run.name, run.owner());
        self.ledger.owner(run.owner()).released_on = Some(self.redis.generation);
        self.ledger.waiters.retain(|waiter| waiter.owner != run.owner());
        if run.family == "once" {
            return self.check_store(run, &run.arguments[5..]);
        }
        let remains = self.read_number(&["HEXISTS", run.keys[0], &field_of(run.owner(), run.kind())]) == 1;
        // As in Redisson, the field of a reader whose lease has ended may stay, and counts for nothing.
        let remains = remains
            && (run.kind() != Some(Kind::Read)
                || self.read_number(&["EXISTS", &hold_key(run.keys[0], run.owner(), 1)]) == 1);
        // A TTL cannot be 0, so a key may outlive its last lease by a millisecond.
        let remains = remains && (run.reply == "released" || self.read_number(&["PTTL", run.keys[0]]) != 0);
        require!(!remains, NothingLeftBehind, "{} holds after its release", run.owner());
        Ok(())
    }

    /// Only the first copy of a forced release excuses anything.
    fn note_forced(&mut self, run: &Run<'_>) {
        let call = (run.owner().to_owned(), self.redis.generation);
        if !self.ledger.forced.contains(&call) {
            self.ledger.forced.push(call);
            let token: Option<u64> = run.arguments[4].parse().ok();
            let is_affected =
                |grant: &Grant| grant.name == run.name && token.is_none_or(|token| token == grant.token);
            self.ledger.forget(self.now, is_affected);
            for grant in self.ledger.grants.iter_mut().filter(|grant| grant.name == run.name) {
                // To any that was missing just then, the name has been granted since.
                if grant.gap.is_some() {
                    grant.forgotten_at.get_or_insert(self.now);
                }
                grant.removed_on = Some(self.redis.generation)
                    .filter(|_| {
                        is_affected(grant) && self.ledger.lost_tokens_on != Some(self.redis.generation)
                    })
                    .or(grant.removed_on);
            }
        }
    }
}

pub(super) fn may_share(one: &Grant, other: &Grant) -> bool {
    match (one.kind, other.kind) {
        (Some(Kind::Read), Some(Kind::Read))
        | (Some(Kind::Semaphore { .. }), Some(Kind::Semaphore { .. })) => true,
        _ => one.writer == other.owner || other.writer == one.owner,
    }
}
