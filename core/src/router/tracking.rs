//! Key tracking, by which a server says that a held key has changed.
//!
//! Each server that has tracked keys gets a connection that subscribes to its invalidations. The keys are read and renewed
//! in a lane of their own, whose connections have `CLIENT TRACKING` redirected to that listener. A server reports one
//! change for each read, so a key that has changed is read again. The same read shows whether the hold is still there, so
//! the engine hears only of a field that is missing.
//!
//! A renewal is a change too. But `NOLOOP` keeps a connection's own changes from being reported, and the script ends
//! by reading the key, so a renewal costs no message and no second read.
//!
//! ```text
//! Off --a key is due--> Opening --CLIENT ID, SUBSCRIBE-------------------> On
//!  ^-------------------a refusal, a broken connection, or no key left------+
//! ```

use std::time::Duration;

use smallvec::SmallVec;

use super::connection::{Awaited, Connection, Purpose, State};
use super::driver::{ConnectionId, Driver, Value};
use super::errors::Refusal;
use super::state::{News, Router};
use super::topology::ServerId;
use super::tracked::{Field, Stage};
use crate::{Failure, Lane, TrackedField};

const CHANNEL: &str = "__redis__:invalidate";
/// A key is read at most once in this time, however often it changes.
const ROUND: Duration = Duration::from_millis(100);
/// How many reads one server may owe.
const MAX_READS: usize = 10_000;
/// How long the connections are kept after the last key.
const LINGER: Duration = Duration::from_secs(5);
/// After this many failures in a row, the pause before the next try has grown to seven minutes. A refusal goes
/// straight there.
const MOST_FAILURES: u32 = 12;

impl<D: Driver> Router<D> {
    pub(super) fn track_field(&mut self, field: TrackedField) {
        self.tracked.add(field);
        self.look_for_next_round();
    }

    fn look_for_next_round(&mut self) {
        self.look_within(self.tracked.next_round - self.now);
    }

    /// Reads the keys that are due, and closes the connections once there have been no keys for a while.
    pub(super) fn tend_tracking(&mut self) {
        if !self.tracked.is_empty() {
            self.tracked.used_at = self.now;
        } else if self.now - self.tracked.used_at >= LINGER {
            for id in self.connections_where(|connection| connection.purpose == Purpose::Invalidations) {
                self.remove(id, &Failure::unanswered("no key is tracked"));
            }
        }
        if self.tracked.trackers.values().any(|tracker| tracker.stage != Stage::Off) {
            self.look_within(LINGER / 5);
        }
        if std::mem::take(&mut self.tracked.may_have_moved) {
            self.tracked.make_due_where(|key, server| self.topology.owner_of(key) != Some(server));
        }
        if self.tracked.due_count() == 0 {
            return;
        }
        if self.now < self.tracked.next_round {
            return self.look_for_next_round();
        }
        self.tracked.next_round = self.now + ROUND;
        for _ in 0..self.tracked.due_count().min(MAX_READS) {
            if let Some(key) = self.tracked.pop_due() {
                self.read_key(key);
            }
        }
        if self.tracked.due_count() > 0 {
            // Where every server has refused, there is nothing to do until one may be asked again.
            let trackers = self.tracked.trackers.values();
            let retry_at = trackers.map(|tracker| tracker.retry_at).min().unwrap_or_default();
            self.look_within((retry_at - self.now).clamp(ROUND, LINGER));
        }
    }

    fn read_key(&mut self, key: std::sync::Arc<str>) {
        let server = self.topology.owner_of(&key);
        let reader = server.and_then(|server| self.reader_of(server));
        let connection = reader.and_then(|id| self.connections.get_mut(&id));
        let Some((id, connection)) =
            reader.zip(connection).filter(|(_, each)| each.awaited.len() < MAX_READS)
        else {
            return self.tracked.put_off(key);
        };
        if let Some(fields) = self.tracked.read(&key, connection.server) {
            let names: SmallVec<[_; 1]> = fields.iter().map(|field| self.tracked.name_of(*field)).collect();
            let words = ["HMGET", &key].into_iter().chain(names.iter().map(String::as_str));
            self.driver.send(id, &words.collect::<SmallVec<[_; 3]>>());
            connection.expect(Awaited::Fields(key, fields), self.now);
        }
    }

    /// The connection that reads a server's keys, once tracking is on. This begins to set it up.
    fn reader_of(&mut self, server: ServerId) -> Option<ConnectionId> {
        let tracker = self.tracked.trackers.entry(server.0).or_default();
        match tracker.stage {
            Stage::On(_) => {
                // The one that renewals take, since their changes would be reported to any other.
                let waits = self.wanted_acks(server) > 0;
                let purpose =
                    if waits { Purpose::Waits(Lane::Tracking) } else { Purpose::Scripts(Lane::Tracking) };
                let id = self.find_or_open(server, purpose, None);
                return self.redirect_tracking(id).then_some(id);
            }
            Stage::Off if tracker.retry_at <= self.now => {
                tracker.stage = Stage::Opening(None);
                self.find_or_open(server, Purpose::Invalidations, None);
            }
            Stage::Off | Stage::Opening(_) => {}
        }
        None
    }

