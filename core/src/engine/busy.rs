//! Tells a caller who keeps it waiting.

use std::time::Duration;

use super::state::Engine;
use super::state::hold::{Hold, Step};
use super::state::ids::known;
use super::state::sighting::Sighting;
use crate::protocol::reply::may_be_data;
use crate::{Busy, Error, Id, Transport};

impl<T: Transport> Engine<T> {
    /// Ends a call that has not got its next name.
    pub(super) fn fail_as_busy(&mut self, id: Id) {
        let hold = known!(self.holds.get(&id));
        let name = known!(hold.next_name());
        let (name, waited) = (name.text(), self.now - hold.since);
        let may_wait_for_data = matches!(hold.step(), Some(Step::Attempting(owner))
            if self.attempts.get(&owner).is_some_and(|attempt| attempt.may_wait_for_data()));
        let start = match may_wait_for_data {
            true => may_be_data(name),
            false => format!("{name:?} is held by {}", self.describe_blocker(hold)),
        };
        let advice = self.advice_on_waiting_for_itself(id).map(|advice| format!(". {advice}"));
        let (waited_for_itself, advice) = (advice.is_some(), advice.unwrap_or_default());
        let message = format!("{start}; gave up after {:?}{advice}", rounded(waited));
        let holder = self.blocker_of(hold).and_then(|sighting| sighting.holder());
        let busy = Busy { name: name.into(), holder, waited, waited_for_itself, message };
        self.fail(id, Error::Busy(Box::new(busy)));
    }

    pub(super) fn describe_blocker(&self, hold: &Hold<T::Mailbox>) -> String {
        self.blocker_of(hold).map_or("somebody else".into(), |it| it.describe(self.requests.process()))
    }

    fn blocker_of(&self, hold: &Hold<T::Mailbox>) -> Option<Sighting> {
        match hold.step()? {
            Step::Attempting(owner) => self.attempts.get(&owner)?.sighting.clone(),
            Step::Turn(owner) => {
                let sibling = self.holds.get(self.grants.get(&owner)?.holds.last()?)?;
                let stored = [self.requests.process(), &sibling.spec.label_line].concat();
                Some(Sighting::new(self.now, &stored, true))
            }
            _ => None,
        }
    }
}

/// To whole milliseconds, for a message.
pub(super) fn rounded(time: Duration) -> Duration {
    Duration::new(time.as_secs(), time.subsec_millis() * 1_000_000)
}
