//! Ending a hold without freeing its lock, so that another process can adopt it. Adopting is an acquire; see
//! `Entry::Ticket`.

use std::time::Duration;

use super::state::Engine;
use super::state::broken::{Checked, Known};
use super::state::ids::OwnerId;
use super::state::operation::OperationKind;
use super::state::release::{Detach, Release};
use crate::primitives::ticket::{Ticket, check_keep};
use crate::{Ending, Error, Id, Outcome, Transport};

impl<T: Transport> Engine<T> {
    pub(super) fn detach(&mut self, call: Id, id: Id, keep: Option<Duration>) -> Checked {
        let keep = match check_keep(keep).and_then(|keep| self.check_detachable(id).map(|()| keep)) {
            Ok(keep) => keep,
            Err(error) => {
                self.calls.set_result(call, Err(error));
                return Ok(());
            }
        };
        if self.verify(id)?.is_err() {
            return self.release(call, id, Ending::default());
        }
        self.count_release(id)?;
        let hold = self.holds.remove(&id).known()?;
        let min_hold = hold.since() + hold.spec().min_hold - self.now;
        let mut detach =
            Detach { ticket: self.ids.owner(), keep: keep.max(min_hold), done: 0, parts: Vec::new() };
        for &owner in hold.grants() {
            detach.parts.push(Release::of(&*self.remove_grant(owner)?, owner, Some(Ending::default())));
        }
        let ticket = Ticket::new(self.requests.owner_id(detach.ticket), hold.spec(), min_hold);
        self.calls.set_result(call, Ok(Outcome::Ticket(ticket.write(&self.config.prefix))));
        self.begin_operation(OperationKind::Detach(detach), Some(call));
        Ok(())
    }

    /// A refusal leaves the hold as it was.
    fn check_detachable(&self, id: Id) -> Result<(), Error> {
        let hold = self.holds.get(&id).filter(|hold| hold.step().is_none()).ok_or_else(Error::released)?;
        let spec = hold.spec();
        let problem = if spec.primitive.scripts.transfers.is_none() {
            format!("no hold of the kind {:?} can", spec.primitive.name)
        } else if spec.has_owner() {
            "it has an owner, as whom another process can resume it".into()
        } else if hold.grants().iter().any(|owner| self.is_nested(*owner)) {
            "it is nested with other holds, whose work would go on beside the adopter's".into()
        } else {
            return Ok(());
        };
        Err(Error::InvalidArgument(format!("the hold on {:?} cannot be detached: {problem}", spec.name())))
    }

    /// Whether other holds rest on a grant or wait to, it has entered under another, or another is under it.
    fn is_nested(&self, owner: OwnerId) -> bool {
        let Some(grant) = self.grants.get(&owner) else { return false };
        let grants = self.grants.values().map(|other| other.won().under);
        let mut others = grants.chain(self.attempts.values().map(|other| other.under()));
        grant.holds().len() > 1
            || self.turns.contains_key(&owner)
            || grant.won().under.is_some_and(|outer| self.grants.contains_key(&outer))
            || (grant.name().spec.primitive.reentry.admits_others && others.any(|it| it == Some(owner)))
    }

    /// Frees the names of a ticket that nobody has been given, whichever id each is under by now.
    pub(super) fn undo_detach(&mut self, Detach { ticket, keep, done, parts }: Detach) {
        for (index, part) in parts.into_iter().enumerate() {
            if index <= done {
                let release = Release {
                    owner: ticket,
                    is_ticket: true,
                    needs_tombstone: true,
                    ttl: keep,
                    ..part.clone()
                };
                self.begin_operation(OperationKind::Release(release), None);
            }
            if index >= done {
                self.begin_operation(OperationKind::Release(part), None);
            }
        }
    }
}
