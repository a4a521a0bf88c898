//! Asking a primitive's own [`Question`], once or until the answer changes.

use std::sync::Arc;

use super::state::Engine;
use super::state::broken::{Checked, Known};
use super::state::channels::Listener;
use super::state::ids::OperationId;
use super::state::name::Name;
use super::state::operation::OperationKind;
use crate::primitives::Question;
use crate::{Error, Id, LockSpec, Transport};

impl<T: Transport> Engine<T> {
    pub(super) fn ask(&mut self, call: Id, spec: Arc<LockSpec>, question: Box<dyn Question>) {
        let (name, is_watch) = (Name { spec, index: 0 }, question.is_watch());
        if is_watch && !self.lifecycle.is_open() {
            return self.calls.set_result(call, Err(Error::closed()));
        }
        let id = self.begin_operation(OperationKind::Question { name: name.clone(), question }, Some(call));
        if is_watch {
            self.channels.listen(&mut self.transport, Listener::Watch(id), &name);
        }
    }

    pub(super) fn wake_watch(&mut self, id: OperationId) -> Checked {
        match self.operations.get_mut(&id).known()?.retry.wake(self.now) {
            true => self.drive_operation(id, false),
            false => Ok(()),
        }
    }

    /// As the client begins to close.
    pub(super) fn end_watches(&mut self) -> Checked {
        let watches = self.operations.iter().filter(|(_, operation)| operation.is_watch());
        for id in watches.map(|(id, _)| *id).collect::<Vec<_>>() {
            let operation = self.operations.remove(&id).known()?;
            self.end_operation(id, operation, Err(Error::closed()))?;
        }
        Ok(())
    }
}
