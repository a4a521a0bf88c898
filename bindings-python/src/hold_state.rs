//! The native half of a hold.

use std::sync::Arc;

use pyo3::prelude::*;
use watchlock_runtime::core::{Command, Ending, Error, Id, LossReason, Notice};
use watchlock_runtime::{ClientHandle, Message, Mutex, Nobody, Recipient};

use crate::inbox::Inbox;
use crate::values;

/// Made before its acquire begins, so that whenever an exception strikes there is something to cancel.
#[pyclass(frozen, module = "watchlock._native")]
#[derive(Default)]
pub struct HoldState(Mutex<State>);

enum State {
    Open(Open),
    /// With the loss, if it ended in one.
    Ended(Option<Error>),
}

impl Default for State {
    fn default() -> Self {
        Self::Ended(None)
    }
}

/// A call in progress that has to be cancelled if its caller goes, or the hold that it yielded.
pub struct Open {
    pub handle: ClientHandle,
    pub id: Id,
    /// Outlives the engine's reference, so that the engine never drops a listener under its mutex.
    pub watcher: Arc<Watcher>,
    /// For a scope, a weak reference to its hold.
    pub scope: Option<Py<PyAny>>,
}

impl HoldState {
    pub fn open(&self, open: Open) {
        self.replace(State::Open(open));
    }

    /// Its id, if it is open and that client's.
    pub fn id_in(&self, handle: &ClientHandle) -> Option<Id> {
        match &*self.0.lock() {
            State::Open(open) if open.handle.serial() == handle.serial() => Some(open.id),
            _ => None,
        }
    }

    /// Ends it, having run `action` if it was open and this process's own.
    pub fn end<R>(&self, action: impl FnOnce(&ClientHandle, Id) -> R) -> Option<R> {
        // Under one lock, so that threads that end it together neither hide its loss nor overwrite it.
        let open = {
            let mut state = self.0.lock();
            match std::mem::take(&mut *state) {
                State::Open(open) => open,
                ended => {
                    *state = ended;
                    return None;
                }
            }
        };
        if open.handle.is_inherited() {
            self.replace(State::Ended(Some(inherited())));
            return None;
        }
        // Other threads may look while `action` runs, which may itself find the hold lost.
        let note_loss =
            || open.watcher.state.lock().loss.clone().map(|loss| self.replace(State::Ended(Some(loss))));
        note_loss();
        let result = action(&open.handle, open.id);
        note_loss();
        Some(result)
    }

    /// Releases a hold from before its client was opened again, whose id means nothing to the new engine.
    pub fn release_elsewhere(&self, ending: &Ending) -> Result<(), Error> {
        let release = |handle: &ClientHandle, id| {
            let verdict = handle.check(id);
            handle.start(Command::Release(id, ending.clone()), Arc::new(Nobody));
            verdict
        };
        self.end(release).unwrap_or(Ok(()))
    }

    pub fn verify(&self) -> Result<(), Error> {
        match &*self.0.lock() {
            State::Open(open) if open.handle.is_inherited() => Err(inherited()),
            State::Open(open) => open.handle.check(open.id),
            State::Ended(loss) => Err(loss.clone().unwrap_or_else(Error::released)),
        }
    }

    fn replace(&self, state: State) -> State {
        std::mem::replace(&mut *self.0.lock(), state)
    }
}

#[pymethods]
impl HoldState {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    #[getter]
    fn is_open(&self) -> bool {
        matches!(*self.0.lock(), State::Open(_))
    }

    #[getter]
    fn is_held(&self) -> bool {
        self.verify().is_ok()
    }

    #[getter]
    fn is_lost(&self) -> bool {
        self.verify().is_err_and(|error| error.loss_reason() != Some(LossReason::Released))
    }

    /// A weak reference to the hold, if this is an open scope.
    #[getter]
    fn scope(&self, py: Python<'_>) -> Option<Py<PyAny>> {
        match &*self.0.lock() {
            State::Open(open) => open.scope.as_ref().map(|scope| scope.clone_ref(py)),
            State::Ended(_) => None,
        }
    }

    fn mark_scope(&self, reference: Py<PyAny>) {
        if let State::Open(Open { scope: scope @ None, .. }) = &mut *self.0.lock() {
            *scope = Some(reference);
        }
    }

    fn check(&self) -> PyResult<()> {
        self.verify().map_err(values::exception)
    }

    /// Has the inbox's thread call `listener` with the loss, even one that has already happened.
    fn listen(&self, listener: Py<PyAny>) {
        let watcher = match &*self.0.lock() {
            State::Open(open) if !open.handle.is_inherited() => open.watcher.clone(),
            _ => return,
        };
        watcher.listen(listener);
    }

    /// Undoes the acquire, even one that has succeeded.
    fn cancel(&self) {
        self.end(|handle, id| handle.cancel(id));
    }

    /// Releases in the background, unless that has been done.
    pub fn release_in_background(&self) {
        self.end(|handle, id| handle.start(Command::Release(id, Ending::Interrupted), Arc::new(Nobody)));
    }
}

impl Drop for HoldState {
    fn drop(&mut self) {
        self.end(|handle, id| handle.mark_leaked(id));
    }
}

fn inherited() -> Error {
    Error::LockLost(
        LossReason::Closed,
        "the hold belongs to the process that this one was forked from".into(),
    )
}

/// The mailbox for one hold's loss. Python hears of it only if somebody listens.
pub struct Watcher {
    inbox: Inbox,
    state: Mutex<WatcherState>,
}

#[derive(Default)]
struct WatcherState {
    loss: Option<Error>,
    listeners: Vec<Py<PyAny>>,
}

impl Watcher {
    pub fn new(inbox: Inbox) -> Arc<Self> {
        Arc::new(Self { inbox, state: Mutex::default() })
    }

    fn listen(&self, listener: Py<PyAny>) {
        let mut state = self.state.lock();
        match &state.loss {
            Some(error) => self.inbox.post_loss([listener], error),
            None => state.listeners.push(listener),
        }
    }
}

impl Recipient for Watcher {
    fn post(&self, message: Message) {
        let Message::Notice(Notice::Lost(_, error)) = message else { return };
        let mut state = self.state.lock();
        self.inbox.post_loss(state.listeners.drain(..), &error);
        state.loss = Some(error);
    }
}
