//! An in-memory model of the Redis commands that watchlock's scripts use, with Lua 5.1 to run them.
//!
//! It reads no clock: every call is given the time. It serves the simulation and the `memory://` URL, and a
//! property test compares it with a real server. It is not a general Redis: any other command is an error.
//!
//! For tests it can also imitate a [slot that migrates](Server::set_slot), [Dragonfly](Server::imitate_dragonfly),
//! and a script that is [cut short](Server::cut_next_script).

mod cluster;
mod commands;
mod glob;
mod keyspace;
mod lua;
mod rules;
mod sorted_set;
mod value;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

pub use crate::cluster::SlotState;
use crate::keyspace::Keyspace;
use crate::rules::Rules;
pub use crate::value::{Message, Reply, Value};

/// One server. A clone is a replica as of that moment. Times are microseconds since the Unix epoch.
#[derive(Clone, Default)]
pub struct Server {
    keyspace: Keyspace,
    scripts: FxHashMap<&'static str, &'static str>,
    rules: Rules,
}

impl Server {
    /// Runs one command.
    pub fn call(&mut self, now: u64, command: &[&str]) -> Reply {
        self.keyspace.set_time(now);
        let result = self.rules.admit(&mut self.keyspace, commands::keys_of(command));
        self.rules.is_asking = false;
        result.and_then(|()| commands::run(&mut self.keyspace, command))
    }

    /// Caches a script, as `SCRIPT LOAD` does. Within a process, a digest must always name the same source.
    pub fn load(&mut self, digest: &'static str, source: &'static str) {
        self.scripts.insert(digest, source);
    }

    /// Runs a cached script, as `EVALSHA` does. The first `key_count` words are keys; time stands still meanwhile.
    pub fn eval<'a>(
        &mut self,
        now: u64,
        digest: &str,
        key_count: usize,
        words: impl Iterator<Item = &'a str>,
    ) -> Reply {
        self.keyspace.set_time(now);
        let words: SmallVec<[&str; 16]> = words.collect();
        let (keys, arguments) = words.split_at_checked(key_count).ok_or("ERR more keys than arguments")?;
        let result = self.rules.begin_script(&mut self.keyspace, keys).and_then(|()| {
            let (digest, source) =
                self.scripts.get_key_value(digest).ok_or("NOSCRIPT No matching script.")?;
            lua::run(&mut self.keyspace, &mut self.rules, digest, source, keys, arguments)
        });
        self.rules.end_script();
        result
    }

    /// Says where a Cluster slot is. Every slot starts as [`SlotState::Served`].
    ///
    /// A request is refused with `MOVED`, `ASK` or `TRYAGAIN` by the keys that it declares. Each command of a script
    /// is then checked again by its own keys, so a script that touches a key which it has emptied fails midway, and
    /// keeps what it has written.
    pub fn set_slot(&mut self, slot: u16, state: SlotState) {
        self.rules.slots.set(slot, state);
    }

    /// Lets the next [`call`](Self::call) or [`eval`](Self::eval) use a slot that is being imported, as `ASKING` does.
    pub fn asking(&mut self) {
        self.rules.is_asking = true;
    }

    /// The keys of one slot, sorted.
    pub fn keys_in_slot(&mut self, now: u64, slot: u16) -> Vec<String> {
        self.keys(now).into_iter().filter(|key| cluster::slot_of(key) == slot).collect()
    }

    /// Moves a key and its deadline to `target`, as `MIGRATE` does. Says whether there was such a key.
    pub fn migrate(&mut self, now: u64, key: &str, target: &mut Self) -> bool {
        self.keyspace.set_time(now);
        let Some(entry) = self.keyspace.entry(key).cloned() else { return false };
        target.keyspace.insert(key, entry.data, entry.expires_at);
        self.keyspace.remove(key)
    }

    /// From now on, gives scripts the time as integers and refuses them any key that they have not declared.
    pub fn imitate_dragonfly(&mut self) {
        self.rules.is_dragonfly = true;
    }

    /// Makes the next script fail once it has run this many commands, even inside `redis.pcall`. Its writes stay.
    pub fn cut_next_script(&mut self, commands: usize) {
        self.rules.cut_after = Some(commands);
    }

    /// How many commands the last script ran.
    pub fn last_script_length(&self) -> usize {
        self.rules.commands_run
    }

    /// Whether the last script changed a key.
    pub fn last_script_wrote(&self) -> bool {
        self.rules.has_written
    }

    /// Whether the last script ran a command that a replica would have refused.
    pub fn last_script_tried_to_write(&self) -> bool {
        self.rules.has_tried_to_write
    }

    /// Empties the script cache.
    pub fn flush_scripts(&mut self) {
        self.scripts.clear();
    }

    /// Sets how many listeners `PUBLISH` reports for a channel. Until then it reports none.
    pub fn set_listeners(&mut self, channel: &str, count: usize) {
        self.keyspace.listeners.insert(channel.into(), count);
    }

    /// Takes the messages published since the last call. Delivering them is the caller's business.
    pub fn take_messages(&mut self) -> Vec<Message> {
        std::mem::take(&mut self.keyspace.published)
    }

    /// The keys that have not expired, sorted.
    pub fn keys(&mut self, now: u64) -> Vec<String> {
        self.keyspace.set_time(now);
        self.keyspace.names()
    }
}