    /// Has the keys that an open connection of the tracking lane reads reported to the listener. Says whether they are.
    pub(super) fn redirect_tracking(&mut self, id: ConnectionId) -> bool {
        let is_ready = |each: &&mut Connection| each.purpose.is_tracking() && each.state == State::Open;
        let Some(connection) = self.connections.get_mut(&id).filter(is_ready) else { return false };
        let Some(listener) = self.tracked.listener_of(connection.server) else { return false };
        if connection.redirect.replace(listener) != Some(listener) {
            let mut digits = itoa::Buffer::new();
            self.driver
                .send(id, &["CLIENT", "TRACKING", "ON", "REDIRECT", digits.format(listener), "NOLOOP"]);
            connection.expect(Awaited::Tracking, self.now);
        }
        true
    }

    pub(super) fn on_tracking_opened(&mut self, id: ConnectionId) {
        match self.connections.get_mut(&id) {
            Some(connection) if connection.purpose == Purpose::Invalidations => {
                self.driver.send(id, &["CLIENT", "ID"]);
                connection.expect(Awaited::Tracking, self.now);
            }
            _ => self.read_keys_now(),
        }
    }

    fn read_keys_now(&mut self) {
        self.tracked.next_round = self.now;
        self.look_for_next_round();
    }

    /// Takes a reply or a message on the listener.
    pub(super) fn on_invalidations_value(&mut self, id: ConnectionId, server: ServerId, value: &Value) {
        let Some(connection) = self.connections.get_mut(&id) else { return };
        if let Some(error) = value.error().filter(|error| Refusal::of(error).is_about_connection()) {
            return self.break_off_for(id, server, error);
        }
        if let Some([kind, _, keys]) = value.list()
            && kind.text() != Some("subscribe")
        {
            return self.on_invalidation(server, keys);
        }
        let tracker = self.tracked.trackers.entry(server.0).or_default();
        match (connection.awaited.pop_front(), tracker.stage) {
            (Some(Awaited::Tracking), _) if value.error().is_some() => self.on_tracking_refused(server),
            (Some(Awaited::Tracking), Stage::Opening(None)) => {
                tracker.stage = Stage::Opening(Some(value.number().unwrap_or_default()));
                self.driver.send(id, &["SUBSCRIBE", CHANNEL]);
                connection.expect(Awaited::Tracking, self.now);
            }
            (Some(Awaited::Tracking), Stage::Opening(Some(listener))) => {
                tracker.stage = Stage::On(listener);
                self.read_keys_now();
            }
            _ => {}
        }
    }

    /// Takes the reply to `CLIENT TRACKING`.
    pub(super) fn on_tracking_begun(&mut self, server: ServerId, value: &Value) {
        match value.error().map(Refusal::of) {
            None => self.tracked.trackers.entry(server.0).or_default().failures = 0,
            // The listener may have gone meanwhile, and the refusal be about that.
            Some(_) if self.tracked.listener_of(server).is_none() => {}
            Some(refusal) if refusal.is_about_connection() => {
                self.end_tracking(server, &self.silence(server))
            }
            Some(_) => self.on_tracking_refused(server),
        }
    }

    fn on_tracking_refused(&mut self, server: ServerId) {
        self.tracked.trackers.entry(server.0).or_default().failures = MOST_FAILURES;
        self.end_tracking(server, &Failure::unanswered("key tracking is refused"));
    }

    /// Takes the reply to the read of a key.
    pub(super) fn on_fields(&mut self, key: &str, fields: &[Field], value: &Value) {
        for (index, &field) in fields.iter().enumerate() {
            if self.tracked.is_missing(field, value.list().and_then(|values| values.get(index))) {
                self.news.push_back(News::FieldMissing(field.id));
            }
        }
        // A read that is refused or redirected tracks nothing. The pause keeps that from becoming a loop.
        if value.error().is_some() {
            self.tracked.make_due(key);
            self.tracked.next_round = self.now + ROUND * 5;
            self.look_for_next_round();
        }
    }

    /// A flush names no key. A client library may give the one key of a message as text, and a flush as no text.
    fn on_invalidation(&mut self, server: ServerId, keys: &Value) {
        match keys {
            Value::List(keys) => {
                keys.iter().filter_map(Value::text).for_each(|key| self.tracked.make_due(key))
            }
            Value::Text(key) if !key.is_empty() => self.tracked.make_due(key),
            _ => self.tracked.make_due_where(|_, tracked_by| tracked_by == server),
        }
        self.look_for_next_round();
    }

    /// Follows the end of any of the connections. Those of the lane may owe renewals, so they are closed once idle.
    pub(super) fn end_tracking(&mut self, server: ServerId, failure: &Failure) {
        let tracker = self.tracked.trackers.entry(server.0).or_default();
        if std::mem::take(&mut tracker.stage) == Stage::Off {
            return;
        }
        tracker.retry_at = self.now + ROUND * (1 << tracker.failures);
        tracker.failures = (tracker.failures + 1).min(MOST_FAILURES);
        if let Some(id) = self.find(server, Purpose::Invalidations, None) {
            self.remove(id, failure);
        }
        self.tracked.make_due_where(|_, tracked_by| tracked_by == server);
        self.look_for_next_round();
    }
}
