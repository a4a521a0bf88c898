//! Statuses as Python values.

use std::time::Duration;

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyTuple};
use watchlock_runtime::core::{Holder, HolderStatus, Listing, LockKind, OnceStatus, Status, Waiter};

use crate::values::{Value, record};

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

pub fn seconds(time: Option<Duration>) -> Option<f64> {
    time.map(|time| time.as_secs_f64())
}
