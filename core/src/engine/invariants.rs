//! What is true of the engine between any two of its entry points.

use super::state::Engine;
use super::state::attempt::Attempt;
use super::state::channels::Listener;
use super::state::hold::{Hold, Step};
use super::state::ids::OwnerId;
use super::state::timers::Timer;
use crate::{Id, Transport};

type Kept = Result<(), &'static str>;

fn require(is_true: bool, rule: &'static str) -> Kept {
    if is_true { Ok(()) } else { Err(rule) }
}

impl<T: Transport> Engine<T> {
    /// For tests: gives the first rule that the engine's tables break. It reads all of them, so it is slow.
    pub fn check_invariants(&self) -> Result<(), &'static str> {
        require(!self.was_broken, "no transition finds the tables wrong")?;
        self.check_holds()?;
        self.check_owners()?;
        self.check_operations()?;
        require(self.timers.all().all(|timer| self.is_needed(timer)), "what a timer is for exists")
    }

    fn check_holds(&self) -> Kept {
        let (mut held, mut waiting) = (0, 0);
        for (id, hold) in &self.holds {
            held += u64::from(hold.is_held());
            waiting += u64::from(hold.step().is_some());
            self.check_hold(*id, hold)?;
        }
        require((held, waiting) == (self.stats.held, self.stats.waiting), "the counters match the holds")
    }

    pub(super) fn check_hold(&self, id: Id, hold: &Hold<T::Mailbox>) -> Kept {
        for owner in hold.grants() {
            let grant = self.grants.get(owner).ok_or("a hold's grants exist")?;
            require(grant.holds().contains(&id), "a hold's grants list it")?;
            require(!(hold.is_held() && grant.is_lost()), "a hold on a lost grant is lost")?;
        }
        let is_complete = hold.grants().len() == hold.spec().targets.len();
        require(is_complete || !hold.is_held(), "a hold has a grant for each name")?;
        let will_go_on = match hold.step() {
            None | Some(Step::Offered(_)) => true,
            Some(Step::Starting) => false,
            Some(Step::Attempting(owner)) => {
                self.attempts.get(&owner).is_some_and(|it| it.hold() == id)
                    && self.timers.is_set(Timer::Attempt(owner))
            }
            Some(Step::Recording(operation)) => self.operations.contains_key(&operation),
            Some(Step::Turn(owner)) => {
                self.grants.contains_key(&owner) && self.turns.get(&owner).is_some_and(|it| it.contains(&id))
            }
        };
        require(will_go_on, "what an acquisition waits for exists")
    }

    pub(super) fn check_attempt(&self, owner: OwnerId, attempt: &Attempt) -> Kept {
        if !attempt.is_early() {
            return require(
                self.step_of(attempt.hold()) == Some(Step::Attempting(owner)),
                "a hold waits for each attempt",
            );
        }
        let early = self.holds.get(&attempt.hold()).and_then(|hold| hold.acquisition()?.early());
        require(
            early.is_some_and(|it| it.contains(&owner)),
            "only a hold that has not had to wait has early attempts",
        )
    }

    pub(super) fn check_call(&self, call: Id, count: usize) -> Kept {
        let own = self.operations.values().filter(|operation| operation.call == Some(call));
        require(count > 0 && count == own.count(), "a call waits for just its own operations")
    }

    fn check_owners(&self) -> Kept {
        for (owner, grant) in &self.grants {
            let rests_on_it = |id| self.holds.get(id).is_some_and(|hold| hold.grants().contains(owner));
            require(!grant.holds().is_empty(), "a grant has a hold")?;
            require(grant.holds().iter().all(rests_on_it), "a grant's holds rest on it")?;
            let has_timer = self.timers.is_set(Timer::Grant(*owner))
                || self.renewals.in_flight.iter().any(|(request, members)| {
                    self.timers.is_set(Timer::Renewals(*request)) && members.iter().any(|it| it.0 == *owner)
                });
            require(grant.is_lost() || has_timer, "a live grant has a timer")?;
        }
        self.attempts.iter().try_for_each(|(owner, attempt)| self.check_attempt(*owner, attempt))?;
        let is_waiting = |listener| match listener {
            Listener::Attempt(owner) => self.attempts.get(&owner).is_some_and(|attempt| attempt.is_queued()),
            Listener::Watch(id) => self.operations.get(&id).is_some_and(|operation| operation.is_watch()),
        };
        require(self.channels.waiters().all(is_waiting), "only queued attempts and watches listen")?;
        require(self.turns.keys().all(|owner| self.grants.contains_key(owner)), "turns are for a grant")?;
        require(self.work.is_empty() && self.renewals.due.is_empty(), "what is due has been done")
    }

    fn check_operations(&self) -> Kept {
        let has_timer = |id: &_| self.timers.is_set(Timer::Operation(*id));
        require(self.operations.keys().all(has_timer), "an operation has a timer")?;
        require(self.inspections.keys().all(|call| self.calls.is_open(*call)), "an inspection has a call")?;
        self.calls.all().try_for_each(|(call, count)| self.check_call(call, count))
    }

    pub(super) fn is_needed(&self, timer: Timer) -> bool {
        match timer {
            Timer::Grant(owner) => self.grants.get(&owner).is_some_and(|grant| !grant.is_lost()),
            Timer::Renewals(request) => self.renewals.in_flight.contains_key(&request),
            Timer::Attempt(owner) => self.attempts.contains_key(&owner),
            Timer::Operation(id) => self.operations.contains_key(&id),
            Timer::Turn(id) => matches!(self.step_of(id), Some(Step::Turn(_))),
            Timer::Backlog
            | Timer::Restored
            | Timer::Checks
            | Timer::Channels
            | Timer::Close
            | Timer::LongWaits => true,
        }
    }
}
