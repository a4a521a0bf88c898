//! The lock logic of one client. It serves every [primitive](crate::primitives) by its description, and names none.
//!
//! - A *hold* is what a caller has. It rests on one grant for each of its names; nested holds share their grants.
//! - A *grant* is what Redis has: one name, under one owner id, until a deadline that renewals move on.
//! - An *attempt* asks for one grant, and waits in the name's queue.
//! - An *operation* is any other request that is sent until it is answered, such as a release.
//!
//! `state/` has a file for the data and the transitions of each. The files here connect them, a topic each, and this
//! one has the entry points. Each of those reads the clock, and runs a transition through the work queue.

mod acquire;
mod attempt;
mod busy;
mod close;
mod detach;
mod early;
mod events;
mod hold;
mod inspect;
mod invariants;
mod long_waits;
mod operation;
mod question;
mod reentry;
mod release;
mod removal;
mod renewal;
mod repair;
mod restore;
mod state;
mod work;

use std::time::Duration;

use self::state::attempt::Ask;
use self::state::broken::Checked;
use self::state::hand_off::WakeUp;
use self::state::hold::Origin;
use self::state::in_flight::Sender;
pub(crate) use self::state::journal::JOURNAL_LIFETIME;
use self::state::timers::Timer;
pub use self::state::{Engine, Identity};
use crate::primitives::election::who_leads;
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
        let id = self.ids.call();
        self.enter(|engine| {
            engine.calls.open(id, mailbox);
            engine.begin_call(id, command).map(|()| engine.finish_call_if_done(id))
        });
        id
    }

    fn begin_call(&mut self, id: Id, command: Command<T::Mailbox>) -> Checked {
        match command {
            Command::Acquire(spec, context) => self.acquire(id, spec, Origin::Acquire, context)?,
            Command::Reenter(hold, context) => self.reenter(id, hold, context)?,
            Command::Release(hold, ending) => self.release(id, hold, ending)?,
            Command::Detach(hold, keep) => self.detach(id, hold, keep)?,
            Command::Extend(hold, duration) => self.extend(id, hold, duration)?,
            Command::Close(grace) => self.close(grace, id)?,
            Command::Exit => self.close(Duration::ZERO, id).and_then(|()| self.free_bare_holds())?,
            _ if self.lifecycle.is_past_grace() => self.calls.set_result(id, Err(Error::closed())),
            Command::Status(spec) => self.ask_status(id, spec),
            Command::List(pattern) => self.list(id, pattern),
            Command::ForceRelease(spec, options) => self.force_release(id, &spec, &options, None),
            Command::Settle(spec, result, SettleOptions { token, force }) => {
                // Either flag lets the script take what it otherwise leaves alone.
                self.force_release(
                    id,
                    &spec,
                    &ForceOptions { token, foreign: force, holder_id: None },
                    result,
                );
            }
            Command::Leader(spec, seen) => self.ask(id, spec, who_leads(seen)),
            Command::Ping => self.ping(id),
        }
        Ok(())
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
        let mut begun = Ok(false);
        self.enter(|engine| {
            engine.advance_close()?;
            engine.begin_hold(id).map(|result| begun = result)
        });
        match begun {
            Ok(is_held) => is_held.then_some(notice),
            Err(error) => Some(Notice::Finished(id, Err(error))),
        }
    }

    /// Cancels a call whose caller has gone. An acquire leaves nothing behind, even if it had already succeeded;
    /// a release goes on in the background. Ignore any notice that still comes for it.
    pub fn cancel(&mut self, call: Id) {
        self.enter(|engine| {
            engine.calls.remove(call);
            engine.inspections.remove(&call);
            if let Some(detach) = engine.tickets.remove(&call) {
                engine.undo_detach(detach);
            }
            if engine.holds.contains_key(&call) {
                engine.report_giving_up(call, None);
                engine.discard(call)?;
            }
            Ok(())
        });
    }

    /// What a hold was acquired with. Fails with `LockLost` once it has been released.
    pub fn spec_of(&self, hold: Id) -> Result<std::sync::Arc<crate::LockSpec>, Error> {
        self.holds.get(&hold).map(|hold| hold.spec().clone()).ok_or_else(Error::released)
    }

    /// Whether a hold is held, going by the clock at this moment. Fails with `LockLost` if not.
    pub fn check(&mut self, hold: Id) -> Result<(), Error> {
        let mut result = None;
        self.enter(|engine| {
            // After a pause, the grace may have run out before its timer has fired.
            engine.advance_close()?;
            engine.verify(hold).map(|verified| result = Some(verified))
        });
        match self.holds.get(&hold).filter(|hold| hold.is_resigning()) {
            Some(hold) => Err(Error::lost(hold.spec().name(), LossReason::Closed)),
            None => result.unwrap_or_else(|| Err(Error::released())),
        }
    }

    /// Says that the host's object for a hold was collected unreleased. The lock stays held, since the work that it
    /// guards may still be running, and a warning is reported unless its lease was meant to end it.
    pub fn mark_leaked(&mut self, hold: Id) {
        self.enter(|engine| engine.leak(hold));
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
        self.enter(|engine| match engine.in_flight.take(request) {
            Some((Sender::Attempt(owner), sent)) => engine.on_attempt_reply(owner, &sent, &result),
            Some((Sender::Renewals, sent)) => engine.on_renewals_reply(&sent, &result),
            Some((Sender::Check(owner), _)) => engine.on_check_reply(owner, &result),
            Some((Sender::Operation(id), sent)) => engine.on_operation_reply(id, &sent, result),
            // A transport may repeat a reply.
            None => Ok(()),
        });
    }

    /// Does all that is due. Calling it early is harmless.
    pub fn on_timer(&mut self) {
        self.now = self.transport.now();
        self.timers.note_alarm_rang();
        for _ in 0..MAX_TIMERS_AT_ONCE {
            let Some((timer, was_paused)) = self.timers.pop_due(self.now) else { break };
            self.run(|engine| engine.on_due(timer, was_paused));
        }
        self.settle();
    }

    fn on_due(&mut self, timer: Timer, was_paused: bool) -> Checked {
        match timer {
            Timer::Attempt(owner) => self.go_on_asking(owner, was_paused)?,
            Timer::Grant(owner) => self.drive_grant(owner)?,
            Timer::Renewals(request) => self.on_renewals_late(request)?,
            Timer::Operation(id) => self.drive_operation(id, was_paused)?,
            Timer::Turn(id) => self.drive_turn(id)?,
            Timer::LongWaits => self.review_waits()?,
            Timer::Channels => self.sweep_channels(),
            Timer::Checks => self.send_checks(),
            Timer::Restored => self.report_restored(),
            // Every entry point ends by seeing to these.
            Timer::Close | Timer::Backlog => {}
        }
        Ok(())
    }

    /// Says that a subscription has taken effect, or has again. Its listeners make up for what they may have missed.
    pub fn on_subscribed(&mut self, channel: &str) {
        self.enter(|engine| {
            if engine.channels.is_own(channel) {
                engine.verify_grants();
            }
            engine.wake_listeners(channel, Ask::Heartbeat)
        });
    }

    /// Takes a message. It may be late or repeated, and others may have been lost.
    pub fn on_message(&mut self, channel: &str, payload: &str) {
        self.enter(|engine| match engine.channels.wake_up_in(channel, payload).and_then(WakeUp::parse) {
            Some(wake_up) => engine.on_wake_up(&wake_up),
            None => engine.wake_listeners(channel, Ask::Claim),
        });
    }

    /// Says that a connection was replaced, perhaps by one to another server. Every hold is verified at once.
    pub fn on_reconnect(&mut self) {
        self.enter(|engine| {
            engine.stats.reconnects += 1;
            engine.transport.report(Event::Reconnected { details: engine.details(None, None) });
            engine.verify_grants();
            Ok(())
        });
    }

    /// Says that a key is known to have been taken from its holders, so that they need not wait for a renewal.
    pub fn on_removed(&mut self, key: &str) {
        self.enter(|engine| engine.lose_grants_on(key));
    }
}

impl<T: Transport> Engine<T> {
    fn enter(&mut self, transition: impl FnOnce(&mut Self) -> Checked) {
        self.now = self.transport.now();
        self.run(transition);
        self.settle();
    }

    /// Does what any event may have made due.
    fn settle(&mut self) {
        self.run(Self::advance_close);
        self.run(Self::send_renewals);
        if let Some(at) = self.timers.take_earlier_alarm() {
            self.transport.wake_at(at);
        }
    }

    fn finish(&mut self, mailbox: &T::Mailbox, call: Id, result: Result<Outcome, Error>) {
        self.transport.deliver(mailbox, Notice::Finished(call, result));
    }
}
