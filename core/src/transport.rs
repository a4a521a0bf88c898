//! The engine's view of the outside: a clock, scripts to run, channels to hear and a host to tell.

use std::time::{Duration, SystemTime};

use smallvec::SmallVec;

use crate::sharing::Sharing;
use crate::{Cause, Event, Instant, Notice, Script};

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

    /// Whether a server that is answering has thousands of the watchdog's requests still before it. More renewals
    /// would only time out in the queue and be sent twice, until the server did nothing else, so they are put off.
    fn is_backed_up(&self) -> bool {
        false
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

    /// Reads a field whenever its key changes, and calls [`on_field_missing`](crate::Engine::on_field_missing) if it is
    /// not as it should be. This may do nothing at all: holders then rely on their renewals.
    fn track(&mut self, _field: TrackedField) {}

    /// Stops tracking a field.
    fn untrack(&mut self, _key: &str, _id: TrackingId) {}

    /// Calls [`on_timer`](crate::Engine::on_timer) at this time, in place of any time given before.
    fn wake_at(&mut self, at: Instant);

    /// Passes a notice to the host.
    fn deliver(&mut self, mailbox: &Self::Mailbox, notice: Notice);

    /// Passes an event to the host's logs and hook.
    fn report(&mut self, event: Event);
}

/// Names a request within one engine.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RequestId(pub u64);

impl std::fmt::Display for RequestId {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(formatter)
    }
}

/// The field of a hash that shows that Redis still has a hold.
#[derive(Clone, Debug)]
pub struct TrackedField {
    /// To give back if it is missing.
    pub id: TrackingId,
    /// The hash.
    pub key: String,
    /// The field that has to be there.
    pub field: String,
    /// The value that it has to have, if that matters.
    pub value: Option<String>,
}

/// Names a tracked field within one engine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TrackingId(pub u64);

/// Whose request it is. Callers should not share a connection with the watchdog, so that none can starve it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Lane {
    /// Attempts, releases and questions.
    Caller,
    /// Renewals, heartbeats and the undoing of cancelled calls.
    Watchdog,
    /// The watchdog's renewals of holds whose keys are [tracked](Transport::track).
    Tracking,
}

/// Asks a transport to find out whether a write would survive a failover.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ack {
    /// How long replicas have to acknowledge it.
    pub timeout: Duration,
}

/// One run of a script. It has at least one key, and its reply is one string. On a Cluster its keys share a slot.
#[derive(Clone, Debug)]
pub struct Request {
    /// To give back with the reply.
    pub id: RequestId,
    /// What to run: by `EVALSHA`, and by `EVAL` after `NOSCRIPT`.
    pub script: &'static Script,
    /// Which connection to use.
    pub lane: Lane,
    /// Set if the write has to reach replicas. `WAIT` blocks its connection, so such requests need their own.
    pub ack: Option<Ack>,
    /// Set for a release, which a failover may undo: for how long it is worth repeating on a new primary.
    pub repeat_for: Duration,
    /// Set if an earlier copy, sent at this time, got no reply. A connection that has said nothing since then
    /// should be replaced first.
    pub unanswered_since: Option<Instant>,
    /// Set if the call that gives rise to it will not wait for its reply, and so may not read its own connections.
    pub is_for_another_call: bool,
    /// Set if it may share a script with others like it.
    pub(crate) sharing: Option<&'static Sharing>,
    words: String,
    ends: SmallVec<[u32; 12]>,
    key_count: usize,
}

impl Request {
    pub(crate) fn new(script: &'static Script, lane: Lane) -> Self {
        Self {
            id: RequestId::default(),
            script,
            lane,
            ack: None,
            repeat_for: Duration::ZERO,
            unanswered_since: None,
            is_for_another_call: false,
            sharing: None,
            words: String::with_capacity(384),
            ends: SmallVec::new(),
            key_count: 0,
        }
    }

    /// Keys come before arguments.
    pub(crate) fn push_key(&mut self, pieces: &[&str]) -> &mut Self {
        self.key_count += 1;
        self.push_joined(pieces)
    }

    pub(crate) fn push_joined(&mut self, pieces: &[&str]) -> &mut Self {
        // An empty string points at no memory, which makes a vectorised copy of it many times slower.
        self.words.extend(pieces.iter().copied().filter(|piece| !piece.is_empty()));
        // The limits on names and results keep a request far below 4 GiB.
        self.ends.push(self.words.len() as u32);
        self.words.push('\0');
        self
    }

    pub(crate) fn push(&mut self, argument: &str) -> &mut Self {
        self.push_joined(&[argument])
    }

    pub(crate) fn push_number(&mut self, number: impl Into<u64>) -> &mut Self {
        self.push(itoa::Buffer::new().format(number.into()))
    }

    /// The keys and then the arguments, as `EVAL` takes them.
    pub fn words(&self) -> impl ExactSizeIterator<Item = &str> {
        (0..self.ends.len()).map(|index| self.word(index))
    }

    pub(crate) fn word(&self, index: usize) -> &str {
        let start = index.checked_sub(1).map_or(0, |before| self.ends[before] + 1);
        &self.words[start as usize..self.ends[index] as usize]
    }

    /// All the arguments but the owner and the holder, between NULs.
    pub(crate) fn later_arguments(&self) -> &str {
        &self.words[self.ends[self.key_count + 1] as usize..]
    }

    /// Whether its arguments are a command to send as it is, in place of a script. Only a listing makes one, for `SCAN`.
    pub(crate) fn is_plain_command(&self) -> bool {
        std::ptr::eq(self.script, &crate::scripts::PLAIN_COMMAND)
    }

    /// How many of the [`words`](Self::words) are keys.
    pub fn key_count(&self) -> usize {
        self.key_count
    }

    /// The key that decides where the request goes.
    pub fn key(&self) -> &str {
        self.words().next().unwrap_or_default()
    }
}

/// A script's reply.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reply {
    /// What the script returned.
    pub text: String,
    /// Whether the primary has, or has had, replicas. Then only the reply to a request can make a grant count.
    pub has_replicas: bool,
    /// Why the write does not count, for a request with an [`Ack`].
    pub shortfall: Option<Failure>,
}

impl From<String> for Reply {
    fn from(text: String) -> Self {
        Self { text, has_replicas: false, shortfall: None }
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
        Self { cause: cause.into(), kind: Cause::Other, fate, is_final: false }
    }

    /// The request never left, as when no connection could be made.
    pub fn unsent(cause: impl Into<String>) -> Self {
        Self::new(cause, Fate::NeverRan)
    }

    /// The request may have run, or may yet, as when its connection broke.
    pub fn unanswered(cause: impl Into<String>) -> Self {
        Self::new(cause, Fate::Unknown)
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
