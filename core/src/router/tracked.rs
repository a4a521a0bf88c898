//! The data of key tracking: which keys are tracked, which have to be read, and how far each server is set up.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::driver::Value;
use super::topology::ServerId;
use crate::host::transport::Layout;
use crate::{Instant, TrackedField, TrackingId};

#[derive(Default)]
pub(super) struct TrackedKeys {
    keys: FxHashMap<Arc<str>, TrackedKey>,
    /// How the id of every owner begins.
    client: Arc<str>,
    /// The keys that have to be read, oldest first. Some may no longer be tracked.
    due: VecDeque<Arc<str>>,
    /// By the index of the server.
    pub trackers: BTreeMap<usize, Tracker>,
    /// The topology has changed, or may have.
    pub may_have_moved: bool,
    /// No key is read again before then.
    pub next_round: Instant,
    /// When there was last a key to track.
    pub used_at: Instant,
}

#[derive(Default)]
struct TrackedKey {
    /// In the order of their ids, so that one of a great many is found quickly.
    fields: Fields,
    /// The server that will report its next change. `None` while it is due.
    server: Option<ServerId>,
}

pub(super) type Fields = SmallVec<[Field; 1]>;

#[derive(Clone, Copy)]
pub(super) struct Field {
    pub id: TrackingId,
    layout: Layout,
}

/// One server's part.
#[derive(Default)]
pub(super) struct Tracker {
    pub stage: Stage,
    /// How often it has ended since the server last agreed to track.
    pub failures: u32,
    /// It is not opened again before then.
    pub retry_at: Instant,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Stage {
    #[default]
    Off,
    /// With the server's id for the listener, once that is known.
    Opening(Option<u64>),
    /// With that id.
    On(u64),
}

impl TrackedKeys {
    pub fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    /// The server's id for its listener, while tracking is on.
    pub fn listener_of(&self, server: ServerId) -> Option<u64> {
        if let Stage::On(listener) = self.trackers.get(&server.0)?.stage { Some(listener) } else { None }
    }

    pub fn is_off(&self, server: ServerId) -> bool {
        self.trackers.get(&server.0).is_none_or(|tracker| tracker.stage == Stage::Off)
    }

    pub fn due_count(&self) -> usize {
        self.due.len()
    }

    pub fn add(&mut self, TrackedField { id, key, client, layout }: TrackedField) {
        self.client = client;
        let tracked = self.keys.entry(key.clone()).or_default();
        if tracked.server.take().is_some() || tracked.fields.is_empty() {
            self.due.push_back(key);
        }
        let index = tracked.fields.partition_point(|each| each.id < id);
        tracked.fields.insert(index, Field { id, layout });
    }

    pub fn remove(&mut self, key: &str, id: TrackingId) {
        let Some(tracked) = self.keys.get_mut(key) else { return };
        if let Ok(index) = tracked.fields.binary_search_by_key(&id, |each| each.id) {
            tracked.fields.remove(index);
        }
        if tracked.fields.is_empty() {
            self.keys.remove(key);
        }
    }

    pub fn make_due(&mut self, key: &str) {
        if self.keys.get_mut(key).and_then(|tracked| tracked.server.take()).is_some() {
            self.due.extend(self.keys.get_key_value(key).map(|(key, _)| key.clone()));
        }
    }

    /// `is_affected` is given each key, and the server that tracks it.
    pub fn make_due_where(&mut self, is_affected: impl Fn(&str, ServerId) -> bool) {
        for (key, tracked) in &mut self.keys {
            if tracked.server.take_if(|server| is_affected(key, *server)).is_some() {
                self.due.push_back(key.clone());
            }
        }
    }

    /// The oldest key in the queue, unless that is no longer due.
    pub fn pop_due(&mut self) -> Option<Arc<str>> {
        self.due.pop_front().filter(|key| self.keys.get(key).is_some_and(|tracked| tracked.server.is_none()))
    }

    pub fn put_off(&mut self, key: Arc<str>) {
        self.due.push_back(key);
    }

    /// Takes a key as read on this server, and gives its fields.
    pub fn read(&mut self, key: &str, server: ServerId) -> Option<Fields> {
        let tracked = self.keys.get_mut(key)?;
        tracked.server = Some(server);
        Some(tracked.fields.clone())
    }

    pub fn name_of(&self, field: Field) -> String {
        match field.layout {
            Layout::Hold => self.owner(field.id, ""),
            Layout::Writer => self.owner(field.id, ":write"),
            Layout::Once => "owner".into(),
        }
    }

    /// Whether `found` is not what a field should hold.
    pub fn is_missing(&self, field: Field, found: Option<&Value>) -> bool {
        let is_anothers = |text| matches!(field.layout, Layout::Once) && text != self.owner(field.id, "");
        found.and_then(Value::text).is_none_or(is_anothers)
    }

    fn owner(&self, id: TrackingId, suffix: &str) -> String {
        [&self.client, ":", itoa::Buffer::new().format(id.0), suffix].concat()
    }
}
