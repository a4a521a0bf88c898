//! Which channel is heard on which server. Reconnects, failovers and slot moves are all the same repair.

use super::connection::{Awaited, Connection, Purpose};
use super::driver::{ConnectionId, Driver, Value};
use super::errors::Refusal;
use super::state::{Channel, News, Router};
use super::topology::ServerId;
use super::upkeep::BUSY_INTERVAL;

impl<D: Driver> Router<D> {
    pub(super) fn add_channel(&mut self, name: &str, is_sharded: bool) {
        let mut channel = Channel { is_sharded, listener: None };
        self.place(name, &mut channel);
        self.channels.insert(name.into(), channel);
        self.look_within(BUSY_INTERVAL);
    }

    pub(super) fn remove_channel(&mut self, name: &str) {
        if let Some(channel) = self.channels.remove(name) {
            self.tell_listener(name, &channel, ["UNSUBSCRIBE", "SUNSUBSCRIBE"]);
        }
    }

    pub(super) fn note_stray_channels(&mut self) {
        self.has_stray_channels = !self.channels.is_empty();
        if self.has_stray_channels {
            self.look_within(BUSY_INTERVAL);
        }
    }

    pub(super) fn place_channels(&mut self) {
        self.has_stray_channels = false;
        let mut channels = std::mem::take(&mut self.channels);
        for (name, channel) in &mut channels {
            self.place(name, channel);
        }
        self.channels = channels;
    }

    /// A channel whose listener is not open yet is placed when that opens.
    fn place(&mut self, name: &str, channel: &mut Channel) {
        let Some(server) = self.topology.owner_of(name) else { return };
        let listener = self.find_or_open(server, Purpose::Listener);
        if channel.listener != Some(listener)
            && self.connections.get(&listener).is_some_and(Connection::has_opened)
        {
            self.tell_listener(name, channel, ["UNSUBSCRIBE", "SUNSUBSCRIBE"]);
            channel.listener = Some(listener);
            self.tell_listener(name, channel, ["SUBSCRIBE", "SSUBSCRIBE"]);
        }
    }

    fn tell_listener(&mut self, name: &str, channel: &Channel, [plain, sharded]: [&str; 2]) {
        let Some((id, listener)) = channel.listener.and_then(|id| Some((id, self.connections.get_mut(&id)?)))
        else {
            return;
        };
        self.driver.send(id, &[plain, name]);
        if channel.is_sharded && self.topology.is_cluster() {
            self.driver.send(id, &[sharded, name]);
        }
        listener.expect(Awaited::Nothing, self.now);
    }

    /// A listener's replies and messages mingle, so each is known by its shape and not by its place.
    pub(super) fn on_push(&mut self, id: ConnectionId, server: ServerId, value: &Value) {
        match value.error().map(|error| (error, Refusal::of(error))) {
            Some((error, refusal)) if refusal.is_about_connection() => {
                return self.break_off_for(id, server, error);
            }
            Some((_, Refusal::Moved)) => return self.rediscover(),
            // Any other refusal stands: heartbeats serve those waiters instead.
            _ => {}
        }
        let Some([kind, name, payload]) = value.list() else { return };
        let (Some(kind), Some(name)) = (kind.text(), name.text()) else { return };
        match (kind, self.channels.get(name)) {
            ("message" | "smessage", _) => {
                self.news.push_back(News::Message(name.into(), payload.text().unwrap_or_default().into()));
            }
            ("subscribe" | "ssubscribe", Some(_)) => self.news.push_back(News::Subscribed(name.into())),
            // The server drops a sharded channel whose slot has moved.
            ("sunsubscribe", Some(channel)) if channel.listener == Some(id) => self.rediscover(),
            _ => {}
        }
    }
}
