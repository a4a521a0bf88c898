//! A hold on several names asks for the later ones early, so that free names take one round trip in all.
//!
//! The names are still taken in order: an early attempt's reply is only read when its name's turn comes. A hold that
//! waited while it had a later name could deadlock, so as soon as one name is not granted the early attempts are undone.

use super::reentry::Reentry;
use super::state::Engine;
use super::state::broken::{Checked, Known};
use super::state::hold::Step;
use super::state::ids::OwnerId;
use super::state::name::Name;
use crate::options::Entry;
use crate::{Id, Transport};

/// How many names are asked for early at a time, and so how many one refusal may have to undo.
const MAX_EARLY: usize = 63;

impl<T: Transport> Engine<T> {
    /// Follows the first request for the name at `index`.
    pub(super) fn ask_early(&mut self, id: Id, index: usize) -> Checked {
        let spec = self.hold(id)?.spec().clone();
        // Those who race for a ticket have to be told apart by its first name, or each could get a part of it. And a
        // named owner's hold cannot be undone once another process has joined it.
        if spec.entry != Entry::Queue {
            return Ok(());
        }
        for index in (index + 1..spec.targets.len()).take(MAX_EARLY) {
            let (hold, name) = (self.hold(id)?, Name { spec: spec.clone(), index });
            let acquisition = hold.acquisition().known()?;
            if acquisition.early().is_none()
                || !matches!(self.reentry(hold, name.target())?, Reentry::No { .. })
            {
                break;
            }
            let owner = self.add_attempt(id, name, acquisition.wait(), None);
            self.send_attempt(owner)?;
            self.attempts.get_mut(&owner).known()?.mark_early();
            self.acquisition_mut(id).and_then(|it| it.early_mut()).known()?.push_back(owner);
        }
        Ok(())
    }

    /// The attempt for the next name, if that was begun early.
    pub(super) fn next_early(&mut self, id: Id) -> Checked<Option<OwnerId>> {
        Ok(self.acquisition_mut(id).known()?.early_mut().and_then(|early| early.pop_front()))
    }

    pub(super) fn resume_early(&mut self, id: Id, owner: OwnerId) -> Checked {
        self.set_step(id, Step::Attempting(owner))?;
        match self.attempts.get_mut(&owner).known()?.end_early() {
            Some(reply) => self.on_attempt_reply(owner, &reply.0, &reply.1),
            None => self.set_attempt_timer(owner),
        }
    }

    pub(super) fn undo_early(&mut self, id: Id) -> Checked {
        let early = self.acquisition_mut(id).map(|acquisition| acquisition.slow_down());
        early.into_iter().flatten().try_for_each(|owner| self.undo_attempt(owner))
    }
}
