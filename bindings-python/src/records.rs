//! Statuses, events and counters, as instances of the classes in `_records.py`.

use std::time::{Duration, UNIX_EPOCH};

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{IntoPyDict, PyTuple, PyType};
use pyo3::{IntoPyObjectExt, intern};
use watchlock_runtime::core::{
    Event, Holder, HolderStatus, Leader, Listing, LockKind, OnceStatus, Stats, Status, Waiter,
};

use crate::calling::call_with_tuple;

pub type Value<'py> = PyResult<Bound<'py, PyAny>>;

/// An instance of a class in `watchlock._records`, from `field: value` pairs or from a list of them.
macro_rules! record {
    ($py:expr, $class:literal, { $($field:ident: $value:expr),* $(,)? }) => {
        record!($py, $class, [$((intern!($py, stringify!($field)), $value.into_bound_py_any($py)?)),*])
    };
    ($py:expr, $class:literal, $fields:expr) => {{
        static CLASS: PyOnceLock<Py<PyType>> = PyOnceLock::new();
        let class = CLASS.import($py, "watchlock._records", $class)?;
        call_with_tuple(class, &PyTuple::empty($py), Some(&$fields.into_py_dict($py)?))
    }};
}

pub fn status(py: Python<'_>, status: Status) -> Value<'_> {
    record!(py, "Status", {
        name: status.name,
        locked: status.locked,
        kind: status.kind.map(LockKind::as_str),
        holder: status.holder.map(|first| holder(py, first)).transpose()?,
        hold_count: status.hold_count,
        token: status.token,
        time_left: seconds(status.time_left),
        age: seconds(status.age),
        waiters: status.waiters,
        permits: status.permits,
        holders: tuple(py, status.holders, holder_status)?,
        waiting: waiters(py, status.waiting)?,
        deadlocks: tuple(py, status.deadlocks, waiters)?,
    })
}

pub fn once_status(py: Python<'_>, status: OnceStatus) -> Value<'_> {
    record!(py, "OnceStatus", {
        key: status.key,
        state: status.state.as_str(),
        holder: status.holder.map(|runner| holder(py, runner)).transpose()?,
        token: status.token,
        attempt: status.attempt,
        age: seconds(status.age),
        time_left: seconds(status.time_left),
        error: status.error,
        method: status.method,
        path: status.path,
        waiting: waiters(py, status.waiting)?,
        deadlocks: tuple(py, status.deadlocks, waiters)?,
    })
}

pub fn listing(py: Python<'_>, listing: Listing) -> Value<'_> {
    record!(py, "Listing", {
        locks: tuple(py, listing.locks, status)?,
        once: tuple(py, listing.once, once_status)?,
        deadlocks: tuple(py, listing.deadlocks, waiters)?,
    })
}

pub fn holder(py: Python<'_>, holder: Holder) -> Value<'_> {
    record!(py, "Holder", { host: holder.host, pid: holder.pid, label: holder.label })
}

pub fn leader(py: Python<'_>, leader: Leader) -> Value<'_> {
    record!(py, "Leader", { value: leader.value, token: leader.token, holder: holder(py, leader.holder)? })
}

pub fn stats(py: Python<'_>, stats: Stats) -> Value<'_> {
    record!(py, "Stats", stats.entries())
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
    let restored = if let Event::Restored { counts, .. } = &event { Some(*counts) } else { None };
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
        holds: restored.map(|counts| counts.holds),
        results: restored.map(|counts| counts.results),
        releases: restored.map(|counts| counts.releases),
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

fn waiters(py: Python<'_>, waiters: Vec<Waiter>) -> Value<'_> {
    tuple(py, waiters, |py, waiter| {
        record!(py, "Waiter", {
            name: waiter.name,
            kind: waiter.kind.map(LockKind::as_str),
            label: waiter.label,
            host: waiter.host,
            pid: waiter.pid,
            waited: seconds(waiter.waited),
            holds: PyTuple::new(py, waiter.holds)?,
        })
    })
}

fn tuple<'py, T>(py: Python<'py>, items: Vec<T>, convert: fn(Python<'py>, T) -> Value<'py>) -> Value<'py> {
    let items: PyResult<Vec<_>> = items.into_iter().map(|item| convert(py, item)).collect();
    Ok(PyTuple::new(py, items?)?.into_any())
}

fn seconds(time: Option<Duration>) -> Option<f64> {
    time.map(|time| time.as_secs_f64())
}
