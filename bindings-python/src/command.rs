//! A call that has not begun. The blocking and the asyncio API make the same ones, and differ in how they wait.

use std::sync::Arc;
use std::time::Duration;

use pyo3::prelude::*;
use watchlock_runtime::core::{
    Command, Context, DEFAULT_GRACE, Ending, Error, ForceOptions, Id, LockSpec, Seen,
};
use watchlock_runtime::{Mailbox, Port};

use crate::hold_state::{HoldState, Open, Watcher};
use crate::host::Host;
use crate::settings::Spec;
use crate::{options, values};

#[pyclass(frozen, name = "Command", module = "watchlock._native")]
pub struct PyCommand(Verb);

enum Verb {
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
    Leader(Arc<LockSpec>),
    NextLeader(Py<HoldState>, Arc<LockSpec>, Seen),
    Status(Arc<LockSpec>),
    List(String),
    ForceRelease(Arc<LockSpec>, ForceOptions),
    Ping,
    Close(Duration),
}

impl PyCommand {
    /// Starts the call, unless there is nothing to do. The port has yet to send it.
    pub fn begin(&self, py: Python<'_>, host: &Py<Host>, port: &mut Port) -> PyResult<Option<Id>> {
        let mut start_with_state =
            |state: &Py<HoldState>, command: &dyn Fn(Context<Mailbox>) -> Command<Mailbox>| {
                let watcher = Watcher::new(host.get().inbox.clone());
                let id = port.start_deferred(command(Context::new(watcher.clone())));
                state.get().open(Open { host: host.clone_ref(py), id, watcher, scope: None });
                id
            };
        // The engine judges an open hold. One that has ended, or is the parent process's, has its error ready.
        let id_of = |hold: &Py<HoldState>| match hold.get().id_in(host) {
            Some(id) => Ok(id),
            None => Err(values::exception(hold.get().verify().err().unwrap_or_else(Error::released))),
        };
        Ok(Some(match &self.0 {
            &Verb::Acquire { ref state, ref spec, ref scopes, ref within, task, is_scope, try_once } => {
                start_with_state(state, &|context| {
                    let scopes = scopes.iter().filter_map(|scope| scope.get().id_in(host)).collect();
                    let within = within.as_ref().and_then(|hold| hold.get().id_in(host));
                    Command::Acquire(
                        spec.clone(),
                        Context { scopes, within, task, is_scope, try_once, ..context },
                    )
                })
            }
            Verb::Reenter { state, outer } => {
                let outer = id_of(outer)?;
                start_with_state(state, &|context| Command::Reenter(outer, context))
            }
            Verb::Release(state, ending) => {
                return Ok(state
                    .get()
                    .shut(|_, id| port.start_deferred(Command::Release(id, ending.clone()))));
            }
            Verb::Detach { call, hold, keep } => {
                let hold = id_of(hold)?;
                start_with_state(call, &|_| Command::Detach(hold, *keep))
            }
            Verb::Extend(hold, duration) => port.start_deferred(Command::Extend(id_of(hold)?, *duration)),
            Verb::Leader(spec) => port.start_deferred(Command::Leader(spec.clone(), None)),
            Verb::NextLeader(call, spec, seen) => {
                start_with_state(call, &|_| Command::Leader(spec.clone(), Some(*seen)))
            }
            Verb::Status(spec) => port.start_deferred(Command::Status(spec.clone())),
            Verb::List(pattern) => port.start_deferred(Command::List(pattern.clone())),
            Verb::ForceRelease(spec, options) => {
                port.start_deferred(Command::ForceRelease(spec.clone(), options.clone()))
            }
            Verb::Ping => port.start_deferred(Command::Ping),
            Verb::Close(grace) => port.start_deferred(Command::Close(*grace)),
        }))
    }
}

#[pymethods]
impl PyCommand {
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
        Self(Verb::Acquire { state, spec: spec.0.clone(), scopes, within, task, is_scope, try_once })
    }

    #[staticmethod]
    fn reenter(state: Py<HoldState>, outer: Py<HoldState>) -> Self {
        Self(Verb::Reenter { state, outer })
    }

    #[staticmethod]
    fn release(state: Py<HoldState>) -> Self {
        Self(Verb::Release(state, Ending::Interrupted))
    }

    #[staticmethod]
    fn returned(state: Py<HoldState>, json: String) -> Self {
        Self(Verb::Release(state, Ending::Returned(json)))
    }

    #[staticmethod]
    fn unstorable(state: Py<HoldState>, why: String) -> Self {
        Self(Verb::Release(state, Ending::Unstorable(why)))
    }

    #[staticmethod]
    fn failed(state: Py<HoldState>, error_type: String) -> Self {
        Self(Verb::Release(state, Ending::Failed(error_type)))
    }

    #[staticmethod]
    fn retryable(state: Py<HoldState>) -> Self {
        Self(Verb::Release(state, Ending::Retryable))
    }

    #[staticmethod]
    fn detach(call: Py<HoldState>, hold: Py<HoldState>, keep: &Bound<'_, PyAny>) -> PyResult<Self> {
        Ok(Self(Verb::Detach { call, hold, keep: options::optional("keep", keep, options::duration)? }))
    }

    #[staticmethod]
    fn extend(hold: Py<HoldState>, duration: &Bound<'_, PyAny>) -> PyResult<Self> {
        Ok(Self(Verb::Extend(hold, options::duration("duration", duration)?)))
    }

    #[staticmethod]
    fn leader(spec: &Spec) -> Self {
        Self(Verb::Leader(spec.0.clone()))
    }

    #[staticmethod]
    fn next_leader(call: Py<HoldState>, spec: &Spec, token: u64, is_vacant: bool) -> Self {
        Self(Verb::NextLeader(call, spec.0.clone(), Seen { token, is_vacant }))
    }

    #[staticmethod]
    fn status(spec: &Spec) -> Self {
        Self(Verb::Status(spec.0.clone()))
    }

    #[staticmethod]
    fn listing(pattern: &Bound<'_, PyAny>) -> PyResult<Self> {
        Ok(Self(Verb::List(options::text("pattern", pattern)?.to_string())))
    }

    #[staticmethod]
    fn force_release(spec: &Spec, token: &Bound<'_, PyAny>, foreign: &Bound<'_, PyAny>) -> PyResult<Self> {
        let token = options::optional("token", token, options::integer)?;
        let foreign = options::flag("foreign", foreign)?;
        Ok(Self(Verb::ForceRelease(spec.0.clone(), ForceOptions { token, foreign, holder_id: None })))
    }

    #[staticmethod]
    fn ping() -> Self {
        Self(Verb::Ping)
    }

    #[staticmethod]
    fn close(grace: &Bound<'_, PyAny>) -> PyResult<Self> {
        Ok(Self(Verb::Close(options::optional("grace", grace, options::duration)?.unwrap_or(DEFAULT_GRACE))))
    }
}
