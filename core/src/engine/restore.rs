//! Putting back what Redis has forgotten.
//!
//! A grant that is missing on a server of a later [`Era`], or on one that is evicting, is restored in place of its next
//! renewal, and a release that finds its hold missing there restores how that ended. This file repeats the journal, and
//! says what came of it all.

use std::time::Duration;

use super::state::Engine;
use super::state::ids::OwnerId;
use super::state::name::Name;
use super::state::operation::{Force, Operation, OperationKind};
use super::state::release::{Granted, Release, Way};
use super::state::timers::Timer;
use crate::inspection::sorting::sorted;
use crate::{Ending, Era, Event, LossReason, Restored, Transport};

/// How many of the journal's entries are on their way at once, so that renewals are not kept waiting behind them.
const WINDOW: usize = 256;
/// What is restored within this time makes one event.
const REPORT_AFTER: Duration = Duration::from_millis(500);

impl<T: Transport> Engine<T> {
    /// Says that a primary of a new [`Era`] has been reached, which may lack what the client has written.
    ///
    /// From then on the transport gives no reply of the primary that it has replaced.
    pub fn on_new_server(&mut self) {
        self.enter(|engine| {
            // What was granted early has no grant yet, and so would not be put back.
            for hold in sorted(engine.holds.keys().copied().collect()) {
                if engine.step_of(hold).is_some() {
                    engine.undo_early(hold)?;
                }
            }
            engine.grants.values_mut().for_each(|grant| grant.doubt());
            for owner in engine.grants.keys().copied().collect::<Vec<_>>() {
                engine.restore_if_lapsed(owner);
            }
            engine.verify_grants();
            engine.journal.rewind();
            engine.repeat_journal();
            Ok(())
        });
    }

    /// A run that has outlasted its lease goes back as an unknown outcome, or a retry would find a new key.
    pub(super) fn restore_if_lapsed(&mut self, owner: OwnerId) {
        if let Some(grant) = self.grants.get(&owner).filter(|grant| grant.is_lapsed_run()) {
            let release = Release { way: Way::Lapsed, ..Release::of(grant, owner, None) };
            self.begin_operation(OperationKind::Release(release), None);
        }
    }

    fn repeat_journal(&mut self) {
        while self.repeating < WINDOW
            && !self.is_closed()
            && let Some(release) = self.journal.next(&self.config, self.now)
        {
            self.repeating += 1;
            self.begin_operation(OperationKind::Release(release), None);
        }
    }

    /// Follows the end of a release, which counted in this era if it has one.
    pub(super) fn remember(&mut self, release: Release, era: Option<Era>) {
        if let Way::Repeat { entry, .. } = release.way {
            era.inspect(|era| self.journal.confirm(entry, *era));
            self.repeating -= 1;
            self.repeat_journal();
        } else if let Some(era) = era.filter(|_| release.ends_grant()) {
            self.journal.add(release, era, self.now);
        }
    }

    /// An operator's result is remembered as a runner's is, and a key that has been forgotten on purpose is not.
    pub(super) fn remember_settled(&mut self, force: Force, era: Option<Era>) -> Option<()> {
        let record = force.name.spec.record.as_ref()?;
        let Some(result) = force.result else {
            self.journal.forget(force.name.text());
            return Some(());
        };
        let (bare, token, attempt) = record.settled(force.name.text(), &force.receipt?)?;
        let (since, era) = (self.now, era?);
        let granted = Granted { since, token, attempt, era, lapse: (since, LossReason::Removed) };
        let release = Release::undoing(Name { spec: bare.spec(&self.config)?, index: 0 }, force.owner, false);
        let release = Release { granted: Some(granted), ending: Some(Ending::Returned(result)), ..release };
        self.journal.add(release, era, since);
        Some(())
    }

    /// Takes note of an operation whose reply says that it has put something back.
    pub(super) fn count_restored_ending(&mut self, operation: &Operation) {
        match &operation.kind {
            OperationKind::Release(release) if release.name.spec.record.is_some() => {
                self.count_restored().results += 1
            }
            _ => self.count_restored().releases += 1,
        }
    }

    pub(super) fn count_restored(&mut self) -> &mut Restored {
        self.timers.set_no_later(Timer::Restored, self.now + REPORT_AFTER);
        &mut self.restored
    }

    pub(super) fn report_restored(&mut self) {
        let (counts, details) = (std::mem::take(&mut self.restored), self.details(None, None));
        self.transport.report(Event::Restored { counts, details });
    }
}
