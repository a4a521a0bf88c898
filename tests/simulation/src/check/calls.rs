//! What callers see: their holds, their losses and their errors.

use std::time::Duration;

use watchlock_core::{Error, Held, Kind, LossReason, Outcome};

use super::field_of;
use crate::jobs::{Job, State, Want};
use crate::plan::{NAMES, Theme};
use crate::world::World;
use crate::{Checked, MS, Time};

/// The least and the most true time that a clock within the margin takes to count this.
pub(super) fn true_time(time: Duration) -> (Time, Time) {
    let micros = time.as_micros() as Time;
    (micros * 100 / 102, micros * 100 / 98 + 2)
}

impl World<'_> {
    pub fn check_new_hold(&mut self, job: usize, held: &Held) -> Checked {
        self.tally.count("holds");
        let Job { client, ref order, .. } = self.jobs[job];
        let index_of = |name: &str| NAMES.iter().position(|other| *other == name);
        let names: Vec<_> = self.spec(client, order).names().filter_map(index_of).collect();
        let has_all = names.len() == held.tokens.len() && order.names.iter().all(|name| names.contains(name));
        require!(has_all, OneHolder, "job {job} has not all of its names");
        for (name, token) in names.into_iter().zip(&held.tokens) {
            let grant =
                self.ledger.grants.iter().position(|grant| grant.name == name && grant.token == *token);
            require!(grant.is_some(), OneHolder, "job {job} has token {token}, which Redis never granted");
            self.jobs[job].grants.extend(grant);
        }
        require!(self.check_hold(job)?, LossIsTold, "job {job} was given an expired hold");
        for grant in self.jobs[job].grants.clone() {
            self.check_trust(grant)?;
            if self.plan.theme != Theme::Owners {
                self.check_nesting(job, grant)?;
            }
            self.check_room(grant)?;
            let (grant, options) = (&mut self.ledger.grants[grant], &self.jobs[job].order.options);
            if grant.ends_by.is_none() {
                let limit = options.lease.or(options.max_hold);
                grant.ends_by = Some(limit.map_or(Time::MAX, |limit| self.now + true_time(limit).1));
                grant.taken_until = grant.granted_at + true_time(options.min_hold.unwrap_or_default()).0;
            }
        }
        self.check_one_taker(job)?;
        self.check_admission(job)?;
        self.check_may_run(job, held.attempt)
    }

    /// A ticket comes back only with a failover that loses its adoption.
    fn check_one_taker(&mut self, job: usize) -> Checked {
        let Some(ticket) = &self.jobs[job].order.ticket else { return Ok(()) };
        self.tally.count("tickets adopted");
        let has_won = |other: &usize| {
            let taker = &self.jobs[*other];
            taker.order.ticket.as_ref() == Some(ticket)
                && !taker.grants.is_empty()
                && !self.has_gap(*other)
                && !self.is_forgotten(*other)
        };
        let winners: Vec<_> = (0..self.jobs.len()).filter(has_won).collect();
        require!(winners.len() <= 1, OneHolder, "jobs {winners:?} have adopted one ticket");
        Ok(())
    }

    pub fn note_extension(&mut self, job: usize, duration: Duration) {
        for grant in &self.jobs[job].grants {
            let grant = &mut self.ledger.grants[*grant];
            grant.ends_by = grant.ends_by.max(Some(self.now + true_time(duration).1));
        }
    }

    /// Holds share a grant only by descent from one job, and those that are not readers take turns.
    fn check_nesting(&mut self, job: usize, grant: usize) -> Checked {
        let (order, ancestors) = (&self.jobs[job].order, self.ancestors(job).collect::<Vec<_>>());
        let sharers = self
            .jobs
            .iter()
            .enumerate()
            .filter(|(other, sharer)| *other != job && sharer.grants.contains(&grant));
        for (other, sharer) in sharers {
            let lets_in = |ancestor: &usize| {
                self.jobs[*ancestor].grants.contains(&grant) && self.may_reenter(job, *ancestor)
            };
            let is_nested = ancestors.iter().any(lets_in);
            require!(is_nested, Nesting, "jobs {job} and {other} share a token");
            let takes_turns = !order.is_alias
                && !sharer.order.is_alias
                && order.want != Want::Hold(Kind::Read)
                && sharer.task != self.jobs[job].task;
            let is_inside = sharer.state == State::Holding && !sharer.is_told && !ancestors.contains(&other);
            require!(!(takes_turns && is_inside), Nesting, "jobs {job} and {other} have re-entered together");
            self.tally.count("pairs of nested holds");
        }
        Ok(())
    }

    /// Having inherited a scope is not enough: the caller has to ask, be the same task, or have `reentrant` set.
    fn may_reenter(&self, job: usize, ancestor: usize) -> bool {
        let (caller, holder) = (&self.jobs[job], &self.jobs[ancestor]);
        let has_asked =
            caller.order.parent == Some(ancestor) && (caller.order.is_alias || caller.order.is_within);
        let settings = [caller, holder].map(|job| job.order.options.reentrant);
        has_asked
            || (!settings.contains(&Some(false))
                && (settings.contains(&Some(true)) || caller.task == holder.task))
    }

    /// A client that is closing gives new holds only to work that is under one.
    fn check_admission(&mut self, job: usize) -> Checked {
        if self.clients[self.jobs[job].client].is_closing {
            self.tally.count("holds taken during the grace");
            require!(self.is_under_a_hold(job), Contract, "job {job} began on a client that was closing");
        }
        Ok(())
    }

    fn is_under_a_hold(&self, job: usize) -> bool {
        let shares_task = |other: &usize| *other != job && self.jobs[*other].task == self.jobs[job].task;
        let mut around = self.ancestors(job).chain((0..self.jobs.len()).filter(shares_task));
        let is_live = |job: &Job| job.state == State::Holding && job.ending.is_none() && !job.is_told;
        around.any(|other| is_live(&self.jobs[other]))
    }

    /// How long a caller with no `wait` may wait for a scope around it.
    fn deadlock_limit(&self, job: usize) -> Option<Duration> {
        let Job { client, ref order, .. } = self.jobs[job];
        let limit = Duration::from_micros(self.clients[client].timeout).min(Duration::from_secs(10));
        order.parent.filter(|_| order.options.wait.is_none()).map(|_| limit)
    }

    /// A caller that can only get in once its parent has left does not wait for that without a limit.
    pub(super) fn check_deadlock_ends(&self, job: usize) -> Checked {
        let Job { ref order, state, started, has_been_answered, client, .. } = self.jobs[job];
        let Some((parent, limit)) = order.parent.zip(self.deadlock_limit(job)) else { return Ok(()) };
        let is_exclusive = matches!(order.want, Want::Hold(Kind::Lock) | Want::Once { .. });
        let is_barred = is_exclusive
            && order.names == self.jobs[parent].order.names
            && self.jobs[parent].state == State::Holding
            && !self.jobs[parent].is_told
            && !self.ancestors(job).any(|ancestor| self.may_reenter(job, ancestor));
        let is_late = self.now > started + true_time(limit).1 + 25 * MS && !self.clients[client].is_dead;
        let is_waiting = state == State::Acquiring && !has_been_answered;
        require!(!(is_barred && is_waiting && is_late), Contract, "job {job} still waits for its own scope");
        Ok(())
    }

    pub(super) fn reports_held(&mut self, job: usize) -> Checked<bool> {
        let Job { client, id, .. } = self.jobs[job];
        Ok(self.with_engine(client, |engine| engine.check(id))?.is_ok())
    }

    /// Asks as the job's own code would, and gives the answer.
    pub fn check_hold(&mut self, job: usize) -> Checked<bool> {
        let is_held = self.reports_held(job)?;
        require!(is_held != self.jobs[job].is_told, LossIsTold, "job {job}'s signal and `held` disagree");
        if is_held {
            self.check_backing(job)?;
        }
        Ok(is_held)
    }

    /// A hold that counts as held has every name in Redis, unless Redis forgot one within the last renewal period.
    pub(super) fn check_backing(&mut self, job: usize) -> Checked {
        for index in 0..self.jobs[job].grants.len() {
            let grant = &self.ledger.grants[self.jobs[job].grants[index]];
            let is_over = grant.ends_by.is_some_and(|end| end < self.now);
            require!(!is_over, Contract, "job {job} holds past its lease or max_hold");

            let (key, field) = (self.keys[grant.name].clone(), field_of(&grant.owner, grant.kind));
            let client = &self.clients[self.jobs[job].client];
            let is_excused = grant.forgotten_at.max(grant.gap.map(|gap| gap.since)).is_some_and(|at| {
                let is_hindered = at <= client.troubled_until || client.last_dropped.is_some();
                is_hindered || self.now < at + client.timeout * 35 / 100 + 20 * MS
            });
            let is_backed = if grant.is_once() {
                self.read_text(&["HGET", &key, "owner"]) == Some(field)
            } else {
                self.read_number(&["HEXISTS", &key, &field]) == 1
            };
            require!(
                is_backed || is_excused,
                LossIsTold,
                "job {job} counts as held, but Redis has not got it"
            );
        }
        Ok(())
    }

    pub fn check_loss(&mut self, job: usize, error: &Error) -> Checked {
        let was_told = std::mem::replace(&mut self.jobs[job].is_told, true);
        require!(!was_told, LossIsTold, "job {job} was told twice");
        let (label, has_cause) = match error.loss_reason() {
            Some(LossReason::Lease | LossReason::MaxHold) => ("holds lost: time was up", self.has_limit(job)),
            Some(LossReason::Closed) if self.plan.theme == Theme::Election => {
                ("leaders asked to stop", self.clients[self.jobs[job].client].is_closing)
            }
            Some(LossReason::Closed) if self.plan.theme == Theme::Owners => {
                ("owners: holds left by a close", self.clients[self.jobs[job].client].is_closing)
            }
            Some(LossReason::Closed) => {
                ("holds lost: closed", self.ledger.is_past_grace(self.jobs[job].client, self.now))
            }
            Some(LossReason::Removed) => ("holds lost: removed", self.is_forgotten(job)),
            _ => ("holds lost: not renewed", self.now <= self.clients[self.jobs[job].client].troubled_until),
        };
        self.tally.count(label);
        require!(has_cause, LiveHolderKeepsIt, "job {job}: {error}");
        Ok(())
    }

    fn has_limit(&self, job: usize) -> bool {
        self.jobs[job].grants.iter().any(|grant| self.ledger.grants[*grant].ends_by != Some(Time::MAX))
    }

    fn has_gap(&self, job: usize) -> bool {
        self.jobs[job].grants.iter().any(|grant| self.ledger.grants[*grant].gap.is_some())
    }

    fn is_forgotten(&self, job: usize) -> bool {
        self.jobs[job].grants.iter().any(|grant| self.ledger.grants[*grant].forgotten_at.is_some())
    }

    /// The first answer to an acquire comes within its `wait`, and `Busy` no sooner.
    pub fn check_answer(&mut self, job: usize, result: &Result<Outcome, Error>) -> Checked {
        let is_first = !std::mem::replace(&mut self.jobs[job].has_been_answered, true);
        let Job { client, started, ref order, .. } = self.jobs[job];
        let (waited, bounds) = (self.now - started, order.options.wait.map(true_time));
        if matches!(result, Err(Error::Busy(_))) {
            let bounds = bounds.or(self.deadlock_limit(job).map(true_time));
            let is_due = bounds.is_some_and(|(least, _)| waited + 2 >= least);
            require!(is_due, Contract, "job {job} was busy after only {waited} us");
        }
        if matches!(result, Err(Error::Closed(_))) && !self.ledger.is_past_grace(client, self.now) {
            require!(!self.is_under_a_hold(job), Contract, "job {job} was refused during the grace");
        }
        let is_plain = is_first && order.parent.is_none() && order.names.len() == 1;
        let is_timed = order.options.wait.is_some_and(|wait| !wait.is_zero())
            && self.clients[client].paused_until == 0
            && self.clients[client].generation == 0;
        // A first request that meets with silence is sent once more.
        let second_copy =
            if matches!(result, Err(Error::Busy(_))) && self.plan.is_gentle() { 0 } else { 205 * MS };
        let is_late = bounds.is_some_and(|(_, most)| waited > most.max(205 * MS) + second_copy);
        require!(!(is_plain && is_timed && is_late), Contract, "job {job} was answered after {waited} us");
        Ok(())
    }

    pub fn check_no_hold(&mut self, job: usize, result: &Result<Outcome, Error>) -> Checked {
        let Job { client, ref order, started, .. } = self.jobs[job];
        let client = &self.clients[client];
        let is_hindered =
            started <= client.troubled_until || client.last_dropped.is_some() || client.blocked_until > 0;
        let (label, has_cause) = match result {
            Ok(Outcome::Replayed(json)) => ("once: replayed", self.is_result_for(job, json)),
            Err(Error::Busy(_)) => ("errors: busy", true),
            Err(Error::Unavailable(_)) => (
                "errors: unavailable",
                (is_hindered && self.plan.theme != Theme::Election)
                    || (self.plan.theme == Theme::Once && self.redis.is_evicting),
            ),
            Err(Error::Closed(_)) => ("errors: closed", client.is_closing),
            Err(Error::LockLost(..)) => {
                ("errors: scope or ticket lost", order.parent.is_some() || order.ticket.is_some())
            }
            Err(Error::Mismatch(_)) => ("once: mismatch", self.has_other_fingerprint(job)),
            Err(Error::OutcomeUnknown(_)) => ("once: outcome unknown", self.may_be_unknown(job)),
            Err(Error::InvalidArgument(_)) => {
                ("errors: invalid", self.plan.theme == Theme::Mixed || self.has_unstorable())
            }
            _ => ("", false),
        };
        self.tally.count(label);
        require!(has_cause, Contract, "job {job} ended with {result:?} for no reason");
        Ok(())
    }

    pub fn check_released(&mut self, job: usize, result: &Result<Outcome, Error>) -> Checked {
        let Job { client, was_held_to_the_end, is_detached, ref order, .. } = self.jobs[job];
        let (client, is_once) = (&self.clients[client], matches!(order.want, Want::Once { .. }));
        // A release that is slow, or sent in the lease's last moments, can find the key gone.
        let is_late = client.troubled_until > 0 || client.last_dropped.is_some() || self.has_limit(job);
        let is_right = match result {
            Ok(_) => {
                was_held_to_the_end || is_once || (self.plan.theme == Theme::Election && client.is_closing)
            }
            Err(Error::Unavailable(_)) => (is_detached || (is_once && client.is_closing)) && is_late,
            Err(Error::Closed(_)) => is_detached && client.is_closing,
            // A hold that is missing is not put back in order to be detached.
            Err(Error::LockLost(..)) => {
                !was_held_to_the_end
                    || is_late
                    || self.is_forgotten(job)
                    || (is_detached && self.has_gap(job))
            }
            Err(error) => matches!(error, Error::InvalidArgument(_)) && is_once,
        };
        require!(is_right, Contract, "job {job}'s release gave {result:?}");
        Ok(())
    }
}
