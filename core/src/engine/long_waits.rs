//! Looks over the waiters once a second, so that a short wait pays nothing for being explained.

use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap as Map;

use super::busy::rounded;
use super::state::Engine;
use super::state::attempt::SentNote;
use super::state::broken::{Checked, Known};
use super::state::hold::{Hold, Step};
use super::state::ids::OwnerId;
use super::state::operation::OperationKind;
use super::state::sighting::Sighting;
use super::state::timers::Timer;
use crate::inspection::note;
use crate::inspection::sorting::sorted;
use crate::{Event, Id, Transport};

const PERIOD: Duration = Duration::from_secs(1);
const WARN_AFTER: Duration = Duration::from_secs(30);

impl<T: Transport> Engine<T> {
    pub(super) fn review_waits_soon(&mut self) {
        if !self.timers.is_set(Timer::LongWaits) {
            self.timers.set(Timer::LongWaits, self.now + PERIOD);
        }
    }

    pub(super) fn review_waits(&mut self) -> Checked {
        let queued = self.attempts.iter().filter(|(_, attempt)| attempt.is_queued());
        let queued = sorted(queued.map(|(owner, _)| *owner).collect());
        let mut in_turn: Vec<_> = self.turns.values().flatten().copied().collect();
        in_turn.retain(|id| matches!(self.step_of(*id), Some(Step::Turn(_))));
        if queued.is_empty() && in_turn.is_empty() {
            return Ok(());
        }
        self.review_waits_soon();
        self.share_sightings();
        let bare_holds = self.bare_holds_by_task();
        for owner in queued {
            self.warn_of_long_wait(self.attempt(owner)?.hold())?;
            self.update_note(owner, &bare_holds)?;
        }
        in_turn.into_iter().try_for_each(|id| self.warn_of_long_wait(id))
    }

    /// Of a client's waiters for one name, only the foremost looks at it, so the others go by what that has seen.
    fn share_sightings(&mut self) {
        let mut latest = Map::<Arc<str>, Sighting>::default();
        for attempt in self.attempts.values() {
            let (key, Some(sighting)) = (&attempt.name().target().key, attempt.sighting()) else { continue };
            if latest.get(key).is_none_or(|other| other.at < sighting.at) {
                latest.insert(key.clone(), sighting.clone());
            }
        }
        for attempt in self.attempts.values_mut() {
            latest.get(&attempt.name().target().key).inspect(|sighting| attempt.update_sighting(sighting));
        }
    }

    fn warn_of_long_wait(&mut self, id: Id) -> Checked {
        let hold = self.holds.get_mut(&id).known()?;
        let waited = self.now - hold.since();
        if waited <= WARN_AFTER || hold.is_for_a_role() || !hold.acquisition_mut().known()?.mark_reported() {
            return Ok(());
        }
        let hold = self.hold(id)?;
        let caller =
            hold.spec().label().map_or("a call".into(), |label| format!("the call labelled {label:?}"));
        let (name, blocker) = (hold.next_name().known()?, self.describe_blocker(hold));
        let warning = format!(
            "{caller} has waited {:?} for {:?}, which is held by {blocker}",
            rounded(waited),
            name.text()
        );
        self.transport.report(Event::Warning(warning));
        Ok(())
    }

    fn bare_holds_by_task(&self) -> Map<u64, Vec<Id>> {
        let mut by_task = Map::<u64, Vec<Id>>::default();
        for (id, hold) in self.holds.iter().filter(|(_, hold)| hold.task() != 0 && !hold.is_scope()) {
            by_task.entry(hold.task()).or_default().push(*id);
        }
        by_task
    }

    /// The grants that cannot end until a call does: those that it has gathered, those of the scopes around it, and its
    /// task's bare holds. Any process can end a named owner's.
    fn grants_kept_by(
        &self,
        caller: &Hold<T::Mailbox>,
        bare_holds: &Map<u64, Vec<Id>>,
    ) -> Checked<Vec<OwnerId>> {
        let (acquisition, wanted) = (caller.acquisition().known()?, caller.next_name().known()?);
        let mut grants = caller.grants().to_vec();
        for id in acquisition.scopes().iter().chain(bare_holds.get(&caller.task()).into_iter().flatten()) {
            let Some(hold) = self.holds.get(id).filter(|it| it.is_held() && !it.spec().has_owner()) else {
                continue;
            };
            // A task that has only inherited a scope runs beside its holder. Where tasks cannot be told apart, a caller
            // that waits for its scope's own name is taken for one.
            let is_own = acquisition.is_within(*id) || caller.is_same_task(hold);
            let names = hold.grants().iter().zip(&hold.spec().targets);
            let kept = names
                .filter(|(_, target)| is_own || (caller.task() == 0 && target.key != wanted.target().key));
            grants.extend(kept.map(|(owner, _)| *owner));
        }
        grants = sorted(grants);
        grants.dedup();
        Ok(grants)
    }

    fn update_note(&mut self, owner: OwnerId, bare_holds: &Map<u64, Vec<Id>>) -> Checked {
        let attempt = self.attempt(owner)?;
        let waited = self.now - attempt.started();
        if waited < PERIOD {
            return Ok(());
        }
        let grants = self.grants_kept_by(self.hold(attempt.hold())?, bare_holds)?;
        let is_current = |sent: &SentNote| sent.grants == grants && self.now - sent.at < note::LIFETIME / 3;
        if attempt.note().map_or(grants.is_empty(), is_current) {
            return Ok(());
        }
        let note = (!grants.is_empty()).then(|| {
            let holds = grants.iter().filter_map(|it| Some((self.grants.get(it)?.name().subject(), it.0)));
            let waiter = [self.requests.process(), &attempt.name().spec.label_line].concat();
            let text = note::write(&self.requests.owner_id(owner), waited, holds, &waiter);
            Box::new(SentNote { text, grants, at: self.now })
        });
        let (name, new) =
            (attempt.name().clone(), note.as_ref().map(|it| it.text.clone()).unwrap_or_default());
        let old = self.attempts.get_mut(&owner).known()?.replace_note(note).unwrap_or_default();
        self.begin_operation(OperationKind::Note { name, old, new }, None);
        Ok(())
    }
}
