//! What is done to the processes and the servers. The network's own mishaps are in `network.rs`.

use std::time::Duration;

use watchlock_core::{Command, ForceOptions, SettleOptions};

use crate::jobs::State;
use crate::plan::{Draw, ONCE, Theme};
use crate::world::{Event, World};
use crate::{Checked, MS, Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    BlockEventLoop,
    Close,
    ForceRelease,
    FlushScripts,
    Pause,
    Kill,
    Partition,
    Evict,
    /// By `DEL` or a flush.
    Delete,
    /// Empty, or with a snapshot.
    Restart,
    StallReplica,
    Failover,
    ClockBack,
}

impl Fault {
    pub const ALL: [Self; 13] = [
        Self::BlockEventLoop,
        Self::Close,
        Self::ForceRelease,
        Self::FlushScripts,
        Self::Pause,
        Self::Kill,
        Self::Partition,
        Self::Evict,
        Self::Delete,
        Self::Restart,
        Self::StallReplica,
        Self::Failover,
        Self::ClockBack,
    ];

    /// Whether it leaves every watchdog running and in touch with Redis.
    pub fn is_gentle(self) -> bool {
        matches!(self, Self::BlockEventLoop | Self::Close | Self::ForceRelease | Self::FlushScripts)
    }

    fn label(self) -> &'static str {
        match self {
            Self::BlockEventLoop => "fault: event loop blocked",
            Self::Close => "fault: client closed",
            Self::ForceRelease => "fault: forced release",
            Self::FlushScripts => "fault: script cache flushed",
            Self::Pause => "fault: client paused",
            Self::Kill => "fault: client killed",
            Self::Partition => "fault: client cut off",
            Self::Evict => "fault: key evicted",
            Self::Restart => "fault: restart with less data",
            Self::Delete => "fault: key deleted",
            Self::StallReplica => "fault: replica stalled",
            Self::Failover => "fault: failover",
            Self::ClockBack => "fault: server clock set back",
        }
    }
}

impl World<'_> {
    pub fn plan_faults(&mut self) {
        for fault in self.plan.faults.clone() {
            for _ in 0..self.random.u32(1..=2) {
                let longest = self.random.pick(&[self.plan.rush, self.plan.timeout, self.plan.calm_at]);
                let at = self.random.u64(..longest);
                self.after(at, Event::Fault(fault));
                if fault == Fault::Restart && self.random.bool() {
                    let age = self.random.span(at);
                    self.after(at - age, Event::Snapshot);
                }
                if fault == Fault::Failover && self.random.percent(60) {
                    // A replica is promoted because it has lost touch with the primary, so it lags.
                    let lag = self.long_outage() / 2;
                    self.after(at.saturating_sub(lag), Event::Fault(Fault::StallReplica));
                }
            }
        }
    }

    /// Most often a holder, since that is where a fault does harm.
    fn victim(&mut self) -> usize {
        let holder = self.jobs.iter().find(|job| job.state == State::Holding).map(|job| job.client);
        holder
            .filter(|_| self.random.percent(60))
            .unwrap_or(self.random.u8(..self.clients.len() as u8).into())
    }

    pub fn inflict(&mut self, fault: Fault) -> Checked {
        let (index, until) = (self.victim(), self.now + self.long_outage());
        let name = if self.plan.theme == Theme::Once { ONCE } else { 0 };
        note!(self, "FAULT {fault:?} (c{index}, until {} ms)", until / MS);
        self.tally.count(fault.label());
        let client = &mut self.clients[index];
        match fault {
            Fault::BlockEventLoop => client.blocked_until = client.blocked_until.max(until),
            Fault::Pause => {
                client.paused_until = client.paused_until.max(until);
                client.trouble(until);
                self.hinder(index, until);
            }
            Fault::Kill => {
                client.is_dead = true;
                self.hinder(index, Time::MAX);
            }
            Fault::Partition => {
                client.cut_until = client.cut_until.max(until);
                self.disconnect(index, until);
                self.hinder(index, until);
            }
            Fault::Close | Fault::ForceRelease if client.is_dead || client.is_frozen(self.now) => {}
            Fault::Close => {
                client.is_closing = true;
                let grace = Duration::from_micros(until - self.now);
                self.ledger.note_close(index, self.now, grace);
                self.hinder(index, Time::MAX);
                self.with_engine(index, |engine| engine.start(Command::Close(grace), None))?;
            }
            Fault::ForceRelease => {
                let token = self.ledger.grants.last().map(|grant| grant.token).filter(|_| self.random.bool());
                let spec = self.any_spec(index);
                let command = match name {
                    ONCE => Command::Settle(spec, None, SettleOptions { token: None, force: true }),
                    _ => Command::ForceRelease(spec, ForceOptions { token, ..ForceOptions::default() }),
                };
                self.with_engine(index, |engine| engine.start(command, None))?;
            }
            Fault::FlushScripts => self.redis.primary.flush_scripts(),
            Fault::Evict => {
                self.redis.is_evicting = true;
                self.write(&["DEL", &self.plan.key(name)]);
                self.note_eviction(name);
                // Tokens are promised to survive this or a clock that goes back, but not both.
                if self.random.percent(25) && !self.plan.faults.contains(&Fault::ClockBack) {
                    self.write(&["DEL", &self.ledger.token_keys[name].clone()]);
                    self.note_lost_tokens();
                }
            }
            Fault::Delete if self.random.percent(70) => {
                self.write(&["DEL", &self.plan.key(name)]);
                self.note_deletion(Some(name));
            }
            Fault::Delete => {
                for key in self.redis.primary.keys(self.server_time()) {
                    self.write(&["DEL", &key]);
                }
                self.note_deletion(None);
            }
            Fault::Restart => {
                self.replace_primary(self.redis.snapshot.clone());
                self.note_new_server(false);
            }
            Fault::StallReplica => {
                if let Some(replica) = &mut self.redis.replica {
                    replica.stalled_until = replica.stalled_until.max(until);
                    self.clients.iter_mut().for_each(|client| client.trouble(until));
                }
            }
            Fault::Failover => {
                if let Some(replica) = &self.redis.replica {
                    self.replace_primary(replica.server.clone());
                    self.note_new_server(true);
                }
            }
            Fault::ClockBack => {
                self.redis.set_back += self.random.span(100 * MS);
                self.ledger.is_order_unknown = true;
            }
        }
        Ok(())
    }
}
