//! Keys, their types and their expiry.

use rustc_hash::FxHashMap;

use crate::sorted_set::SortedSet;
use crate::value::Message;

pub(crate) const WRONG_TYPE: &str = "WRONGTYPE Operation against a key holding the wrong kind of value";

/// Fields in the order in which they were added, as in a small hash of Redis's.
pub(crate) type Hash = Vec<(String, String)>;

#[derive(Clone)]
pub(crate) enum Data {
    Text(String),
    Hash(Hash),
    SortedSet(SortedSet),
}

#[derive(Clone)]
pub(crate) struct Entry {
    pub data: Data,
    /// The last millisecond in which the key exists.
    pub expires_at: Option<i64>,
}

impl Entry {
    fn is_live(&self, now_millis: i64) -> bool {
        let is_empty = match &self.data {
            Data::Text(_) => false,
            Data::Hash(hash) => hash.is_empty(),
            Data::SortedSet(set) => set.members().is_empty(),
        };
        !is_empty && self.expires_at.is_none_or(|last| now_millis <= last)
    }
}

/// An entry that has expired or been emptied counts as absent, and is swept when the map has doubled.
#[derive(Clone, Default)]
pub(crate) struct Keyspace {
    entries: FxHashMap<String, Entry>,
    size_after_sweep: usize,
    pub now_micros: u64,
    pub published: Vec<Message>,
    pub listeners: FxHashMap<String, usize>,
}

impl Keyspace {
    pub fn set_time(&mut self, now_micros: u64) {
        let has_gone_back = now_micros < self.now_micros;
        if has_gone_back || self.entries.len() > 2 * self.size_after_sweep + 64 {
            self.sweep();
        }
        self.now_micros = now_micros;
    }

    pub fn now_millis(&self) -> i64 {
        (self.now_micros / 1000) as i64
    }

    fn sweep(&mut self) {
        let now = self.now_millis();
        self.entries.retain(|_, entry| entry.is_live(now));
        self.size_after_sweep = self.entries.len();
    }

    pub fn names(&mut self) -> Vec<String> {
        self.sweep();
        let mut names: Vec<_> = self.entries.keys().cloned().collect();
        names.sort_unstable();
        names
    }

    pub fn entry(&mut self, key: &str) -> Option<&mut Entry> {
        let now = self.now_millis();
        self.entries.get_mut(key).filter(|entry| entry.is_live(now))
    }

    pub fn insert(&mut self, key: &str, data: Data, expires_at: Option<i64>) {
        self.entries.insert(key.into(), Entry { data, expires_at });
    }

    pub fn remove(&mut self, key: &str) -> bool {
        self.entries.remove(key).is_some_and(|entry| entry.is_live(self.now_millis()))
    }

    pub fn text(&mut self, key: &str) -> Result<Option<&mut String>, String> {
        match self.entry(key).map(|entry| &mut entry.data) {
            None => Ok(None),
            Some(Data::Text(text)) => Ok(Some(text)),
            Some(_) => Err(WRONG_TYPE.into()),
        }
    }

    pub fn hash(&mut self, key: &str) -> Result<Option<&mut Hash>, String> {
        match self.entry(key).map(|entry| &mut entry.data) {
            None => Ok(None),
            Some(Data::Hash(hash)) => Ok(Some(hash)),
            Some(_) => Err(WRONG_TYPE.into()),
        }
    }

    pub fn sorted_set(&mut self, key: &str) -> Result<Option<&mut SortedSet>, String> {
        match self.entry(key).map(|entry| &mut entry.data) {
            None => Ok(None),
            Some(Data::SortedSet(set)) => Ok(Some(set)),
            Some(_) => Err(WRONG_TYPE.into()),
        }
    }
}
