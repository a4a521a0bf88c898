//! Pairs each `with` on a lock with its own hold.
//!
//! A lock is shared, so each look-up of its `__exit__` or `__aexit__` gives a new [`Exit`]. `with` and `ExitStack` look
//! that up just before they enter, which pairs it with its hold. So the right hold is released, whatever thread or
//! context the scope ends in. An exit only ever ends a hold of the lock that it is called for.

use std::cell::Cell;
use std::sync::{Arc, Weak};

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyTuple;
use pyo3::{PyTraverseError, PyVisit, intern};
use watchlock_runtime::Mutex;

use crate::calling::call;
use crate::hold_state::HoldState;

/// What an exit is to release.
#[derive(Default)]
enum Partner {
    /// Not known yet. This frame looked the exit up, and may enter next.
    Awaited(Py<PyAny>),
    /// The scope that it entered.
    Scope { lock: Py<PyAny>, hold: Py<PyAny>, state: Py<HoldState> },
    /// It has been called. If it was saved and is called again, it is like any exit by hand.
    #[default]
    Gone,
}

struct LookUp {
    /// `None` if it was looked up on the class, so that the lock is the exit's first argument.
    lock: Option<Py<PyAny>>,
    partner: Mutex<Partner>,
}

thread_local! {
    static LAST: Cell<Weak<LookUp>> = const { Cell::new(Weak::new()) };
}

/// `sys._getframe`. Importing can run Python code, so it is done before any lock is used.
fn get_frame(py: Python<'_>) -> PyResult<&Bound<'_, PyAny>> {
    static GET_FRAME: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    GET_FRAME.import(py, "sys", "_getframe")
}

/// A lock's `__exit__` or `__aexit__`.
#[pyclass(frozen, module = "watchlock._native")]
pub struct PairedExit;

#[pymethods]
impl PairedExit {
    #[new]
    fn new(py: Python<'_>) -> PyResult<Self> {
        get_frame(py).map(|_| Self)
    }

    fn __get__(&self, py: Python<'_>, lock: Option<Py<PyAny>>, _class: Bound<'_, PyAny>) -> PyResult<Exit> {
        let partner = Mutex::new(Partner::Awaited(get_frame(py)?.call0()?.unbind()));
        let look_up = Arc::new(LookUp { lock, partner });
        LAST.set(Arc::downgrade(&look_up));
        Ok(Exit(look_up))
    }
}

/// Gives a hold to the exit of its lock that `frame` has just looked up, and says whether there is one.
#[pyfunction]
pub fn pair_with_exit(
    lock: Py<PyAny>,
    hold: Py<PyAny>,
    state: Py<HoldState>,
    frame: &Bound<'_, PyAny>,
) -> bool {
    let Some(last) = LAST.take().upgrade() else { return false };
    let mut partner = last.partner.lock();
    let is_own = last.lock.as_ref().is_none_or(|own| own.is(&lock))
        && matches!(&*partner, Partner::Awaited(awaited) if awaited.is(frame));
    if is_own {
        // The caller has the frame too, so dropping it runs no code.
        *partner = Partner::Scope { lock, hold, state };
    }
    is_own
}

/// Calls the lock's `_exit`, and releases the hold if that raises, even before its first line has run.
#[pyclass(frozen, module = "watchlock._native")]
pub struct Exit(Arc<LookUp>);

#[pymethods]
impl Exit {
    #[pyo3(signature = (*arguments))]
    fn __call__<'py>(&self, arguments: &Bound<'py, PyTuple>) -> PyResult<Bound<'py, PyAny>> {
        let py = arguments.py();
        let (lock, kind) = match &self.0.lock {
            Some(lock) => (lock.bind(py).clone(), arguments.get_item(0)?),
            None => (arguments.get_item(0)?, arguments.get_item(1)?),
        };
        let (hold, state) = if let Partner::Scope { hold, state, .. } = self.take_partner(&lock) {
            (hold, state)
        } else {
            let hold = call(&lock.getattr("_take_unpaired")?, (get_frame(py)?.call0()?,), None)?;
            let state = hold.getattr("_state")?.cast_into::<HoldState>()?;
            (hold.unbind(), state.unbind())
        };
        let result = lock.getattr(intern!(py, "_exit")).and_then(|exit| call(&exit, (hold, kind), None));
        result.inspect_err(|_| state.get().release_in_background())
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.0.lock)?;
        match &*self.0.partner.lock() {
            Partner::Awaited(frame) => visit.call(frame),
            Partner::Scope { lock, hold, .. } => visit.call(lock).and_then(|()| visit.call(hold)),
            Partner::Gone => Ok(()),
        }
    }
}

impl Exit {
    /// One that was looked up on the class may be called for any lock, and keeps the scope of another.
    fn take_partner(&self, called_for: &Bound<'_, PyAny>) -> Partner {
        match &mut *self.0.partner.lock() {
            Partner::Scope { lock, .. } if !lock.is(called_for) => Partner::Gone,
            partner => std::mem::take(partner),
        }
    }
}
