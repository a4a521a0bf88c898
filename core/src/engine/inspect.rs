//! Sends the requests of a status or a listing, a round at a time.

use std::sync::Arc;

use super::state::Engine;
use super::state::name::Name;
use super::state::operation::OperationKind;
use crate::inspection::{Inspection, Round};
use crate::options::check_name;
use crate::{Error, Id, LockSpec, Outcome, Transport};

impl<T: Transport> Engine<T> {
    pub(super) fn ask_status(&mut self, call: Id, spec: Arc<LockSpec>) {
        let name = Name { spec, index: 0 };
        self.begin_round(call, Inspection::of_one(name.subject()), vec![OperationKind::status(name)]);
    }

    pub(super) fn list(&mut self, call: Id, pattern: String) {
        match check_name("pattern", &pattern) {
            Ok(()) => self.begin_round(call, Inspection::matching(pattern), vec![OperationKind::Ping]),
            Err(error) => self.calls.set_result(call, Err(error)),
        }
    }

    fn begin_round(&mut self, call: Id, mut inspection: Inspection, operations: Vec<OperationKind>) {
        inspection.pending += operations.len();
        self.inspections.insert(call, inspection);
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
                Round::Read(subjects) => {
                    let specs = subjects.iter().filter_map(|subject| subject.spec(&self.config));
                    specs.map(|spec| OperationKind::status(Name { spec, index: 0 })).collect()
                }
                Round::Scan(scans) => scans
                    .into_iter()
                    .map(|it| OperationKind::Scan { scan: Box::new(it), page: None })
                    .collect(),
            };
        }
        self.begin_round(call, inspection, operations);
        Ok(Outcome::Done)
    }
}
