//! `once`: when a key may run again, and whose result its callers get.

use watchlock_core::{Ending, OnCrash};

use super::Run;
use super::queue::PATIENCE;
use crate::Checked;
use crate::jobs::{Job, State, Want};
use crate::plan::{ONCE, Theme};
use crate::world::World;

impl Job {
    /// Whether it began to run, and cannot vouch that its effect did not happen.
    fn may_have_had_effect(&self) -> bool {
        !self.grants.is_empty() && !self.is_retryable() && self.ending != Some(Ending::Unused)
    }

    fn is_retryable(&self) -> bool {
        self.was_held_to_the_end && self.ending == Some(Ending::Retryable)
    }

    /// Whether it has said that neither it nor this earlier job had any effect.
    fn vouches_for(&self, earlier: &Self) -> bool {
        let recovers = matches!(self.order.want, Want::Once { recovers: true, .. });
        recovers && self.is_retryable() && self.grants[0] > earlier.grants[0]
    }

    fn fingerprint(&self) -> Option<u8> {
        if let Want::Once { fingerprint, .. } = self.order.want { Some(fingerprint) } else { None }
    }
}

impl World<'_> {
    /// A run follows one that may have had its effect only if its caller asked for that, and is told.
    pub(super) fn check_may_run(&mut self, job: usize, attempt: u32) -> Checked {
        let Want::Once { on_crash, recovers, .. } = self.jobs[job].order.want else { return Ok(()) };
        self.tally.count(match (attempt, recovers) {
            (1, _) => "once: first attempts",
            (_, true) => "once: recoveries",
            (_, false) => "once: later attempts",
        });
        require!(
            attempt == 1 || recovers || on_crash == OnCrash::Retry,
            RunsOnce,
            "job {job} retried unasked"
        );
        for (other, earlier) in self.jobs.iter().enumerate().filter(|(other, _)| *other != job) {
            let is_remembered = |job: &Job| self.ledger.grants[job.grants[0]].forgotten_at.is_none();
            let is_in_doubt =
                earlier.may_have_had_effect() && !self.jobs.iter().any(|it| it.vouches_for(earlier));
            if is_in_doubt && is_remembered(earlier) && is_remembered(&self.jobs[job]) {
                require!(attempt > 1, RunsOnce, "job {job} ran as the first attempt, after job {other}");
                let is_same = earlier.fingerprint() == self.jobs[job].fingerprint();
                require!(is_same, RunsOnce, "job {job} took over from {other} with another fingerprint");
            }
        }
        Ok(())
    }

    pub(super) fn check_not_stored(&mut self, run: &Run<'_>, grant: usize) -> Checked {
        if !self.ledger.grants[grant].is_once() {
            return Ok(());
        }
        require!(self.ledger.stored.is_none(), RunsOnce, "the key was granted after its result was stored");
        // A record with a result has to look done, since that is all that version 0.2.0 goes by.
        if self.read_field("result").is_some() {
            require!(run.arguments[6] == "recover", RunsOnce, "a provisional result was run again");
            let is_done = self.read_field("state").as_deref() == Some("done");
            require!(is_done, RunsOnce, "a recovery has opened the record to older clients");
        }
        Ok(())
    }

    fn read_field(&mut self, field: &str) -> Option<String> {
        self.read_text(&["HGET", &self.plan.key(ONCE), field])
    }

    pub(super) fn check_store(&mut self, run: &Run<'_>, ending: &[&str]) -> Checked {
        if !run.reply.starts_with("released") || !matches!(ending[0], "done" | "unstorable") {
            return Ok(());
        }
        let grant = self.ledger.grants.iter().rposition(|grant| grant.owner == run.owner());
        let result = (grant.unwrap_or_default(), ending[1].to_owned());
        let first = self.ledger.stored.get_or_insert_with(|| result.clone());
        require!(first.1 == result.1, RunsOnce, "result {:?} replaced {:?}", result.1, first.1);
        Ok(())
    }

    pub(super) fn check_replay(&self, run: &Run<'_>) -> Checked {
        if let Some((replayed, (_, stored))) =
            run.reply.strip_prefix("done ").zip(self.ledger.stored.as_ref())
        {
            require!(replayed == stored, RunsOnce, "{replayed:?} was replayed, but {stored:?} stored");
        }
        Ok(())
    }

    /// A job's result is its own number.
    pub(super) fn is_result_for(&self, job: usize, json: &str) -> bool {
        json.parse().ok().and_then(|runner: usize| self.jobs.get(runner)).is_some_and(|runner| {
            matches!(&runner.ending, Some(Ending::Returned(result) | Ending::Provisional { result, .. }) if result == json)
                && runner.fingerprint() == self.jobs[job].fingerprint()
        })
    }

    pub(super) fn has_other_fingerprint(&self, job: usize) -> bool {
        self.jobs.iter().any(|other| other.fingerprint() != self.jobs[job].fingerprint())
    }

    pub(super) fn has_unstorable(&self) -> bool {
        self.plan.theme == Theme::Once
            && self.jobs.iter().any(|job| matches!(job.ending, Some(Ending::Unstorable(_))))
    }

    /// Under faults, the word that a run raised or never began may not get through.
    pub(super) fn may_be_unknown(&self, job: usize) -> bool {
        let fails =
            matches!(self.jobs[job].order.want, Want::Once { on_crash: OnCrash::Fail, recovers: false, .. });
        fails && (!self.plan.is_gentle() || self.jobs.iter().any(Job::may_have_had_effect))
    }

    /// Waiters get a stored result together, rather than at their next heartbeats.
    pub(super) fn check_result_is_shared(&mut self) -> Checked {
        let is_waiting = |job: &Job| {
            job.state == State::Acquiring && !job.has_been_answered && job.started + 20_000 < self.now
        };
        let is_ignored = self.jobs.iter().any(is_waiting)
            && self.read_field("state").as_deref() == Some("done")
            && self.read_field("provisional").as_deref() != Some("1");
        self.ledger.ignored_result = if is_ignored { self.ledger.ignored_result + 1 } else { 0 };
        require!(self.ledger.ignored_result < PATIENCE, Progress, "a waiter sleeps through the result");
        Ok(())
    }
}
