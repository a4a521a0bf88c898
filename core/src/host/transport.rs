//! The engine's view of the outside: a clock, scripts to run, channels to hear and a host to tell.

use std::time::SystemTime;

use crate::{CallerId, Cause, Event, Instant, Notice, Request};

/// All the I/O of an [`Engine`](crate::Engine). No method may block or call back into the engine: each starts
/// its work, and the result is fed in later.
pub trait Transport {
    /// Where the host wants to be told of a call or a hold.
    type Mailbox: Clone;

    /// Whether the watchdog's requests and timers are served while a caller's own code blocks.
    const HAS_OWN_THREAD: bool;

    /// Reads a monotonic clock, which should keep running while the machine is suspended.
    fn now(&self) -> Instant;

    /// Reads the wall clock, which only events are stamped with.
    fn system_time(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + (self.now() - Instant::default())
    }

    /// Runs a script on the primary that owns its first key, and gives the result to
    /// [`on_reply`](crate::Engine::on_reply), once. The engine keeps its own timeouts and accepts late replies,
    /// but every request has to be answered in the end, if only with a failure.
    ///
    /// A request that may have run must not be sent again by the transport: the engine has to know of repeats.
    fn send(&mut self, request: Request);

    /// The thread or event loop that waits on a mailbox, if it can read connections itself.
    fn caller_of(_mailbox: &Self::Mailbox) -> Option<CallerId> {
        None
    }

    /// Of `unanswered` requests for renewals, how many at most stand before one server that is answering. Those that a
    /// silent server owes must not hold up the renewals on the others.
    fn backlog(&self, unanswered: usize) -> usize {
        unanswered
    }

    /// Whether every key is known to lead to the same server, so that a script may be about any number of names.
    fn is_one_server(&mut self) -> bool {
        false
    }

    /// A slot of each primary, for a listing. It is asked after a request has been answered.
    fn primary_slots(&mut self) -> Vec<u16> {
        vec![0]
    }

    /// Called while the client closes, once its last release has been answered. Says whether the transport has
    /// nothing left to do for them; if it has, it calls [`on_timer`](crate::Engine::on_timer) when that may change.
    fn flush(&mut self) -> bool {
        true
    }

    /// Listens on a channel until told to stop, through reconnects. Calls
    /// [`on_subscribed`](crate::Engine::on_subscribed) each time that takes effect, and
    /// [`on_message`](crate::Engine::on_message). With `sharded`, a Cluster transport also listens by `SSUBSCRIBE`.
    ///
    /// This may do nothing at all: waiters then rely on their heartbeats.
    fn subscribe(&mut self, channel: &str, sharded: bool);

    /// Stops listening on a channel.
    fn unsubscribe(&mut self, channel: &str);

    /// Calls [`on_timer`](crate::Engine::on_timer) at this time, in place of any time given before.
    fn wake_at(&mut self, at: Instant);

    /// Passes a notice to the host.
    fn deliver(&mut self, mailbox: &Self::Mailbox, notice: Notice);

    /// Passes an event to the host's logs and hook.
    fn report(&mut self, event: Event);
}

/// A script's reply.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reply {
    /// What the script returned.
    pub text: String,
    /// Whether the primary has, or has had, replicas. Then only the reply to a request can make a grant count.
    pub has_replicas: bool,
    /// Why the write does not count, for a request with an [`Ack`](crate::Ack).
    pub shortfall: Option<Failure>,
    /// That of the server which ran it.
    pub era: Era,
    /// Whether that server has a policy of evicting keys.
    pub may_evict: bool,
}

impl Reply {
    /// Whether a hold that had counted in this era may be missing through no wish of anybody's.
    pub(crate) fn may_have_forgotten(&self, era: Era) -> bool {
        self.era > era || self.may_evict
    }
}

/// Tells apart the primaries that have had a key. One that takes another's place, or restarts, has a later era than any
/// before it, and may lack what was written in an earlier one. A transport that cannot tell leaves it at the default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Era(pub u32);

impl From<String> for Reply {
    fn from(text: String) -> Self {
        Self { text, has_replicas: false, shortfall: None, era: Era::default(), may_evict: false }
    }
}

/// Why a request has no reply. The cause is shown to users, so it must hold no password.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    pub(crate) cause: String,
    pub(crate) kind: Cause,
    pub(crate) fate: Fate,
    /// Trying again will not help.
    pub(crate) is_final: bool,
    pub(crate) paused_until: Option<Instant>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fate {
    NeverRan,
    /// It may have run, but is over.
    Ended,
    /// It may have run, or may yet.
    Unknown,
}

impl Failure {
    fn new(cause: impl Into<String>, fate: Fate) -> Self {
        Self { cause: cause.into(), kind: Cause::Other, fate, is_final: false, paused_until: None }
    }

    /// The request never left, as when no connection could be made.
    pub fn unsent(cause: impl Into<String>) -> Self {
        Self::new(cause, Fate::NeverRan)
    }

    /// The request may have run, or may yet, as when its connection broke.
    pub fn unanswered(cause: impl Into<String>) -> Self {
        Self::new(cause, Fate::Unknown)
    }

    /// The request [may grant](crate::Guard::MayGrant), and was held back since its server is new.
    pub fn paused(until: Instant) -> Self {
        Self { paused_until: Some(until), ..Self::unsent("grants are paused while holds are restored") }
    }

    /// Marks a failure that trying again will not cure, so that calls end with it at once.
    #[must_use]
    pub fn finally(self) -> Self {
        Self { is_final: true, ..self }
    }

    /// Marks a failure of a request that is known not to have run.
    #[must_use]
    pub fn did_not_run(self) -> Self {
        Self { fate: Fate::NeverRan, ..self }
    }

    /// Its kind.
    pub fn kind(&self) -> Cause {
        self.kind
    }

    pub(crate) fn because(self, kind: Cause) -> Self {
        Self { kind, ..self }
    }

    /// Trying again is safe, but the request may have run, or may yet.
    pub(crate) fn may_have_run(self) -> Self {
        Self { fate: Fate::Unknown, ..self }
    }

    /// What went wrong.
    pub fn cause(&self) -> &str {
        &self.cause
    }

    pub(crate) fn answered(cause: String) -> Self {
        Self::new(cause, Fate::Ended)
    }
}
