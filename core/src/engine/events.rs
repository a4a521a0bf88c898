//! Reporting what has happened to a hold or a wait.

use super::state::Engine;
use super::state::hold::Hold;
use crate::{Details, Error, Event, Id, LockSpec, Transport};

impl<T: Transport> Engine<T> {
    pub(super) fn details(&self, spec: Option<&LockSpec>, token: Option<u64>) -> Details {
        let label = spec.and_then(LockSpec::label).map(String::from);
        Details { time: self.transport.system_time(), token, label }
    }

    /// With the token of the hold's name at `index`, whose grant has to be there still.
    pub(super) fn details_of(&self, hold: &Hold<T::Mailbox>, index: usize) -> Details {
        let grant = hold.grants().get(index).and_then(|owner| self.grants.get(owner));
        self.details(Some(hold.spec()), grant.map(|grant| grant.won().token))
    }

    /// Comes before the hold is discarded. One that has begun is no longer a wait, and is passed over.
    pub(super) fn report_giving_up(&mut self, id: Id, error: Option<&Error>) {
        if self.reports_holds
            && let Some(hold) = self.holds.get(&id).filter(|hold| hold.step().is_some())
        {
            self.transport.report(Event::GaveUp {
                name: hold.spec().name().into(),
                waited: self.now - hold.since(),
                reason: error.map_or("cancelled", Error::code).to_ascii_lowercase(),
                details: self.details(Some(hold.spec()), None),
            });
        }
    }
}
