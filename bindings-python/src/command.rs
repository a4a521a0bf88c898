//! A call that has not begun. The blocking and the asyncio API make the same ones, and differ in how they wait.

use std::sync::Arc;
use std::time::Duration;

use pyo3::prelude::*;
use watchlock_runtime::core::{
    Aim, Command, Context, DEFAULT_GRACE, Ending, Error, ForceOptions, Id, LockSpec, Seen, SettleOptions,
};
use watchlock_runtime::{Mailbox, Port};

use crate::hold_state::{HoldState, Open, Watcher};
use crate::inbox::Inbox;
use crate::settings::Spec;
use crate::{options, rules, values};

#[pyclass(frozen, name = "Command", module = "watchlock._native")]
pub struct PyCommand(Call);

/// A hold's id is looked up only when the call begins.
enum Call {
    Acquire {
        state: Py<HoldState>,
        spec: Arc<LockSpec>,
        scopes: Vec<Py<HoldState>>,
        within: Option<Py<HoldState>>,
        task: u64,
        is_scope: bool,
        try_once: bool,
    },
    Reenter {
        state: Py<HoldState>,
        outer: Py<HoldState>,
    },
    Release(Py<HoldState>, Ending),
    Detach {
        call: Py<HoldState>,
        hold: Py<HoldState>,
        keep: Option<Duration>,
    },
    Extend(Py<HoldState>, Duration),
    NextLeader(Py<HoldState>, Arc<LockSpec>, Seen),
    /// One that involves no hold.
    Plain(Command<Mailbox>),
}

impl PyCommand {
    /// Gives the call to `start`, unless there is nothing to do. That may let go of the GIL, but must run no Python.
    pub fn begin(
        &self,
        port: &mut Port,
        inbox: &Inbox,
        start: impl FnOnce(&mut Port, Command<Mailbox>) -> Id,
    ) -> PyResult<Option<Id>> {
        let handle = port.handle();
        // The engine judges an open hold. One that has ended, or is the parent process's, has its error ready.
        let id_of = |hold: &Py<HoldState>| match hold.get().id_in(handle) {
            Some(id) => Ok(id),
            None => Err(values::exception(hold.get().verify().err().unwrap_or_else(Error::released))),
        };
        let new_watcher = || Watcher::new(inbox.clone());
        let (state, command, watcher) = match &self.0 {
            &Call::Acquire { ref state, ref spec, ref scopes, ref within, task, is_scope, try_once } => {
                let scopes = scopes.iter().filter_map(|scope| scope.get().id_in(handle)).collect();
                let within = within.as_ref().and_then(|hold| hold.get().id_in(handle));
                let watcher = new_watcher();
                let context =
                    Context::<Mailbox> { scopes, within, task, is_scope, try_once, watcher: watcher.clone() };
                (state, Command::Acquire(spec.clone(), context), watcher)
            }
            Call::Reenter { state, outer } => {
                let watcher = new_watcher();
                (state, Command::Reenter(id_of(outer)?, Context::<Mailbox>::new(watcher.clone())), watcher)
            }
            Call::Detach { call, hold, keep } => (call, Command::Detach(id_of(hold)?, *keep), new_watcher()),
            Call::NextLeader(call, spec, seen) => {
                (call, Command::Leader(spec.clone(), Some(*seen)), new_watcher())
            }
            Call::Release(state, ending) if state.get().id_in(handle).is_none() => {
                return state.get().release_elsewhere(ending).map(|()| None).map_err(values::exception);
            }
            Call::Release(state, ending) => {
                return Ok(state.get().end(|_, id| start(port, Command::Release(id, ending.clone()))));
            }
            Call::Extend(hold, time) => {
                return Ok(Some(start(port, Command::Extend(id_of(hold)?, *time))));
            }
            Call::Plain(command) => return Ok(Some(start(port, command.clone()))),
        };
        let id = start(port, command);
        state.get().open(Open { handle: port.handle().clone(), id, watcher, scope: None });
        Ok(Some(id))
    }
}

