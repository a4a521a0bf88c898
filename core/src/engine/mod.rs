//! The lock logic of one client.
//!
//! - A *hold* is what a caller has. It rests on one grant for each of its names; nested holds share their grants.
//! - A *grant* is what Redis has: one name, under one owner id, until a deadline that renewals move on.
//! - An *attempt* asks for one grant, and waits in the name's queue.
//! - An *operation* is any other request that is sent until it is answered, such as a release.
//!
//! `state/` has a file for the data and the transitions of each. The files here connect them, a topic each, and this
//! one has the entry points. Each of those reads the clock, does its work and ends with `settle`.

mod acquire;
mod attempt;
mod busy;
mod close;
mod detach;
mod early;
mod election;
mod events;
mod hold;
mod inspect;
mod invariants;
mod long_waits;
mod operation;
mod reentry;
mod removal;
mod renewal;
mod state;

use std::time::Duration;

use self::state::attempt::Ask;
use self::state::grant::LISTEN_AFTER;
use self::state::hand_off::WakeUp;
use self::state::hold::Hold;
use self::state::in_flight::Sender;
use self::state::timers::Timer;
pub use self::state::{Engine, Identity};
use crate::{
    ClientConfig, Command, Error, Event, Failure, ForceOptions, Id, LossReason, Notice, Outcome, Reply,
    RequestId, SettleOptions, Stats, Transport,
};

/// A limit for one alarm, so that a great many holds cannot keep callers out for long.
const MAX_TIMERS_AT_ONCE: usize = 512;

/// What the host calls.
impl<T: Transport> Engine<T> {
    /// The transport.
    pub fn transport(&mut self) -> &mut T {
        &mut self.transport
    }

    /// The client's options.
    pub fn config(&self) -> &ClientConfig {
        &self.config
    }

    /// The client's counters.
    pub fn stats(&self) -> Stats {
        self.stats
    }

    /// Whether it has no hold and no waiter, so that a client which nobody refers to may close.
    pub fn is_unused(&self) -> bool {
        self.stats.held + self.stats.waiting == 0
    }

    /// Whether to report [`Event::Acquired`], [`Event::GaveUp`] and [`Event::Released`], which cost something.
    /// Off by default.
    pub fn report_holds(&mut self, enabled: bool) {
        self.reports_holds = enabled;
    }

    /// Begins a call. Its end goes to `mailbox`, perhaps before this returns.
    pub fn start(&mut self, command: Command<T::Mailbox>, mailbox: T::Mailbox) -> Id {
        self.read_clock();
        let id = self.ids.call();
        match command {
            Command::Release(hold, ending) => self.release(id, hold, ending, mailbox),
            Command::Close(grace) => self.close(grace, id, mailbox),
            Command::Exit => {
                self.close(Duration::ZERO, id, mailbox);
                self.free_bare_holds();
            }
            Command::Acquire(spec, context) => self.acquire(id, Hold::new(spec, context, mailbox, self.now)),
            Command::Reenter(hold, context) => self.reenter(id, hold, context, mailbox),
            Command::Detach(hold, keep) => self.detach(id, hold, keep, mailbox),
            Command::Extend(hold, duration) => self.extend(id, hold, duration, mailbox),
            _ if self.lifecycle.is_past_grace() => self.finish(&mailbox, id, Err(Error::closed())),
            Command::Status(spec) => self.ask_status(id, spec, mailbox),
            Command::List(pattern) => self.list(id, pattern, mailbox),
            Command::ForceRelease(spec, options) => self.force_release(id, spec, &options, None, mailbox),
            Command::Settle(spec, result, SettleOptions { token, force }) => {
                // Either flag lets the script take what it otherwise leaves alone.
                let options = ForceOptions { token, foreign: force, holder_id: None };
                self.force_release(id, spec, &options, result, mailbox);
            }
            Command::Leader(spec, seen) => self.ask_leader(id, spec, seen, mailbox),
            Command::Ping => self.ping(id, mailbox),
        }
        self.settle();
        id
    }

    /// Lets a notice through, at the moment when the host is about to act on it.
    ///
    /// A hold begins here. If it ran out while its notice lay in the mailbox, this gives `None` and the call
    /// goes on, so no caller ever gets an expired hold. A host that watches for loss on another thread should
    /// be ready for the id before it calls this.
    pub fn accept(&mut self, notice: Notice) -> Option<Notice> {
        if let Notice::Finished(call, Ok(Outcome::Ticket(_))) = &notice {
            self.tickets.remove(call);
        }
        let Notice::Finished(id, Ok(Outcome::Held(_))) = notice else {
            return Some(notice);
        };
        self.read_clock();
        self.advance_close();
        let accepted = match self.begin_hold(id) {
            Ok(is_held) => is_held.then_some(notice),
            Err(error) => Some(Notice::Finished(id, Err(error))),
        };
        self.settle();
        accepted
    }

    /// Cancels a call whose caller has gone. An acquire leaves nothing behind, even if it had already succeeded;
    /// a release goes on in the background. Ignore any notice that still comes for it.
    pub fn cancel(&mut self, call: Id) {
        self.read_clock();
        if self.holds.contains_key(&call) {
            self.report_giving_up(call, None);
            self.discard(call);
        }
        self.calls.cancel(call);
        self.inspections.remove(&call);
        if let Some(detach) = self.tickets.remove(&call) {
            self.undo_detach(detach);
        }
        self.settle();
    }

