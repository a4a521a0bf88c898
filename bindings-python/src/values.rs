//! The engine's results as Python values. Their classes are written in Python.

use std::time::UNIX_EPOCH;

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict};
use watchlock_runtime::core::Outcome;
use watchlock_runtime::core::{Error, Event, LossReason};

use crate::status::{holder, listing, once_status, seconds, status};

pub type Value<'py> = PyResult<Bound<'py, PyAny>>;

/// An instance of a class in `watchlock._records`, from `field: value` pairs.
macro_rules! record {
    ($py:expr, $class:literal, { $($field:ident: $value:expr),* $(,)? }) => {
        $crate::values::instance($py, $class, [$((stringify!($field), $value.into_bound_py_any($py)?)),*].into_py_dict($py)?)
    };
}

pub(crate) use record;

pub fn instance<'py>(py: Python<'py>, class: &str, fields: Bound<'py, PyDict>) -> Value<'py> {
    py.import("watchlock._records")?.call_method(class, (), Some(&fields))
}

/// Only for code that Python has called.
pub fn exception(error: Error) -> PyErr {
    Python::attach(|py| exception_object(py, error).map_or_else(|failure| failure, PyErr::from_value))
}

fn exception_object(py: Python<'_>, error: Error) -> Value<'_> {
    let parts = (error.code(), error.message(), error.loss_reason().map(LossReason::as_str));
    let made = py.import("watchlock._errors")?.call_method1("from_code", parts)?;
    if let Error::Busy(busy) = error {
        made.setattr("name", busy.name)?;
        made.setattr("holder", busy.holder.map(|it| holder(py, it)).transpose()?)?;
        made.setattr("waited", busy.waited.as_secs_f64())?;
    }
    Ok(made)
}

pub fn forked() -> PyErr {
    exception(Error::Closed("the call belongs to the process that this one was forked from".into()))
}

pub fn outcome(py: Python<'_>, result: Result<Outcome, Error>) -> Value<'_> {
    match result.map_err(exception)? {
        Outcome::Held(held) => (held.tokens.into_vec(), held.attempt).into_bound_py_any(py),
        Outcome::Replayed(text) | Outcome::Ticket(text) => text.into_bound_py_any(py),
        Outcome::Leader(Some(it)) => {
            record!(py, "Leader", { value: it.value, token: it.token, holder: holder(py, it.holder)? })
        }
        Outcome::Status(found) => status(py, *found),
        Outcome::OnceStatus(Some(found)) => once_status(py, *found),
        Outcome::Listing(found) => listing(py, *found),
        Outcome::Freed(freed) => freed.into_bound_py_any(py),
        Outcome::Done | Outcome::Leader(None) | Outcome::OnceStatus(None) => Ok(py.None().into_bound(py)),
    }
}

/// A warning is only its text, as it goes to the log and not to the hook.
pub fn event(py: Python<'_>, event: Event) -> Value<'_> {
    let (waited, held, reason, cause) = match &event {
        Event::Warning(warning) => return warning.into_bound_py_any(py),
        Event::Acquired { waited, .. } => (Some(*waited), None, None, None),
        Event::GaveUp { waited, reason, .. } => (Some(*waited), None, Some(reason.as_str()), None),
        Event::Released { held, .. } => (None, Some(*held), None, None),
        Event::Lost { reason, .. } => (None, None, Some(reason.as_str()), None),
        Event::RenewalFailed { cause, .. } | Event::Unstored { cause, .. } => (None, None, None, Some(cause)),
        _ => (None, None, None, None),
    };
    let details = event.details();
    let time = details.and_then(|details| details.time.duration_since(UNIX_EPOCH).ok());
    record!(py, "Event", {
        type: event.kind(),
        name: event.name(),
        waited: seconds(waited),
        held: seconds(held),
        reason: reason,
        cause: cause,
        token: details.and_then(|details| details.token),
        label: details.and_then(|details| details.label.as_deref()),
        time: time.unwrap_or_default().as_secs_f64(),
    })
}
