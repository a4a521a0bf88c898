//! Pairs each `with` on a lock with its own hold.
//!
//! A lock is shared, so each look-up of its `__exit__` or `__aexit__` gives a new [`Exit`]. `with` and `ExitStack` look
//! that up just before they enter, which pairs it with its hold. So the right hold is released, whatever thread or
//! context the scope ends in.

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
    /// A hold, and its native half.
    Hold(Py<PyAny>, Py<HoldState>),
    /// It has been called. If it was saved and is called again, it is like any exit by hand.
    #[default]
    Gone,
}

struct LookUp {
    partner: Weak<Mutex<Partner>>,
    instruction: i64,
}

thread_local! {
    static LAST: Cell<Option<LookUp>> = const { Cell::new(None) };
}

/// `sys._getframe`. Importing can run Python code, so it is done before any lock is used.
fn get_frame(py: Python<'_>) -> PyResult<&Bound<'_, PyAny>> {
    static GET_FRAME: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    GET_FRAME.import(py, "sys", "_getframe")
}

fn instruction_of(frame: &Bound<'_, PyAny>) -> PyResult<i64> {
    frame.getattr(intern!(frame.py(), "f_lasti"))?.extract()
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
        let frame = get_frame(py)?.call0()?;
        let instruction = instruction_of(&frame)?;
        let partner = Arc::new(Mutex::new(Partner::Awaited(frame.unbind())));
        LAST.set(Some(LookUp { partner: Arc::downgrade(&partner), instruction }));
        Ok(Exit { lock, partner })
    }
}

/// Gives a hold to the exit that `frame` has just looked up, and says whether there is one.
#[pyfunction]
pub fn pair_with_exit(hold: Py<PyAny>, state: Py<HoldState>, frame: &Bound<'_, PyAny>) -> PyResult<bool> {
    let Some(last) = LAST.take() else { return Ok(false) };
    // A loop that enters by hand and then looks up the exit comes here from an earlier instruction.
    let is_later = instruction_of(frame)? >= last.instruction;
    let Some(partner) = last.partner.upgrade().filter(|_| is_later) else { return Ok(false) };
    let mut partner = partner.lock();
    let is_own = matches!(&*partner, Partner::Awaited(awaited) if awaited.is(frame));
    if is_own {
        // The caller has the frame too, so dropping it runs no code.
        *partner = Partner::Hold(hold, state);
    }
    Ok(is_own)
}

/// Calls the lock's `_exit`, and releases the hold if that raises, even before its first line has run.
#[pyclass(frozen, module = "watchlock._native")]
pub struct Exit {
    /// `None` if it was looked up on the class, so that the lock is its first argument.
    lock: Option<Py<PyAny>>,
    partner: Arc<Mutex<Partner>>,
}

#[pymethods]
impl Exit {
    #[pyo3(signature = (*arguments))]
    fn __call__<'py>(&self, arguments: &Bound<'py, PyTuple>) -> PyResult<Bound<'py, PyAny>> {
        let py = arguments.py();
        let (lock, kind) = match &self.lock {
            Some(lock) => (lock.bind(py).clone(), arguments.get_item(0)?),
            None => (arguments.get_item(0)?, arguments.get_item(1)?),
        };
        let partner = std::mem::take(&mut *self.partner.lock());
        let (hold, state) = if let Partner::Hold(hold, state) = partner {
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
        visit.call(&self.lock)?;
        match &*self.partner.lock() {
            Partner::Awaited(object) | Partner::Hold(object, _) => visit.call(object),
            Partner::Gone => Ok(()),
        }
    }
}
