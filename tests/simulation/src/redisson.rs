//! A Java service on the first name: Redisson's lock and read/write lock, with fixed leases and polling.

use watchlock_core::Kind;

use crate::plan::{Draw, Theme};
use crate::world::{Event, World};
use crate::{Checked, MS, Time};

/// One Java thread. Each of its steps is a script in Redisson, and so is atomic here.
pub struct Redisson {
    owner: String,
    kind: Kind,
    tries_left: u32,
    /// Its entry in the ledger, once it holds.
    grant: Option<usize>,
}

impl World<'_> {
    pub fn plan_redisson(&mut self) {
        if self.plan.has_redisson && self.plan.redisson_listens {
            for kind in [Kind::Lock, Kind::Write] {
                self.redis.primary.set_listeners(&channel(kind, &self.keys[0]), 1);
            }
        }
        for thread in 0..if self.plan.has_redisson { 3 } else { 0 } {
            let is_read_write = self.plan.theme == Theme::ReadWrite;
            let kind = if is_read_write { self.random.pick(&[Kind::Read, Kind::Write]) } else { Kind::Lock };
            let (owner, at) = (format!("ca-fe-ba-b-e:{thread}"), self.random.u64(..self.plan.rush));
            self.after(at, Event::Redisson(Redisson { owner, kind, tries_left: 20, grant: None }));
        }
    }

    pub fn step_redisson(&mut self, mut thread: Redisson) -> Checked {
        let is_up = self.redis.down_until <= self.now;
        if let Some(grant) = thread.grant {
            self.ledger.grants[grant].taken_until = 0;
            if is_up {
                self.unlock(&thread);
            }
            return Ok(());
        }
        let lease = (20 * MS + self.random.span(self.plan.timeout)) / MS;
        let mut delay = self.random.span(self.plan.timeout / 4);
        if is_up && self.try_lock(&thread, lease) {
            self.tally.count("grants to Redisson");
            thread.grant =
                Some(self.check_foreign_grant(&thread.owner, thread.kind, self.now + lease * MS)?);
            delay = self.random.span(lease * MS * 5 / 4);
        }
        thread.tries_left -= 1;
        if thread.tries_left > 0 || thread.grant.is_some() {
            self.after(delay, Event::Redisson(thread));
        }
        Ok(())
    }

    fn try_lock(&mut self, Redisson { owner, kind, .. }: &Redisson, mut lease: Time) -> bool {
        let key = &self.plan.key(0);
        let mode = self.read_text(&["HGET", key, "mode"]);
        match (kind, mode.as_deref()) {
            (Kind::Lock, _) if self.read_number(&["EXISTS", key]) == 0 => {
                self.write(&["HSET", key, owner, "1"])
            }
            (Kind::Write, None) => {
                self.write(&["HSET", key, "mode", "write", &format!("{owner}:write"), "1"])
            }
            (Kind::Read, None | Some("read")) => {
                self.write(&["HSET", key, "mode", "read", owner, "1"]);
                self.write(&["SET", &hold_key(key, owner, 1), "1", "PX", &lease.to_string()]);
                lease = lease.max(self.read_number(&["PTTL", key]).max(0) as Time);
            }
            _ => return false,
        }
        self.write(&["PEXPIRE", key, &lease.to_string()]);
        true
    }

    fn unlock(&mut self, Redisson { owner, kind, .. }: &Redisson) {
        let key = &self.plan.key(0);
        let field = if *kind == Kind::Write { format!("{owner}:write") } else { owner.clone() };
        if self.read_number(&["HEXISTS", key, &field]) == 0 {
            return;
        }
        if *kind == Kind::Read {
            self.write(&["HDEL", key, owner]);
            self.write(&["DEL", &hold_key(key, owner, 1)]);
            let mut longest = 0;
            for pair in self.read_list(&["HGETALL", key]).chunks(2) {
                for number in 1..=pair[1].parse().unwrap_or(0) {
                    longest = longest.max(self.read_number(&["PTTL", &hold_key(key, &pair[0], number)]));
                }
            }
            if longest > 0 {
                self.ledger.is_expiry_unannounced |= longest < self.read_number(&["PTTL", key]);
                return self.write(&["PEXPIRE", key, &longest.to_string()]);
            }
        }
        self.write(&["DEL", key]);
        self.write(&["PUBLISH", &channel(*kind, key), if *kind == Kind::Write { "1" } else { "0" }]);
    }
}

fn channel(kind: Kind, key: &str) -> String {
    let stem = if kind == Kind::Lock { "redisson_lock__channel" } else { "redisson_rwlock" };
    format!("{stem}:{{{key}}}")
}

pub fn hold_key(key: &str, owner: &str, number: u32) -> String {
    format!("{{{key}}}:{owner}:rwlock_timeout:{number}")
}
