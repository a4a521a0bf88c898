//! The transport, with the timers and the requests in flight.

use std::collections::BTreeSet;
use std::time::Duration;

use rustc_hash::FxHashMap as Map;

use super::Identity;
use crate::{ClientConfig, Error, Id, Instant, Notice, Outcome, Request, RequestId, Transport};

/// A timer this late means that the process itself was not running.
const PAUSE: Duration = Duration::from_millis(500);

/// What a timer or a request belongs to. Each has at most one timer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Subject {
    Grant(Id),
    Attempt(Id),
    Errand(Id),
    Turn(Id),
    Renewals,
    Channels,
    Close,
}

pub(super) struct Sent {
    pub id: RequestId,
    pub subject: Subject,
    pub at: Instant,
    /// The TTL that the request sets.
    pub ttl: Duration,
}

pub(super) struct Link<T> {
    pub transport: T,
    pub config: ClientConfig,
    pub uuid: String,
    /// "<pid> <host>", as stored with a hold.
    pub holder: String,
    pub is_cluster: bool,
    /// Read on entry, so it is never later than the sending of a request stamped with it.
    pub now: Instant,
    last_id: Id,
    in_flight: Map<RequestId, Sent>,
    timers: BTreeSet<(Instant, Subject)>,
    timer_of: Map<Subject, Instant>,
    armed: Instant,
}

impl<T: Transport> Link<T> {
    pub fn new(transport: T, config: ClientConfig, identity: Identity) -> Self {
        let host = identity.host.replace(char::is_control, "?");
        Self {
            now: transport.now(),
            transport,
            config,
            uuid: identity.uuid,
            holder: format!("{} {host}", identity.pid),
            is_cluster: true,
            last_id: 0,
            in_flight: Map::default(),
            timers: BTreeSet::new(),
            timer_of: Map::default(),
            armed: Instant::NEVER,
        }
    }

    pub fn read_clock(&mut self) {
        self.now = self.transport.now();
    }

    pub fn next_id(&mut self) -> Id {
        self.last_id += 1;
        self.last_id
    }

    pub fn send(&mut self, subject: Subject, ttl: Duration, request: Request) {
        let (id, at) = (request.id, self.now);
        self.in_flight.insert(id, Sent { id, subject, at, ttl });
        self.transport.send(request);
    }

    pub fn sent_at(&self, id: RequestId) -> Option<Instant> {
        self.in_flight.get(&id).map(|sent| sent.at)
    }

    pub fn take_sent(&mut self, id: RequestId) -> Option<Sent> {
        self.in_flight.remove(&id)
    }

    pub fn finish(&mut self, mailbox: &T::Mailbox, call: Id, result: Result<Outcome, Error>) {
        self.transport.deliver(mailbox, Notice::Finished(call, result));
    }

    pub fn set_timer(&mut self, subject: Subject, at: Instant) {
        if let Some(before) = self.timer_of.insert(subject, at) {
            self.timers.remove(&(before, subject));
        }
        self.timers.insert((at, subject));
    }

    pub fn has_timer(&self, subject: Subject) -> bool {
        self.timer_of.contains_key(&subject)
    }

    pub fn clear_timer(&mut self, subject: Subject) {
        if let Some(at) = self.timer_of.remove(&subject) {
            self.timers.remove(&(at, subject));
        }
    }

    /// The next timer that is due, and whether the process slept through it.
    pub fn pop_due(&mut self) -> Option<(Subject, bool)> {
        let &(at, subject) = self.timers.first().filter(|(at, _)| *at <= self.now)?;
        self.clear_timer(subject);
        Some((subject, self.now - at > PAUSE))
    }

    pub fn disarm(&mut self) {
        self.armed = Instant::NEVER;
    }

    /// Only ever moves the alarm forward: an early one is harmless, and setting it may wake a thread.
    pub fn arm(&mut self) {
        if let Some(&(at, _)) = self.timers.first().filter(|(at, _)| *at < self.armed) {
            self.armed = at;
            self.transport.wake_at(at);
        }
    }
}
