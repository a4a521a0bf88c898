//! The engine's results as Python values. Their classes are written in Python.

use std::time::{Duration, UNIX_EPOCH};

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict, PyTuple};
use watchlock_runtime::core::Outcome;
use watchlock_runtime::core::{Error, Event, Holder, HolderStatus, LockKind, LossReason, Status};

type Value<'py> = PyResult<Bound<'py, PyAny>>;

/// An instance of a class in `watchlock._records`, from `field: value` pairs.
macro_rules! record {
    ($py:expr, $class:literal, { $($field:ident: $value:expr),* $(,)? }) => {
        record($py, $class, [$((stringify!($field), $value.into_bound_py_any($py)?)),*].into_py_dict($py)?)
    };
}

pub fn record<'py>(py: Python<'py>, class: &str, fields: Bound<'py, PyDict>) -> Value<'py> {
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
        Outcome::Freed(freed) => freed.into_bound_py_any(py),
        Outcome::Done | Outcome::Leader(None) => Ok(py.None().into_bound(py)),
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

fn status(py: Python<'_>, status: Status) -> Value<'_> {
    let holders = status.holders.into_iter().map(|each| holder_status(py, each));
    record!(py, "Status", {
        locked: status.locked,
        kind: status.kind.map(LockKind::as_str),
        holder: status.holder.map(|first| holder(py, first)).transpose()?,
        hold_count: status.hold_count,
        token: status.token,
        time_left: seconds(status.time_left),
        age: seconds(status.age),
        waiters: status.waiters,
        permits: status.permits,
        holders: PyTuple::new(py, holders.collect::<PyResult<Vec<_>>>()?)?,
    })
}

fn holder_status(py: Python<'_>, status: HolderStatus) -> Value<'_> {
    record!(py, "HolderStatus", {
        holder: status.holder.map(|process| holder(py, process)).transpose()?,
        count: status.count,
        token: status.token,
        time_left: seconds(status.time_left),
    })
}

fn holder(py: Python<'_>, holder: Holder) -> Value<'_> {
    record!(py, "Holder", { host: holder.host, pid: holder.pid, label: holder.label })
}

fn seconds(time: Option<Duration>) -> Option<f64> {
    time.map(|time| time.as_secs_f64())
}
