//! One run of a script: its words, and what a transport has to know of it.

use std::time::Duration;

use smallvec::SmallVec;

use crate::protocol::sharing::{Form, Sharing};
use crate::{Era, Instant, Script};

/// Names a request within one engine.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RequestId(pub u64);

impl std::fmt::Display for RequestId {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(formatter)
    }
}

/// Names a thread or event loop that can read connections itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CallerId(pub u64);

/// Whose request it is. Callers should not share a connection with the watchdog, so that none can starve it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Lane {
    /// Attempts, releases and questions.
    Caller,
    /// Renewals, checks, heartbeats and the undoing of cancelled calls.
    Watchdog,
}

/// Asks a transport to find out whether a write would survive a failover.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ack {
    /// How long replicas have to acknowledge it.
    pub timeout: Duration,
}

/// When a transport has to keep a request from a server that may have forgotten.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Guard {
    /// Never.
    #[default]
    None,
    /// It may grant a name, to its caller or a waiter. While others are restoring it fails as [paused](crate::Failure::paused).
    MayGrant,
    /// It puts back a hold of this era. Unless the server is of a later one or is evicting, the hold was removed on
    /// purpose, and the reply is `gone`.
    Restores(Era),
    /// It repeats what has counted in this era. Unless the server is of a later one, the reply is `gone`.
    Repeats(Era),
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
    /// Set if the write has to reach replicas.
    pub ack: Option<Ack>,
    /// Set for a release, which a failover may undo: for how long it is worth repeating on a new primary.
    pub repeat_for: Duration,
    /// Set if an earlier copy, sent at this time, got no reply. A connection that has said nothing since then
    /// should be replaced first.
    pub unanswered_since: Option<Instant>,
    /// The thread or event loop whose call waits for its reply, if that can read connections itself.
    pub caller: Option<CallerId>,
    /// When it must not run.
    pub guard: Guard,
    /// Whether it is about a record, whose scripts are [told of eviction](Self::tell_of_eviction).
    pub(crate) is_for_record: bool,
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
            caller: None,
            guard: Guard::None,
            is_for_record: false,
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

    fn word(&self, index: usize) -> &str {
        let start = index.checked_sub(1).map_or(0, |before| self.ends[before] + 1);
        &self.words[start as usize..self.ends[index] as usize]
    }

    /// All the arguments but the owner and the holder, between NULs.
    fn later_arguments(&self) -> &str {
        &self.words[self.ends[self.key_count + 1] as usize..]
    }

    /// Whether its arguments are a command to send as it is, in place of a script. Only a listing makes one, for `SCAN`.
    pub(crate) fn is_plain_command(&self) -> bool {
        std::ptr::eq(self.script, &crate::protocol::scripts::PLAIN_COMMAND)
    }

    /// Whether it only looks for a hold, and so needs to know nothing of replicas.
    pub(crate) fn is_check(&self) -> bool {
        std::ptr::eq(self.script, super::scripts::CHECK)
    }

    /// Sets the two low bits of the digit that `once/record.lua` reads.
    pub fn tell_of_eviction(&mut self, spares_lasting_keys: bool, is_evicting: bool) {
        if self.is_for_record {
            let start = self.ends[self.key_count + 1] as usize + 1;
            let on_cluster = usize::from(self.words.as_bytes()[start] & 4);
            let digit = usize::from(spares_lasting_keys) + 2 * usize::from(is_evicting) + on_cluster;
            self.words.replace_range(start..=start, &"01234567"[digit..=digit]);
        }
    }

    /// How many bytes its words have.
    pub(crate) fn size(&self) -> usize {
        self.words.len()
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

impl Sharing {
    /// What requests have to agree in, apart from where their keys are.
    pub fn likeness<'a>(&self, request: &'a Request) -> (&'static str, usize, Option<&'a str>) {
        let arguments = (!matches!(self.form, Form::Each)).then(|| request.later_arguments());
        (self.script.name(), request.words().len(), arguments)
    }

    pub fn combine<'a>(
        &'static self,
        requests: impl ExactSizeIterator<Item = &'a Request> + Clone,
    ) -> Option<Request> {
        let first = requests.clone().next()?;
        let mut shared = Request::new(self.script, first.lane);
        shared.caller = first.caller;
        let (key_count, word_count) = (first.key_count(), first.words().len());
        let column = |index| requests.clone().map(move |request| request.word(index));
        let differs = |index| column(index).any(|word| word != first.word(index));
        match self.form {
            // Its keys are each of `keys` for every request in turn. Its arguments are those that the requests have in
            // common, and then the owners. Where it needs holders that differ, the common one is empty and they come last.
            Form::CommonCase { keys, is_for_one_name, needs_holders } => {
                let names = if is_for_one_name { 1 } else { usize::MAX };
                keys.iter()
                    .flat_map(|&index| column(index).take(names))
                    .for_each(|key| _ = shared.push_key(&[key]));
                let lists_holders = needs_holders && differs(key_count + 1);
                shared.push(if lists_holders { "" } else { first.word(key_count + 1) });
                let holders = column(key_count + 1).filter(|_| lists_holders);
                for argument in first.words().skip(key_count + 2).chain(column(key_count)).chain(holders) {
                    shared.push(argument);
                }
            }
            Form::Each => {
                for key in requests.clone().flat_map(|request| request.words().take(key_count)) {
                    shared.push_key(&[key]);
                }
                let layout: String =
                    (key_count..word_count).map(|index| if differs(index) { '1' } else { '0' }).collect();
                shared.push_number(requests.len() as u64).push(&layout);
                for (index, digit) in (key_count..).zip(layout.bytes()) {
                    column(index)
                        .take(if digit == b'1' { usize::MAX } else { 1 })
                        .for_each(|word| _ = shared.push(word));
                }
            }
        }
        Some(shared)
    }
}