    /// What a hold was acquired with. Fails with `LockLost` once it has been released.
    pub fn spec_of(&self, hold: Id) -> Result<std::sync::Arc<crate::LockSpec>, Error> {
        self.holds.get(&hold).map(|hold| hold.spec.clone()).ok_or_else(Error::released)
    }

    /// Whether a hold is held, going by the clock at this moment. Fails with `LockLost` if not.
    pub fn check(&mut self, hold: Id) -> Result<(), Error> {
        self.read_clock();
        // After a pause, the grace may have run out before its timer has fired.
        self.advance_close();
        let result = self.verify(hold);
        self.settle();
        match self.holds.get(&hold).filter(|hold| hold.is_resigning()) {
            Some(hold) => Err(Error::lost(hold.spec.name(), LossReason::Closed)),
            None => result,
        }
    }
}

/// What the transport calls.
impl<T: Transport> Engine<T> {
    /// Says whether the server is a Cluster, where Redisson listens on sharded channels.
    /// Until told, the engine publishes both ways, and keeps every script to one slot.
    pub fn set_cluster(&mut self, is_cluster: bool) {
        self.requests.is_cluster = is_cluster;
    }

    /// Takes the result of a request.
    pub fn on_reply(&mut self, request: RequestId, result: Result<Reply, Failure>) {
        self.read_clock();
        match self.in_flight.take(request) {
            Some((Sender::Attempt(owner), sent)) => self.on_attempt_reply(owner, &sent, &result),
            Some((Sender::Renewals, sent)) => self.on_renewals_reply(&sent, &result),
            Some((Sender::Check(owner), _)) => self.on_check_reply(owner, &result),
            Some((Sender::Operation(id), sent)) => self.on_operation_reply(id, &sent, result),
            // A transport may repeat a reply.
            None => {}
        }
        self.settle();
    }

    /// Does all that is due. Calling it early is harmless.
    pub fn on_timer(&mut self) {
        self.read_clock();
        self.timers.note_alarm_rang();
        for _ in 0..MAX_TIMERS_AT_ONCE {
            let Some((timer, was_paused)) = self.timers.pop_due(self.now) else { break };
            match timer {
                Timer::Attempt(owner) => self.go_on_asking(owner, was_paused),
                Timer::Grant(owner) => self.drive_grant(owner),
                Timer::Renewals(request) => self.on_renewals_late(request),
                Timer::Operation(id) => self.drive_operation(id, was_paused),
                Timer::Turn(id) => self.drive_turn(id),
                Timer::LongWaits => self.review_waits(),
                Timer::Channels => self.sweep_channels(),
                Timer::Close => self.advance_close(),
                Timer::Checks => self.send_checks(),
                Timer::NextHold | Timer::Backlog => {}
            }
        }
        // Were the alarm set later, a busy client's next hold would bring it forward, which wakes a thread.
        if std::mem::replace(&mut self.released_at_alarm, self.stats.released) != self.stats.released {
            self.timers.set_no_later(Timer::NextHold, self.now + LISTEN_AFTER);
        }
        self.settle();
    }

    /// Says that a subscription has taken effect, or has again. Its listeners make up for what they may have missed.
    pub fn on_subscribed(&mut self, channel: &str) {
        self.read_clock();
        self.wake_listeners(channel, Ask::Heartbeat);
        if self.channels.is_own(channel) {
            self.verify_grants();
        }
        self.settle();
    }

    /// Takes a message. It may be late or repeated, and others may have been lost.
    pub fn on_message(&mut self, channel: &str, payload: &str) {
        self.read_clock();
        match self.channels.wake_up_in(channel, payload).and_then(WakeUp::parse) {
            Some(wake_up) => self.on_wake_up(&wake_up),
            None => self.wake_listeners(channel, Ask::Claim),
        }
        self.settle();
    }

    /// Says that a connection was replaced, perhaps by one to another server. Every hold is verified at once.
    pub fn on_reconnect(&mut self) {
        self.read_clock();
        self.stats.reconnects += 1;
        self.transport.report(Event::Reconnected { details: self.details(None, None) });
        self.verify_grants();
        self.settle();
    }

    /// Says that a key is known to have been taken from its holders, so that they need not wait for a renewal.
    pub fn on_removed(&mut self, key: &str) {
        self.read_clock();
        self.lose_grants_on(key);
        self.settle();
    }
}

impl<T: Transport> Engine<T> {
    fn read_clock(&mut self) {
        self.now = self.transport.now();
    }

    /// Does what any event may have made due.
    fn settle(&mut self) {
        self.advance_close();
        self.send_renewals();
        if let Some(at) = self.timers.take_earlier_alarm() {
            self.transport.wake_at(at);
        }
    }

    fn finish(&mut self, mailbox: &T::Mailbox, call: Id, result: Result<Outcome, Error>) {
        self.transport.deliver(mailbox, Notice::Finished(call, result));
    }
}
