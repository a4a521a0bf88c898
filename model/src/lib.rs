//! An in-memory model of the Redis commands that watchlock's scripts use, with Lua 5.1 to run them.
//!
//! It reads no clock: every call is given the time. It serves the simulation and the `memory://` URL, and a
//! property test compares it with a real server. It is not a general Redis: any other command is an error.

mod commands;
mod keyspace;
mod lua;
mod sorted_set;

use rustc_hash::FxHashMap;

use crate::keyspace::Keyspace;

/// A reply, in the types of RESP2.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value {
    /// A missing value.
    Nil,
    /// An integer.
    Integer(i64),
    /// A bulk string.
    Text(String),
    /// A simple string, such as `OK`.
    Status(&'static str),
    /// An array.
    List(Vec<Value>),
}

/// A reply, or the text of an error reply.
pub type Reply = Result<Value, String>;

/// What `PUBLISH` sent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    /// The channel.
    pub channel: String,
    /// The payload.
    pub payload: String,
}

/// One server. A clone is a replica as of that moment. Times are microseconds since the Unix epoch.
#[derive(Clone, Default)]
pub struct Server {
    keyspace: Keyspace,
    scripts: FxHashMap<&'static str, &'static str>,
}

impl Server {
    /// Runs one command.
    pub fn call(&mut self, now: u64, command: &[&str]) -> Reply {
        self.keyspace.set_time(now);
        commands::run(&mut self.keyspace, command)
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
        let (digest, source) = self.scripts.get_key_value(digest).ok_or("NOSCRIPT No matching script.")?;
        self.keyspace.set_time(now);
        lua::run(&mut self.keyspace, digest, source, key_count, words)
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
