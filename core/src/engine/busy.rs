//! Tells a caller who keeps it waiting.

use std::time::Duration;

use super::state::Engine;
use super::state::broken::{Checked, Known};
use super::state::hold::{Hold, Step};
use super::state::sighting::Sighting;
use crate::protocol::reply::may_be_data;
use crate::{Busy, Error, Id, Transport};

impl<T: Transport> Engine<T> {
    /// Ends a call that has not got its next name.
    pub(super) fn fail_as_busy(&mut self, id: Id) -> Checked {
        let hold = self.hold(id)?;
        let (name, blocker) = (hold.next_name().known()?, self.blocker_of(hold));
        let (name, waited) = (name.text(), self.now - hold.since());
        let start = match blocker.as_ref().is_some_and(Sighting::may_be_data) {
            true => may_be_data(name),
            false => format!("{name:?} is held by {}", self.describe_blocker(hold)),
        };
        let advice = self.advice_on_waiting_for_itself(id)?.map(|advice| format!(". {advice}"));
        let (waited_for_itself, advice) = (advice.is_some(), advice.unwrap_or_default());
        let message = format!("{start}; gave up after {:?}{advice}", rounded(waited));
        let holder = blocker.and_then(|sighting| sighting.holder());
        self.fail(
            id,
            Error::Busy(Box::new(Busy { name: name.into(), holder, waited, waited_for_itself, message })),
        )
    }

    pub(super) fn describe_blocker(&self, hold: &Hold<T::Mailbox>) -> String {
        self.blocker_of(hold).map_or("somebody else".into(), |it| it.describe(self.requests.process()))
    }

    fn blocker_of(&self, hold: &Hold<T::Mailbox>) -> Option<Sighting> {
        if let Step::Attempting(owner) = hold.step()? {
            return self.attempts.get(&owner)?.sighting().cloned();
        }
        let stored = [self.requests.process(), &self.hold_with_the_turn(hold)?.spec().label_line].concat();
        Some(Sighting::of_own_hold(self.now, &stored))
    }
}

/// To whole milliseconds, for a message.
pub(super) fn rounded(time: Duration) -> Duration {
    Duration::new(time.as_secs(), time.subsec_millis() * 1_000_000)
}
