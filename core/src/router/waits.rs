//! Sending `WAIT`.
//!
//! Redis answers it as soon as the replicas have acknowledged. Dragonfly looks once, and then only every 100 ms. But
//! `WAIT 0` gives the same count without waiting, so where `WAIT` has been that slow the client first looks for itself
//! a few times.

use std::time::Duration;

use super::connection::{Awaited, ReplicaWait, State};
use super::driver::{ConnectionId, Driver, Value};
use super::state::Router;
use crate::Instant;
use crate::host::time::millis;

/// A `WAIT` that succeeds after this long on the server may have slept through the acknowledgement.
const SLOW: Duration = Duration::from_millis(90);
/// Looks follow each other at once, up to this many or for this long.
const MAX_LOOKS: u8 = 16;
const LOOKING_TIME: Duration = Duration::from_millis(20);
/// After looking in vain for this many writes in a row, it is the replica that is slow, and the client stops for `REST`.
const MAX_MISSES: u8 = 4;
const REST: Duration = Duration::from_secs(60);

/// Whether looking pays on one server.
#[derive(Default)]
pub(super) struct Looking {
    misses_left: u8,
    rests_until: Instant,
}

impl Looking {
    pub fn is_on(&self) -> bool {
        self.misses_left > 0
    }

    /// How many looks a new write begins with.
    pub fn looks(&self) -> u8 {
        if self.is_on() { MAX_LOOKS } else { 0 }
    }

    fn note_miss(&mut self, now: Instant) {
        self.misses_left = self.misses_left.saturating_sub(1);
        if !self.is_on() {
            self.rests_until = now + REST;
        }
    }
}

impl<D: Driver> Router<D> {
    pub(super) fn send_wait(&mut self, id: ConnectionId, wait: ReplicaWait) {
        let Some(connection) = self.connections.get_mut(&id) else { return };
        let (wanted, timeout) = if wait.looks > 0 { (0, 1) } else { (wait.wanted, millis(wait.timeout)) };
        self.driver
            .send(id, &["WAIT", itoa::Buffer::new().format(wanted), itoa::Buffer::new().format(timeout)]);
        connection.expect(Awaited::Wait(wait), self.now);
        connection.waits += 1;
    }

    pub(super) fn on_wait_reply(&mut self, id: ConnectionId, wait: ReplicaWait, answer: &Value) {
        let Some(connection) = self.connections.get_mut(&id) else { return };
        connection.waits -= 1;
        let (server, is_retired) = (connection.server, connection.state == State::Retired);
        let round_trip = self.servers[server].info.as_ref().map_or(Duration::ZERO, |info| info.round_trip);
        let (looking, took) = (&mut self.servers[server].replicas.looking, self.now - wait.sent_at);
        match answer.number::<u32>().filter(|_| !is_retired).map(|count| count >= wait.wanted) {
            Some(false) if wait.looks > 1 && took < LOOKING_TIME + round_trip * 2 => {
                return self.send_wait(id, ReplicaWait { looks: wait.looks - 1, ..wait });
            }
            Some(false) if wait.looks > 0 => {
                looking.note_miss(self.now);
                return self.send_wait(id, ReplicaWait { looks: 0, sent_at: self.now, ..wait });
            }
            Some(true) if wait.looks > 0 => looking.misses_left = MAX_MISSES,
            Some(true)
                if took >= SLOW + round_trip && !looking.is_on() && looking.rests_until <= self.now =>
            {
                looking.misses_left = MAX_MISSES;
            }
            _ => {}
        }
        let replies = std::mem::take(&mut connection.replies);
        self.ready.push(id);
        self.on_wait(server, wait, replies, answer, is_retired);
    }
}
