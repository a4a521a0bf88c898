//! The engine's outcomes as Python values, and its errors as exceptions.

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use watchlock_runtime::core::{Error, LossReason, Outcome};

use crate::calling::call;
use crate::records::{Value, holder, leader, listing, once_status, status};

/// Only for code that Python has called.
pub fn exception(error: Error) -> PyErr {
    Python::attach(|py| exception_object(py, error).map_or_else(|failure| failure, PyErr::from_value))
}

fn exception_object(py: Python<'_>, error: Error) -> Value<'_> {
    let parts = (error.code(), error.message(), error.loss_reason().map(LossReason::as_str));
    let made = call(&py.import("watchlock._errors")?.getattr("from_code")?, parts, None)?;
    if let Error::Busy(busy) = error {
        made.setattr("name", busy.name)?;
        made.setattr("holder", busy.holder.map(|it| holder(py, it)).transpose()?)?;
        made.setattr("waited", busy.waited.as_secs_f64())?;
        made.setattr("waited_for_itself", busy.waited_for_itself)?;
    }
    Ok(made)
}

pub fn forked() -> PyErr {
    exception(Error::Closed("the call belongs to the process that this one was forked from".into()))
}

pub fn outcome(py: Python<'_>, result: Result<Outcome, Error>) -> Value<'_> {
    match result.map_err(exception)? {
        Outcome::Held(held) => (PyTuple::new(py, held.tokens)?, held.attempt).into_bound_py_any(py),
        Outcome::Replayed(text) | Outcome::Ticket(text) => text.into_bound_py_any(py),
        Outcome::Leader(Some(found)) => leader(py, *found),
        Outcome::Status(found) => status(py, *found),
        Outcome::OnceStatus(Some(found)) => once_status(py, *found),
        Outcome::Listing(found) => listing(py, *found),
        Outcome::Freed(freed) => freed.into_bound_py_any(py),
        Outcome::Done | Outcome::Leader(None) | Outcome::OnceStatus(None) => Ok(py.None().into_bound(py)),
    }
}
