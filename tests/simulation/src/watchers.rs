//! Those who watch an election: each is told only of real leaders, in order, and in the end of the vacancy.

use watchlock_core::{Command, Error, Id, Notice, Outcome, Seen};

use crate::client::Input;
use crate::faults::Fault;
use crate::plan::Theme;
use crate::world::World;
use crate::{Checked, MS, Time};

/// The mailbox of a client's watcher, beyond those of the jobs.
pub const WATCHER: usize = 1 << 20;
/// After the last job, time for a dead leader to expire is added to this.
const LAST_LOOK: Time = 1100 * MS;

#[derive(Clone, Copy, Default)]
pub struct Watcher {
    seen: Seen,
    call: Option<Id>,
    has_stopped: bool,
}

pub enum WatcherStep {
    Ask,
    Stop,
}

impl World<'_> {
    fn watcher_count(&self) -> usize {
        if self.plan.theme == Theme::Election { self.clients.len() } else { 0 }
    }

    pub fn start_watchers(&mut self) {
        for client in 0..self.watcher_count() {
            self.tell(client, 0, Input::Watcher(WatcherStep::Ask));
        }
    }

    /// Called once no job is left.
    pub fn stop_watchers(&mut self) {
        for client in 0..self.watcher_count() {
            self.tell(client, LAST_LOOK + 4 * self.plan.timeout, Input::Watcher(WatcherStep::Stop));
        }
    }

    pub fn step_watcher(&mut self, client: usize, step: WatcherStep) -> Checked {
        let Watcher { seen, call, has_stopped } = self.clients[client].watcher;
        match step {
            WatcherStep::Ask if has_stopped => {}
            WatcherStep::Ask => {
                let command = Command::Leader(self.any_spec(client), Some(seen));
                let call =
                    self.with_engine(client, |engine| engine.start(command, Some(WATCHER + client)))?;
                self.clients[client].watcher.call = Some(call);
            }
            WatcherStep::Stop => {
                let is_informed = seen.is_vacant || self.clients[client].is_closing || !self.plan.is_gentle();
                let was_blocked = self.plan.faults.contains(&Fault::BlockEventLoop);
                require!(is_informed || was_blocked, Progress, "c{client}'s watcher missed the last vacancy");
                self.clients[client].watcher.has_stopped = true;
                if let Some(call) = call {
                    self.with_engine(client, |engine| engine.cancel(call))?;
                }
            }
        }
        Ok(())
    }

    pub fn tell_watcher(&mut self, client: usize, notice: Notice) -> Checked {
        note!(self, "c{client}'s watcher is sent {notice:?}");
        let seen = self.clients[client].watcher.seen;
        let Notice::Finished(_, Ok(Outcome::Leader(leader))) = notice else {
            let is_closed = matches!(notice, Notice::Finished(_, Err(Error::Closed(_))));
            require!(is_closed && self.clients[client].is_closing, Contract, "a watch ended with {notice:?}");
            return Ok(());
        };
        self.tally.count("changes of leader seen");
        if let Some(leader) = &leader {
            let grant = self.ledger.grants.iter().find(|grant| grant.token == leader.token);
            let is_real = grant.is_some_and(|grant| grant.owner.starts_with(&format!("{}-", leader.value)));
            require!(is_real, Contract, "c{client}'s watcher was told of {leader:?}");
            let is_back = leader.token == seen.token && seen.is_vacant && self.redis.is_evicting;
            let may_go_back = self.plan.forgets() || is_back || self.ledger.has_lost_tokens();
            require!(leader.token > seen.token || may_go_back, RisingTokens, "{leader:?} follows {seen:?}");
        }
        require!(leader.is_some() || !seen.is_vacant, Contract, "c{client} was told of a vacancy twice");
        self.clients[client].watcher.seen = seen.then(leader.as_ref().map(|leader| leader.token));
        let delay = self.random.u64(..5 * MS);
        self.tell(client, delay, Input::Watcher(WatcherStep::Ask));
        Ok(())
    }
}
