//! Every deadline of the engine, behind the transport's one alarm.

use std::collections::BTreeSet;
use std::time::Duration;

use rustc_hash::FxHashMap as Map;

use super::ids::{OperationId, OwnerId};
use crate::{Id, Instant, RequestId};

/// A timer this late means that the process itself was not running.
const PAUSE: Duration = Duration::from_millis(500);

/// What a timer is for. Each is set for one time at most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Timer {
    /// A grant's next renewal, or its expiry.
    Grant(OwnerId),
    /// Stands for the timers of the grants in a request for renewals, while that is out.
    Renewals(RequestId),
    /// An attempt's next request, or the end of its wait.
    Attempt(OwnerId),
    /// An operation's next request, or when it gives up.
    Operation(OperationId),
    /// The end of a hold's wait for its turn to re-enter.
    Turn(Id),
    /// The next look over the waiters.
    LongWaits,
    /// The next step through the renewals that were put off.
    Backlog,
    /// The next checks of the long holds.
    Checks,
    /// Unsubscribing from the channels that nobody needs.
    Channels,
    /// Saying what has been restored.
    Restored,
    /// The next step of closing.
    Close,
}

#[derive(Default)]
pub(crate) struct Timers {
    by_time: BTreeSet<(Instant, Timer)>,
    time_of: Map<Timer, Instant>,
    /// When the transport's alarm will ring.
    alarm: Option<Instant>,
}

impl Timers {
    pub fn set(&mut self, timer: Timer, at: Instant) {
        if let Some(before) = self.time_of.insert(timer, at) {
            self.by_time.remove(&(before, timer));
        }
        self.by_time.insert((at, timer));
    }

    pub fn set_no_later(&mut self, timer: Timer, at: Instant) {
        if self.time_of.get(&timer).is_none_or(|before| at < *before) {
            self.set(timer, at);
        }
    }

    pub fn is_set(&self, timer: Timer) -> bool {
        self.time_of.contains_key(&timer)
    }

    pub fn clear(&mut self, timer: Timer) {
        if let Some(at) = self.time_of.remove(&timer) {
            self.by_time.remove(&(at, timer));
        }
    }

    pub fn all(&self) -> impl Iterator<Item = Timer> {
        self.by_time.iter().map(|(_, timer)| *timer)
    }

    /// The next timer that is due, and whether the process slept through it.
    pub fn pop_due(&mut self, now: Instant) -> Option<(Timer, bool)> {
        let &(at, timer) = self.by_time.first().filter(|(at, _)| *at <= now)?;
        self.clear(timer);
        Some((timer, now - at > PAUSE))
    }

    pub fn note_alarm_rang(&mut self) {
        self.alarm = None;
    }

    /// The time to set the alarm to, if it has to ring sooner. It is never put back: ringing early is harmless,
    /// and setting it may wake a thread.
    pub fn take_earlier_alarm(&mut self) -> Option<Instant> {
        let &(at, _) = self.by_time.first().filter(|(at, _)| *at < self.alarm.unwrap_or(Instant::NEVER))?;
        self.alarm = Some(at);
        self.alarm
    }
}
