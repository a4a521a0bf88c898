//! The promises, checked from what callers are told and what the current primaries hold.

use watchlock_core::{Error, Kind, LossReason, Outcome, Request, slot_of};
use watchlock_model::{Reply, SlotState, Value};

use super::faults::Fault;
use super::jobs::{Job, PERMITS, Primitive, State};
use super::plan::Layout;
use super::{Event, SECOND, World};
use crate::{Checked, Time};

/// How long maintenance may hold up a grant or a release.
const PROMPTLY: Time = 3 * SECOND;
/// For how long a client holds back its grants once it has found a new primary.
const PAUSE: Time = 2 * SECOND;

/// Like `require!`, unless Redis has forgotten something of the name that could not be put back.
macro_rules! require_of {
    ($world:expr, $name:expr, $condition:expr, $($rest:tt)+) => {
        require!($condition || $world.is_excused($name), $($rest)+)
    };
}

/// The share of a name that a hold takes, out of `PERMITS`.
fn share(kind: Kind, beside: Kind) -> u32 {
    match (kind, beside) {
        (Kind::Read, Kind::Read) => 0,
        (Kind::Semaphore { count, .. }, _) => count,
        _ => PERMITS,
    }
}

impl World<'_> {
    pub(super) fn jobs_on(&self, name: usize) -> impl Iterator<Item = (usize, &Job)> {
        self.jobs.iter().enumerate().filter(move |(_, job)| job.name == name)
    }

    pub(super) fn is_held(&mut self, job: usize) -> Checked<bool> {
        let Job { client, id, state, .. } = self.jobs[job];
        Ok(state == State::Holding && self.act(client, None, |engine| engine.check(id).is_ok())?)
    }

    pub(super) fn is_stored(&mut self, name: usize) -> bool {
        let key = &self.names[name].key;
        self.owners_of(key).into_iter().any(|owner| {
            let (clock, server) = (self.nodes[owner].clock(self.now), &mut self.nodes[owner].data.server);
            server.set_slot(slot_of(key), SlotState::Served);
            server.call(clock, &["EXISTS", key]) == Ok(Value::Integer(1))
        })
    }

    pub(super) fn check_new_hold(&mut self, job: usize) -> Checked {
        self.tally.count("router: holds");
        let Job { name, kind, token, started_at, .. } = self.jobs[job];
        let earlier = self.jobs_on(name).filter(|(other, each)| *other != job && each.token.is_some());
        let mut taken = 0;
        for other in earlier.map(|(other, _)| other).collect::<Vec<_>>() {
            let Job { kind: other_kind, token: other_token, released_at, raises, .. } = self.jobs[other];
            let is_once = self.names[name].primitive == Primitive::Once;
            let has_raised = raises && released_at <= self.now;
            require_of!(self, name, !is_once || has_raised, RunsOnce, "job {job} ran as well as job {other}");
            if self.is_held(other)? {
                taken += share(other_kind, kind);
                let fits = taken == 0 || taken + share(kind, other_kind) <= PERMITS;
                require_of!(self, name, fits, OneHolder, "job {job} holds beside job {other}");
            }
            let is_later =
                released_at < started_at || share(kind, other_kind) + share(other_kind, kind) > PERMITS;
            let is_in_order = !is_later || token > other_token;
            require_of!(
                self,
                name,
                is_in_order,
                RisingTokens,
                "job {job} has {token:?} after {other_token:?}"
            );
        }
        self.check_hold_is_stored(job)
    }

    /// A hold that the current primary knows nothing of needs only a rival to make two.
    pub(super) fn check_hold_is_stored(&mut self, job: usize) -> Checked {
        let name = self.jobs[job].name;
        let is_covered = self.is_stored(name) || !self.is_held(job)? || self.is_being_restored(name);
        require_of!(self, name, is_covered, OneHolder, "job {job} holds what the primary would grant again");
        Ok(())
    }

    /// Takes a hold that is about to be released.
    pub(super) fn check_deletion_stays(&mut self, job: usize) -> Checked {
        let Job { name, held_from, .. } = self.jobs[job];
        let deleted_at = self.names[name].removed_at.filter(|_| self.plan.has(Fault::Deletion));
        if deleted_at.is_some_and(|at| held_from < at && at + PROMPTLY < self.now) {
            self.tally.count("router: deletions that stayed");
            require!(!self.is_held(job)?, LossIsTold, "job {job} still holds what was deleted");
        }
        Ok(())
    }

    pub(super) fn check_all_holds_are_stored(&mut self) -> Checked {
        (0..self.jobs.len()).try_for_each(|job| self.check_hold_is_stored(job))
    }

    /// A client that has been shown no replica does not ask where its address leads, and so may believe a former primary.
    fn is_unaware(&self, job: usize) -> bool {
        self.plan.layout == Layout::Address && !self.clients[self.jobs[job].client].has_seen_replica
    }

    pub(super) fn check_loss(&mut self, job: usize, error: &Error) -> Checked {
        self.tally.count("router: holds lost");
        let may_be_lost = !self.plan.is_routine
            && !self.plan.is_only_forgetful
            && !self.plan.is_late_failover
            && (self.is_unaware(job) || error.loss_reason() == Some(LossReason::Expired));
        require_of!(self, self.jobs[job].name, may_be_lost, LiveHolderKeepsIt, "job {job}: {error}");
        Ok(())
    }

    /// Takes the end of a release, or of an acquire that got no hold.
    pub(super) fn check_end(&mut self, job: usize, state: State, result: &Result<Outcome, Error>) -> Checked {
        let Job { name, wait, must_succeed, .. } = self.jobs[job];
        let (is_rough, has_limit) = (!self.plan.is_routine, wait.is_some() && state == State::Acquiring);
        let is_lossy = is_rough && !self.plan.is_only_forgetful;
        match result {
            Ok(Outcome::Done) if state == State::Releasing => {}
            Ok(Outcome::Replayed(json)) => {
                self.tally.count("router: results replayed");
                let is_result = |(other, runner): (usize, &Job)| {
                    *json == other.to_string() && runner.released_at <= self.now && !runner.raises
                };
                require!(
                    self.jobs_on(name).any(is_result),
                    RunsOnce,
                    "job {job} got {json}, which nobody returned"
                );
            }
            Err(error @ Error::LockLost(..)) if state == State::Releasing => {
                require_of!(self, name, is_lossy, LiveHolderKeepsIt, "job {job}: {error}");
            }
            Err(error @ Error::OutcomeUnknown(_)) => {
                require_of!(
                    self,
                    name,
                    is_lossy || (self.plan.replicas > 0 && self.is_unaware(job)),
                    LiveHolderKeepsIt,
                    "job {job}, though nobody crashed: {error}"
                );
            }
            Err(error @ Error::Busy(_)) => {
                require!(has_limit && self.jobs_on(name).count() > 1, Contract, "job {job}: {error}");
            }
            Err(error @ Error::Unavailable(_)) => {
                self.tally.count("router: calls unavailable");
                require!(is_rough || (has_limit && !must_succeed), Progress, "job {job}: {error}");
            }
            other => require!(false, Contract, "job {job} ended with {other:?}"),
        }
        Ok(())
    }

    /// Takes what a script gave in place of text, and gives the error if a deployment may well cause it.
    pub(super) fn check_refusal(&mut self, request: &Request, result: Reply) -> Checked<String> {
        const KINDS: [(&str, &str); 7] = [
            ("NOSCRIPT", "router: NOSCRIPT"),
            ("MOVED ", "router: MOVED"),
            ("ASK ", "router: ASK"),
            ("TRYAGAIN", "router: TRYAGAIN"),
            ("CLUSTERDOWN", "router: CLUSTERDOWN"),
            ("READONLY", "router: READONLY"),
            ("non local key", "router: scripts cut short"),
        ];
        let kind = result.as_ref().err().and_then(|error| KINDS.iter().find(|kind| error.contains(kind.0)));
        require!(kind.is_some(), NoCrash, "{:?} gave {result:?}", request.script);
        kind.into_iter().for_each(|kind| self.tally.count(kind.1));
        Ok(result.err().unwrap_or_default())
    }

    pub(super) fn note_change(&mut self, name: usize) {
        self.names[name].changed_at = self.now;
        if !std::mem::replace(&mut self.names[name].is_watched, true) {
            self.after(PROMPTLY, Event::Watch(name));
        }
    }

    /// A name that nobody holds has no waiters and no key for long. Worse than maintenance may leave a hold or a
    /// place in the queue to run out.
    pub(super) fn watch(&mut self, name: usize) -> Checked {
        let allowance = if self.plan.is_routine { PROMPTLY } else { 2 * PROMPTLY + self.plan.timeout };
        let due = self.names[name].changed_at.max(self.disturbed_at) + allowance;
        let due = due + if self.excuses.has_new_primary() { PAUSE } else { 0 };
        if self.now < due {
            self.at(due, Event::Watch(name));
            return Ok(());
        }
        self.names[name].is_watched = false;
        let is_in = |state| self.jobs_on(name).find(|(_, job)| job.state == state).map(|(job, _)| job);
        if is_in(State::Holding).is_some() {
            return Ok(());
        }
        let stuck = is_in(State::Acquiring).or(is_in(State::Releasing));
        let stuck = stuck.filter(|job| !self.cannot_know_of_failover(self.jobs[*job].client));
        require_of!(
            self,
            name,
            stuck.is_none(),
            Progress,
            "job {} is stuck on a free name",
            stuck.unwrap_or(0)
        );
        let has_result = self.jobs_on(name).any(|(_, job)| job.token.is_some() && !job.raises);
        let has_record =
            self.names[name].primitive == Primitive::Once && (has_result || !self.plan.is_routine);
        let is_clean = has_record || !self.is_stored(name) || self.was_closed_in_failover(name);
        require_of!(
            self,
            name,
            is_clean,
            NothingLeftBehind,
            "{} was released, but is held",
            self.names[name].key
        );
        Ok(())
    }

    pub(super) fn check_aftermath(&mut self) -> Checked {
        let unfinished = self.unfinished_jobs();
        require!(unfinished.is_empty(), Progress, "nothing more will happen to {unfinished:?}");
        let is_open = |client: &usize| !self.clients[*client].engine.is_closed();
        let open = self.jobs.iter().map(|job| job.client).find(is_open);
        require!(open.is_none(), Progress, "client {open:?} never closed");
        Ok(())
    }
}
