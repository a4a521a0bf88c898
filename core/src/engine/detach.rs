//! Ending a hold without freeing its lock, so that another process can adopt it. Adopting is an acquire; see
//! `Entry::Ticket`.

use std::time::Duration;

use super::state::Engine;
use super::state::ids::{OwnerId, known};
use super::state::operation::{Detach, OperationKind, Release};
use crate::options::{Access, Family, check_keep};
use crate::protocol::ticket::Ticket;
use crate::{Ending, Error, Id, Kind, Outcome, Transport};

impl<T: Transport> Engine<T> {
    pub(super) fn detach(&mut self, call: Id, id: Id, keep: Option<Duration>, mailbox: T::Mailbox) {
        let keep = match check_keep(keep).and_then(|keep| self.check_detachable(id).map(|()| keep)) {
            Ok(keep) => keep,
            Err(error) => return self.finish(&mailbox, call, Err(error)),
        };
        if self.verify(id).is_err() {
            return self.release(call, id, Ending::default(), mailbox);
        }
        self.count_release(id);
        let hold = known!(self.holds.remove(&id));
        let min_hold = hold.since + hold.spec.min_hold - self.now;
        let mut detach =
            Detach { ticket: self.ids.owner(), keep: keep.max(min_hold), done: 0, parts: Vec::new() };
        for &owner in &hold.grants {
            let grant = known!(self.remove_grant(owner));
            detach.parts.push(Release::of(*grant, owner, Some(Ending::default())));
        }
        let ticket = Ticket {
            id: self.requests.owner_id(detach.ticket),
            want: hold.spec.want.to_string(),
            min_hold,
            names: hold.spec.names().map(String::from).collect(),
        };
        self.calls.open(call, mailbox, Ok(Outcome::Ticket(ticket.write(&self.config.prefix))));
        self.begin_operation(OperationKind::Detach(detach), Some(call));
    }

    /// A refusal leaves the hold as it was.
    fn check_detachable(&self, id: Id) -> Result<(), Error> {
        let hold = self.holds.get(&id).filter(|hold| hold.step().is_none()).ok_or_else(Error::released)?;
        let is_shared =
            |owner| self.turns.contains_key(owner) || known!(self.grants.get(owner)).holds.len() > 1;
        let problem = if hold.spec.family() == Family::Once {
            "it is the hold of a once"
        } else if hold.spec.is_election() {
            "it is the hold of an election"
        } else if hold.grants.iter().any(|owner| is_shared(owner) || self.has_other_side(*owner)) {
            "it is nested with other holds, whose work would go on beside the adopter's"
        } else {
            return Ok(());
        };
        Err(Error::InvalidArgument(format!(
            "the hold on {:?} cannot be detached: {problem}",
            hold.spec.name()
        )))
    }

    /// Whether this is a read grant under a write grant, or a write grant that a reader is under or is about to be.
    fn has_other_side(&self, owner: OwnerId) -> bool {
        let grant = known!(self.grants.get(&owner));
        let mut writers = self
            .grants
            .values()
            .map(|other| other.writer)
            .chain(self.attempts.values().map(|other| other.writer));
        grant.writer.is_some_and(|writer| self.grants.contains_key(&writer))
            || (grant.name.spec.access == Access::Hold(Kind::Write)
                && writers.any(|writer| writer == Some(owner)))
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
