//! Sending a request until it is answered. Each sending is a *copy*, and several may be on their way at once.
//!
//! ```text
//! due --await_reply--> waiting --receive, succeed--> due at the sender's choice
//!  ^                      |
//!  +--time_out, or fail---+
//! ```

use std::time::Duration;

use super::in_flight::Sent;
use crate::host::transport::Fate;
use crate::{Ack, Cause, ClientConfig, Error, Failure, Instant, Reply, RequestId};

const FIRST_DELAY: Duration = Duration::from_millis(5);
const LONGEST_DELAY: Duration = Duration::from_millis(250);
/// However near its deadline, a copy is waited for this long. Each time-out costs the connection.
const SHORTEST_WAIT: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(crate) struct Retry {
    /// When to send or, with a copy out, when to stop waiting for it.
    due: Instant,
    /// The copy that is waited for, and when it was sent.
    awaited: Option<(RequestId, Instant)>,
    /// Copies that may still run.
    unanswered: u32,
    /// Copies that ran, or may have.
    runs: u32,
    /// Since when an answer has been owed.
    owed_since: Option<Instant>,
    failures: Option<Box<Failures>>,
    /// When news came that the last copy cannot have taken into account.
    woken_at: Option<Instant>,
}

/// What has gone wrong since the last answer.
#[derive(Default)]
struct Failures {
    count: u32,
    /// How many of them were time-outs.
    silences: u32,
    /// When the copy that last timed out was sent.
    silent_since: Option<Instant>,
    last: Option<Failure>,
}

impl Retry {
    pub fn is_waiting(&self) -> bool {
        self.awaited.is_some()
    }

    pub fn due(&self) -> Instant {
        self.due
    }

    pub fn is_due(&self, now: Instant) -> bool {
        self.due <= now
    }

    pub fn unanswered(&self) -> u32 {
        self.unanswered
    }

    pub fn runs(&self) -> u32 {
        self.runs
    }

    pub fn failures(&self) -> u32 {
        self.failures.as_ref().map_or(0, |failures| failures.count)
    }

    /// Why there is no answer.
    pub fn cause(&self) -> &str {
        match &self.failures {
            Some(failures) => failures.last.as_ref().map_or("no reply in time", Failure::cause),
            None => "no reply",
        }
    }

    pub fn unavailable(&self) -> Error {
        let last = self.failures.as_ref().and_then(|failures| failures.last.as_ref());
        let message = format!("Redis is unavailable: {}", self.cause());
        Error::unavailable(last.map_or(Cause::Other, Failure::kind), message)
    }

    /// When `limit` without an answer will have passed.
    pub fn overdue_at(&self, limit: Option<Duration>) -> Instant {
        (self.owed_since.zip(limit)).map_or(Instant::NEVER, |(since, limit)| since + limit)
    }

    /// Time for which the process was not running is not held against Redis.
    pub fn forgive_pause(&mut self, now: Instant) {
        self.owed_since = self.owed_since.map(|_| now);
    }

    pub fn is_woken(&self) -> bool {
        self.woken_at.is_some()
    }

    /// Makes another copy due: now, or when the one that is out has been answered. Says whether that is now.
    pub fn wake(&mut self, now: Instant) -> bool {
        self.woken_at = Some(now);
        if !self.is_waiting() {
            self.due = now;
        }
        !self.is_waiting()
    }

    /// Waits, up to `longest`, for a copy that is being sent: longer after each silence, so as not to flood a slow
    /// server, but ever shorter towards the `deadline`, since a server that is back in time has to be reached in time.
    /// Gives the time of an earlier copy that got no reply.
    pub fn await_reply(
        &mut self,
        sent: &Sent,
        config: &ClientConfig,
        ack: Option<Ack>,
        longest: Duration,
        deadline: Instant,
    ) -> Option<Instant> {
        let mut timeout = config.command_timeout;
        if let Some(ack) = ack {
            timeout = timeout.max(ack.timeout * 3 / 2);
        }
        if let Some(failures) = &self.failures {
            let left = deadline - sent.at;
            timeout = (timeout * (1 << failures.silences.min(2))).min((left / 3).max(SHORTEST_WAIT));
        }
        self.due = sent.at + timeout.min(longest);
        self.owed_since.get_or_insert(sent.at);
        self.woken_at = None;
        self.unanswered += 1;
        self.runs += 1;
        self.awaited = Some((sent.id, sent.at));
        self.failures.as_mut()?.silent_since.take()
    }

    /// Stops waiting for a copy whose time is up, and says so. Its reply still counts if it comes.
    pub fn time_out(&mut self, now: Instant) -> bool {
        let Some((_, sent_at)) = self.awaited.take_if(|_| self.due <= now) else { return false };
        let failures = self.failures.get_or_insert_default();
        failures.count += 1;
        failures.silences += 1;
        failures.silent_since = Some(sent_at);
        true
    }

    /// Makes another copy due, without holding the silence against the connection. The earlier reply still counts.
    pub fn repeat(&mut self, now: Instant) {
        (self.awaited, self.due) = (None, now);
    }

    /// Takes the result of any copy, and says whether it was the awaited one. `succeed` or `fail` comes next.
    pub fn receive(&mut self, sent: &Sent, result: &Result<Reply, Failure>) -> bool {
        let fate = result.as_ref().map_or_else(|failure| failure.fate, |_| Fate::Ended);
        self.unanswered -= u32::from(fate != Fate::Unknown);
        self.runs -= u32::from(fate == Fate::NeverRan);
        self.awaited.take_if(|(id, _)| *id == sent.id).is_some()
    }

    /// Forgets the failures. Unless a copy is still out, the next request is due at `next`, or at once if woken.
    pub fn succeed(&mut self, next: Instant) {
        self.failures = None;
        self.owed_since = None;
        if !self.is_waiting() {
            self.due = self.woken_at.unwrap_or(next);
        }
    }

    /// Backs off, by at most `longest`.
    pub fn fail(&mut self, now: Instant, failure: Failure, longest: Duration) {
        self.owed_since.get_or_insert(now);
        let failures = self.failures.get_or_insert_default();
        let delay = FIRST_DELAY * (1 << failures.count.min(6));
        failures.count += 1;
        failures.last = Some(failure);
        if self.awaited.is_none() {
            self.due = now + delay.min(LONGEST_DELAY).min(longest);
        }
    }
}

/// A write counts only once the transport has found that it would survive a failover.
pub(crate) fn require_replicas(reply: &Reply) -> Result<(), Failure> {
    reply.shortfall.clone().map_or(Ok(()), Err)
}