#[pymethods]
impl PyCommand {
    /// For a call that ends a hold, the outcome of its span if nothing goes wrong.
    #[getter]
    fn aim(&self) -> &'static str {
        match &self.0 {
            Call::Release(_, ending) => Aim::of(ending).as_str(),
            _ => Aim::Detached.as_str(),
        }
    }

    #[staticmethod]
    fn acquire(
        state: Py<HoldState>,
        spec: &Spec,
        scopes: Vec<Py<HoldState>>,
        within: Option<Py<HoldState>>,
        task: u64,
        is_scope: bool,
        try_once: bool,
    ) -> Self {
        Self(Call::Acquire { state, spec: spec.0.clone(), scopes, within, task, is_scope, try_once })
    }

    #[staticmethod]
    fn reenter(state: Py<HoldState>, outer: Py<HoldState>) -> Self {
        Self(Call::Reenter { state, outer })
    }

    #[staticmethod]
    fn release(state: Py<HoldState>) -> Self {
        Self(Call::Release(state, Ending::Interrupted))
    }

    #[staticmethod]
    fn returned(state: Py<HoldState>, json: String) -> Self {
        Self(Call::Release(state, Ending::Returned(json)))
    }

    #[staticmethod]
    fn unstorable(state: Py<HoldState>, why: String) -> Self {
        Self(Call::Release(state, Ending::Unstorable(why)))
    }

    #[staticmethod]
    fn failed(state: Py<HoldState>, error_type: String) -> Self {
        Self(Call::Release(state, Ending::Failed(error_type)))
    }

    #[staticmethod]
    fn retryable(state: Py<HoldState>) -> Self {
        Self(Call::Release(state, Ending::Retryable))
    }

    #[staticmethod]
    fn provisional(state: Py<HoldState>, result: String, error: String) -> Self {
        Self(Call::Release(state, Ending::Provisional { result, error }))
    }

    #[staticmethod]
    fn unused(state: Py<HoldState>) -> Self {
        Self(Call::Release(state, Ending::Unused))
    }

    #[staticmethod]
    fn settle(
        spec: &Spec,
        json: Option<String>,
        token: &Bound<'_, PyAny>,
        force: &Bound<'_, PyAny>,
    ) -> PyResult<Self> {
        let token = options::optional("token", token, options::integer)?;
        let options = SettleOptions { token, force: options::flag("force", force)? };
        Ok(Self(Call::Plain(Command::Settle(spec.0.clone(), json, options))))
    }

    #[staticmethod]
    fn detach(call: Py<HoldState>, hold: Py<HoldState>, keep: &Bound<'_, PyAny>) -> PyResult<Self> {
        Ok(Self(Call::Detach { call, hold, keep: options::optional("keep", keep, options::duration)? }))
    }

    #[staticmethod]
    fn extend(hold: Py<HoldState>, duration: &Bound<'_, PyAny>) -> PyResult<Self> {
        Ok(Self(Call::Extend(hold, options::duration("duration", duration)?)))
    }

    #[staticmethod]
    fn leader(spec: &Spec) -> Self {
        Self(Call::Plain(Command::Leader(spec.0.clone(), None)))
    }

    #[staticmethod]
    fn next_leader(call: Py<HoldState>, spec: &Spec, seen: &rules::Seen) -> Self {
        Self(Call::NextLeader(call, spec.0.clone(), seen.0))
    }

    #[staticmethod]
    fn status(spec: &Spec) -> Self {
        Self(Call::Plain(Command::Status(spec.0.clone())))
    }

    #[staticmethod]
    fn listing(pattern: &Bound<'_, PyAny>) -> PyResult<Self> {
        Ok(Self(Call::Plain(Command::List(options::text("pattern", pattern)?.to_string()))))
    }

    #[staticmethod]
    fn force_release(spec: &Spec, token: &Bound<'_, PyAny>, foreign: &Bound<'_, PyAny>) -> PyResult<Self> {
        let token = options::optional("token", token, options::integer)?;
        let foreign = options::flag("foreign", foreign)?;
        let options = ForceOptions { token, foreign, holder_id: None };
        Ok(Self(Call::Plain(Command::ForceRelease(spec.0.clone(), options))))
    }

    #[staticmethod]
    fn ping() -> Self {
        Self(Call::Plain(Command::Ping))
    }

    #[staticmethod]
    fn close(grace: &Bound<'_, PyAny>) -> PyResult<Self> {
        let grace = options::optional("grace", grace, options::duration)?.unwrap_or(DEFAULT_GRACE);
        Ok(Self(Call::Plain(Command::Close(grace))))
    }
}
