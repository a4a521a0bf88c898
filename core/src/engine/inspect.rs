//! Sends the requests of a status or a listing, a round at a time.

use std::sync::Arc;

use super::state::Engine;
use super::state::ids::known;
use super::state::name::Name;
use super::state::operation::OperationKind;
use crate::inspection::note::Subject;
use crate::inspection::{Inspection, Round};
use crate::options::check_name;
use crate::{Error, Id, Kind, LockOptions, LockSpec, OnceOptions, Outcome, Transport};

impl<T: Transport> Engine<T> {
    pub(super) fn ask_status(&mut self, call: Id, spec: Arc<LockSpec>, mailbox: T::Mailbox) {
        let name = Name { spec, index: 0 };
        self.begin_inspection(call, Inspection::of_one(name.subject()), OperationKind::status(name), mailbox);
    }

    pub(super) fn list(&mut self, call: Id, pattern: String, mailbox: T::Mailbox) {
        if let Err(error) = check_name("pattern", &pattern) {
            return self.finish(&mailbox, call, Err(error));
        }
        self.begin_inspection(call, Inspection::matching(pattern), OperationKind::Ping, mailbox);
    }

    fn begin_inspection(
        &mut self,
        call: Id,
        inspection: Inspection,
        first: OperationKind,
        mailbox: T::Mailbox,
    ) {
        self.calls.open(call, mailbox, Ok(Outcome::Done));
        self.inspections.insert(call, inspection);
        self.begin_round(call, vec![first]);
    }

    fn begin_round(&mut self, call: Id, operations: Vec<OperationKind>) {
        known!(self.inspections.get_mut(&call)).pending = operations.len();
        for operation in operations {
            self.begin_operation(operation, Some(call));
        }
    }

    /// Takes the end of one of an inspection's operations, and gives what that means for its call.
    pub(super) fn go_on_inspecting(
        &mut self,
        call: Id,
        kind: OperationKind,
        result: Result<Outcome, Error>,
    ) -> Result<Outcome, Error> {
        let Some(mut inspection) = self.inspections.remove(&call) else { return result };
        match (kind, result) {
            (OperationKind::Status { snapshot: Some(snapshot), .. }, _) => {
                inspection.take_snapshot(*snapshot);
            }
            (OperationKind::Scan { scan, page: Some(page) }, _) => inspection.take_page(*scan, &page),
            (OperationKind::Status { name, .. }, Err(error))
                if inspection.forgives(&name.subject(), &error) => {}
            (_, result) => _ = result?,
        }
        inspection.pending -= 1;
        let mut operations = Vec::new();
        while inspection.pending == 0 && operations.is_empty() {
            operations = match inspection.next_round(&self.config.prefix, || self.transport.primary_slots()) {
                Round::End(result) => return result,
                _ if self.lifecycle.is_past_grace() => return Err(Error::closed()),
                Round::Read(subjects) => subjects.iter().filter_map(|it| self.status_of(it)).collect(),
                Round::Scan(scans) => scans
                    .into_iter()
                    .map(|it| OperationKind::Scan { scan: Box::new(it), page: None })
                    .collect(),
            };
        }
        self.inspections.insert(call, inspection);
        if !operations.is_empty() {
            self.begin_round(call, operations);
        }
        Ok(Outcome::Done)
    }

    /// `None` for a key that could not be a name.
    fn status_of(&self, Subject { is_once, name }: &Subject) -> Option<OperationKind> {
        let spec = match is_once {
            true => LockSpec::once(&self.config, name, &OnceOptions::default()),
            false => LockSpec::new(&self.config, Kind::Lock, &[name], &LockOptions::default()),
        };
        Some(OperationKind::status(Name { spec: spec.ok()?, index: 0 }))
    }
}
