//! Re-entry: what a caller's scopes entitle it to.

use std::time::Duration;

use super::Engine;
use super::acquire::{Step, busy};
use super::errand::Task;
use super::hold::Hold;
use super::link::Subject;
use crate::keys::Target;
use crate::options::Access;
use crate::{Error, Event, Id, Instant, Kind, LockSpec, Transport};

/// Where a caller stands towards one name.
pub(super) enum Standing {
    /// It has to ask Redis; for a reader, perhaps on the strength of its own write grant.
    Outside {
        writer: Option<Id>,
    },
    /// It may re-enter this grant.
    Inside(Id),
    /// It may once another task of its scope has left.
    Behind(Id),
    Barred(Error),
}

impl<T: Transport> Engine<T> {
    pub(super) fn standing(&self, hold: &Hold<T::Mailbox>, scopes: &[Id], target: &Target) -> Standing {
        let Access::Hold(kind) = hold.spec.access else {
            return Standing::Outside { writer: None };
        };
        let scope_on = |kind| {
            scopes.iter().rev().find_map(|id| {
                let scope = self.holds.get(id).filter(|scope| scope.spec.access == Access::Hold(kind))?;
                let index = scope.spec.targets.binary_search_by(|other| other.key.cmp(&target.key));
                Some((scope, *scope.grants.get(index.ok()?)?))
            })
        };
        let reenters = hold.is_alias || (hold.spec.reentrant && !matches!(kind, Kind::Semaphore { .. }));

        if let Some((scope, owner)) = scope_on(kind).filter(|_| reenters) {
            let Some(grant) = self.grants.get(&owner) else {
                return Standing::Barred(Error::released());
            };
            if let Some(reason) = scope.lost.map(|(_, reason)| reason).or(grant.loss(self.now())) {
                return Standing::Barred(Error::lost(target.name(), reason));
            }
            // Holds nested deeper than the caller's scope belong to its siblings.
            let mut deeper = grant.holds.iter().rev().take_while(|id| !scopes.contains(id));
            let is_sibling = |other: &Hold<_>| !other.is_alias && (hold.task == 0 || other.task != hold.task);
            let takes_turns = !hold.is_alias && kind != Kind::Read;
            if takes_turns && deeper.any(|id| self.holds.get(id).is_some_and(|other| is_sibling(other))) {
                return Standing::Behind(owner);
            }
            return Standing::Inside(owner);
        }
        match kind {
            Kind::Write if scope_on(Kind::Read).is_some() => {
                Standing::Barred(Error::InvalidArgument(format!(
                    "cannot upgrade {:?} from read to write, which would deadlock: release the read side first",
                    target.name()
                )))
            }
            Kind::Read if reenters => {
                Standing::Outside { writer: scope_on(Kind::Write).map(|(_, owner)| owner) }
            }
            _ => Standing::Outside { writer: None },
        }
    }

    pub(super) fn enter_grant(&mut self, id: Id, owner: Id) {
        let (Some(hold), Some(grant)) = (self.holds.get_mut(&id), self.grants.get_mut(&owner)) else {
            return;
        };
        hold.grants.push(owner);
        grant.holds.push(id);
        let errand = self.begin_errand(Task::Recount { owner, entering: Some(id) }, None);
        self.set_step(id, Step::Recording(errand));
    }

    pub(super) fn await_turn(&mut self, id: Id, owner: Id) {
        self.turns.entry(owner).or_default().push_back(id);
        self.set_step(id, Step::Turn(owner));
        self.on_turn_timer(id);
    }

    pub(super) fn on_turn_timer(&mut self, id: Id) {
        let Some(hold) = self.holds.get(&id) else { return };
        let Some(acquisition) = &hold.acquisition else { return };
        let Step::Turn(owner) = acquisition.step else { return };
        let (now, deadline) = (self.now(), acquisition.patience.deadline());
        if deadline <= now {
            let error = busy(hold.spec.targets[hold.grants.len()].name());
            return self.fail(id, error);
        }
        let (started, suspicious_at) = (acquisition.started, acquisition.started + long_wait(&hold.spec));
        if suspicious_at <= now {
            self.warn_of_deadlock(owner, started);
        }
        let next = if suspicious_at <= now { deadline } else { deadline.min(suspicious_at) };
        self.link.set_timer(Subject::Turn(id), next);
    }

    /// Lets in the first waiting task that may enter. Those whose scope has ended go on to wait like anyone else.
    pub(super) fn pass_turn(&mut self, owner: Id) {
        let Some(mut waiting) = self.turns.remove(&owner) else { return };
        while let Some(id) = waiting.pop_front() {
            if self.step_of(id) != Some(Step::Turn(owner)) {
                continue;
            }
            self.link.clear_timer(Subject::Turn(id));
            self.proceed(id);
            if self.grants.get(&owner).is_some_and(|grant| grant.holds.last() == Some(&id)) {
                break;
            }
        }
        for id in self.turns.remove(&owner).into_iter().flatten().rev() {
            waiting.push_front(id);
        }
        if !waiting.is_empty() {
            self.turns.insert(owner, waiting);
        }
    }

    /// Warns, once for each grant, if this client has had `owner` all through a wait.
    pub(super) fn warn_of_deadlock(&mut self, owner: Id, waiting_since: Instant) {
        let Some(grant) = self.grants.get_mut(&owner) else { return };
        if grant.since <= waiting_since && !std::mem::replace(&mut grant.has_warned, true) {
            self.link.transport.report(Event::Warning(format!(
                "likely deadlock: a call has waited {:?} for {:?}, which this client itself holds; \
                 to re-enter, take it inside the holder's scope or call reenter() on the hold",
                Duration::from_millis(crate::time::millis(self.link.now - waiting_since)),
                grant.name.text()
            )));
        }
    }
}

/// A wait this long on the client's own hold is worth a warning.
pub(super) fn long_wait(spec: &LockSpec) -> Duration {
    spec.watchdog_timeout.min(Duration::from_secs(10))
}
