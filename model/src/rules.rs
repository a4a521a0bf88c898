//! What a server refuses: keys of a slot that it does not serve, undeclared keys, and the rest of a script that is cut.

use crate::cluster::Slots;
use crate::commands;
use crate::keyspace::Keyspace;
use crate::value::{Reply, Value};

#[derive(Clone, Default)]
pub(crate) struct Rules {
    pub slots: Slots,
    pub is_asking: bool,
    pub is_dragonfly: bool,
    pub cut_after: Option<usize>,
    pub commands_run: usize,
    pub has_written: bool,
    pub has_tried_to_write: bool,
    /// The running script's keys, kept only where they are enforced.
    declared: Vec<String>,
}

impl Rules {
    pub fn admit(&self, keyspace: &mut Keyspace, keys: &[&str]) -> Result<(), String> {
        self.slots.check(keyspace, keys, self.is_asking)
    }

    pub fn begin_script(&mut self, keyspace: &mut Keyspace, keys: &[&str]) -> Result<(), String> {
        (self.commands_run, self.has_written, self.has_tried_to_write) = (0, false, false);
        if self.is_dragonfly {
            self.declared = keys.iter().map(|&key| key.into()).collect();
        }
        self.admit(keyspace, keys)
    }

    pub fn end_script(&mut self) {
        self.is_asking = false;
        self.cut_after = None;
    }

    pub fn is_cut(&self) -> bool {
        self.cut_after == Some(self.commands_run)
    }

    pub fn run_in_script(&mut self, keyspace: &mut Keyspace, command: &[&str]) -> Reply {
        self.commands_run += 1;
        let keys = commands::keys_of(command);
        if self.admit(keyspace, keys).is_err() {
            return Err("ERR Script attempted to access a non local key in a cluster node".into());
        }
        if self.is_dragonfly {
            if !keys.iter().all(|key| self.declared.iter().any(|declared| declared == key)) {
                return Err("ERR script tried accessing undeclared key".into());
            }
            if command == ["TIME"] {
                let now = keyspace.now_micros.cast_signed();
                return Ok(Value::List([now / 1_000_000, now % 1_000_000].map(Value::Integer).into()));
            }
        }
        let reply = commands::run(keyspace, command)?;
        if commands::is_write(command) {
            self.has_tried_to_write = true;
            self.has_written |= commands::is_replicated(command, &reply);
        }
        Ok(reply)
    }
}
