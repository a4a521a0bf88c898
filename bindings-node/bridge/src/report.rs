//! Statuses, in JavaScript's spelling and units.

use serde::Serialize;
use watchlock_core::{Holder, Listing, LockKind, OnceStatus, Status, Waiter};

use crate::output::millis;

#[derive(Serialize)]
pub(crate) struct Process {
    host: String,
    pid: u32,
    label: Option<String>,
}

impl From<Holder> for Process {
    fn from(Holder { host, pid, label }: Holder) -> Self {
        Self { host, pid, label }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Report {
    name: String,
    locked: bool,
    kind: Option<&'static str>,
    holder: Option<Process>,
    hold_count: u64,
    token: Option<u64>,
    time_left: Option<f64>,
    age: Option<f64>,
    waiters: u64,
    permits: Option<u32>,
    holders: Vec<HolderReport>,
    waiting: Vec<WaiterReport>,
    deadlocks: Vec<Vec<WaiterReport>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct HolderReport {
    holder: Option<Process>,
    count: u64,
    token: Option<u64>,
    time_left: Option<f64>,
}

impl From<Status> for Report {
    fn from(status: Status) -> Self {
        let holders = status.holders.into_iter().map(|each| HolderReport {
            holder: each.holder.map(Process::from),
            count: each.count,
            token: each.token,
            time_left: each.time_left.map(millis),
        });
        Self {
            name: status.name,
            locked: status.locked,
            kind: status.kind.map(LockKind::as_str),
            holder: status.holder.map(Process::from),
            hold_count: status.hold_count,
            token: status.token,
            time_left: status.time_left.map(millis),
            age: status.age.map(millis),
            waiters: status.waiters,
            permits: status.permits,
            holders: holders.collect(),
            waiting: waiters(status.waiting),
            deadlocks: deadlocks(status.deadlocks),
        }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct OnceReport {
    key: String,
    state: &'static str,
    holder: Option<Process>,
    token: u64,
    attempt: u32,
    age: Option<f64>,
    time_left: Option<f64>,
    error: Option<String>,
    waiting: Vec<WaiterReport>,
    deadlocks: Vec<Vec<WaiterReport>>,
}

impl From<OnceStatus> for OnceReport {
    fn from(status: OnceStatus) -> Self {
        Self {
            key: status.key,
            state: status.state.as_str(),
            holder: status.holder.map(Process::from),
            token: status.token,
            attempt: status.attempt,
            age: status.age.map(millis),
            time_left: status.time_left.map(millis),
            error: status.error,
            waiting: waiters(status.waiting),
            deadlocks: deadlocks(status.deadlocks),
        }
    }
}

#[derive(Serialize)]
pub(crate) struct ListingReport {
    locks: Vec<Report>,
    once: Vec<OnceReport>,
    deadlocks: Vec<Vec<WaiterReport>>,
}

impl From<Listing> for ListingReport {
    fn from(listing: Listing) -> Self {
        Self {
            locks: listing.locks.into_iter().map(Report::from).collect(),
            once: listing.once.into_iter().map(OnceReport::from).collect(),
            deadlocks: deadlocks(listing.deadlocks),
        }
    }
}

#[derive(Serialize)]
struct WaiterReport {
    name: String,
    kind: Option<&'static str>,
    label: Option<String>,
    host: String,
    pid: u32,
    waited: Option<f64>,
    holds: Vec<String>,
}

fn waiters(waiters: Vec<Waiter>) -> Vec<WaiterReport> {
    let report = |Waiter { name, kind, label, host, pid, waited, holds, .. }| {
        let (kind, waited) = (kind.map(LockKind::as_str), waited.map(millis));
        WaiterReport { name, kind, label, host, pid, waited, holds }
    };
    waiters.into_iter().map(report).collect()
}

fn deadlocks(deadlocks: Vec<Vec<Waiter>>) -> Vec<Vec<WaiterReport>> {
    deadlocks.into_iter().map(waiters).collect()
}
