//! One connection: what it is for, what waits to be sent on it, and which replies it owes.

use std::collections::VecDeque;
use std::time::Duration;

use super::driver::Value;
use super::topology::ServerId;
use crate::{CallerId, Instant, Lane, Request};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    /// The first to a server, and the last to go. It takes the questions about the server and the topology, and scripts.
    Main,
    /// Scripts that the main one is not free for, or all those of one caller.
    Scripts,
    /// Scripts followed by `WAIT`, which blocks whatever is behind it, of all who have no connection of their own.
    Waits,
    /// Counts the replicas by `WAIT`, which gives them all only on a connection that has written nothing.
    Count,
    /// Subscriptions.
    Listener,
    /// Finds out where a plain address leads now, and is then closed.
    Witness,
}

impl Purpose {
    pub fn takes_scripts(self) -> bool {
        matches!(self, Self::Main | Self::Scripts | Self::Waits)
    }
}

/// ```text
/// Due ──▶ Dialling ──▶ Greeting ──▶ Open ──▶ Retired
/// ```
/// A failure removes a connection in any state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    /// It waits for a login, or until the server may be dialled again.
    Due,
    Dialling,
    /// Logging in. Nothing else is sent, as it might run as another user or in another database.
    Greeting,
    Open,
    /// It takes no new commands, and is closed once it owes no reply.
    Retired,
}

pub(super) struct Connection {
    pub server: ServerId,
    pub purpose: Purpose,
    /// Who reads it once it is open, if that is not the watchdog.
    pub caller: Option<CallerId>,
    /// Whose jobs it has, while it has any.
    pub lane: Lane,
    pub state: State,
    /// The server has answered a command since the greeting, and so has accepted it.
    pub has_served: bool,
    /// Jobs that have not been sent.
    pub queue: Vec<Box<Job>>,
    /// Questions that wait for it to open.
    pub questions: Vec<Question>,
    /// An entry for each reply that it owes, in order.
    pub awaited: VecDeque<Awaited>,
    /// The replies so far to a question of several commands.
    pub answers: Vec<Value>,
    /// The replies so far to the scripts before a `WAIT`.
    pub replies: Vec<Ran>,
    /// How many `WAIT`s it owes.
    pub waits: usize,
    /// How many of the jobs on it have no reply yet, sent or not.
    pub unanswered: usize,
    /// When it last replied, or began to owe a reply.
    pub heard_at: Instant,
}

impl Connection {
    pub fn new(server: ServerId, purpose: Purpose, caller: Option<CallerId>, now: Instant) -> Self {
        Self {
            server,
            purpose,
            caller,
            lane: Lane::Watchdog,
            state: State::Due,
            has_served: false,
            queue: Vec::new(),
            questions: Vec::new(),
            awaited: VecDeque::new(),
            answers: Vec::new(),
            replies: Vec::new(),
            waits: 0,
            unanswered: 0,
            heard_at: now,
        }
    }

    pub fn expect(&mut self, awaited: Awaited, now: Instant) {
        if self.awaited.is_empty() {
            self.heard_at = now;
        }
        self.awaited.push_back(awaited);
    }

    pub fn has_opened(&self) -> bool {
        matches!(self.state, State::Open | State::Retired)
    }

    pub fn is_working(&self) -> bool {
        self.has_served && self.state == State::Open
    }

    /// Whether any job on it has yet to be sent, answered or acknowledged.
    pub fn has_jobs(&self) -> bool {
        self.unanswered > 0 || self.waits > 0
    }

    pub fn push_job(&mut self, job: Box<Job>) {
        if !self.has_jobs() {
            self.lane = job.request.lane;
        }
        self.unanswered += 1;
        self.queue.push(job);
    }

    /// Takes back the jobs that have not been sent.
    pub fn take_queue(&mut self) -> Vec<Box<Job>> {
        self.unanswered -= self.queue.len();
        std::mem::take(&mut self.queue)
    }

    /// Whether the other end has to say something.
    pub fn is_owing(&self) -> bool {
        !self.has_opened() || !self.awaited.is_empty()
    }

    /// Whether the next reply is to a `WAIT`.
    pub fn is_in_wait(&self) -> bool {
        matches!(self.awaited.front(), Some(Awaited::Wait(_)))
    }

    /// All the jobs on it.
    pub fn jobs(&self) -> impl Iterator<Item = &Job> {
        let sent = self
            .awaited
            .iter()
            .filter_map(|each| if let Awaited::Script { job, .. } = each { Some(job) } else { None });
        self.replies.iter().map(|ran| &ran.job).chain(sent).chain(&self.queue).map(Box::as_ref)
    }

    pub fn is_asking(&self, question: Question) -> bool {
        let is_answer = |awaited: &_| matches!(awaited, Awaited::Answer(other, _) if *other == question);
        self.questions.contains(&question) || self.awaited.iter().any(is_answer)
    }
}

pub(super) enum Awaited {
    /// To `PING`, `ASKING` or a later `AUTH`.
    Nothing,
    /// To `AUTH` or `SELECT` in the greeting.
    Greeting,
    /// To any command of a question but its last.
    Part,
    /// To the last command of a question that was asked at this time.
    Answer(Question, Instant),
    Script {
        job: Box<Job>,
        has_wait: bool,
    },
    /// To a script that this many jobs share, whose entries follow.
    Shared(usize),
    Wait(ReplicaWait),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Question {
    /// What the server says of itself.
    Info,
    /// How many replicas it has, where `INFO` does not say.
    ReplicaCount,
    /// Whether a new connection has reached the server that the others have.
    Identity,
    /// Which process each of many keys leads to.
    Probes,
    /// A Cluster node's slot map.
    Slots,
    /// A Sentinel's view of the primary.
    Primary,
}

/// A `WAIT` on its way.
#[derive(Clone, Copy)]
pub(super) struct ReplicaWait {
    /// How many replicas it waits for.
    pub wanted: u32,
    /// How many make a write count with no witness.
    pub expected: u32,
    /// How many scripts the server had answered when this was sent.
    pub sequence: u64,
    pub timeout: Duration,
    /// If not zero, it only [looks](super::waits), and this many times at most.
    pub looks: u8,
    /// When it was sent, or the first look before it.
    pub sent_at: Instant,
}

/// A request on its way. It is large and passes through several queues, so it is always boxed.
pub(super) struct Job {
    pub request: Request,
    pub origin: Origin,
    /// The replies so far that said that the script did not run, and where or how to try again.
    pub detours: u8,
    pub with_source: bool,
    /// Whether `WAIT` has to follow it.
    pub waits: bool,
    /// The server that it has to go to: the one that an `ASK` named, or that a barrier is about.
    pub server: Option<ServerId>,
    pub sent_at: Instant,
    /// Since when it has waited for fresh news of its server.
    pub held_since: Option<Instant>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    Engine,
    /// A release that no replica was known to have, sent again. It is of no use after this time.
    Repeat(Instant),
    /// A write whose acknowledgement shows that the replicas have all earlier ones too.
    Barrier,
}

impl Job {
    pub fn new(request: Request, origin: Origin) -> Box<Self> {
        let sent_at = Instant::default();
        Box::new(Self {
            request,
            origin,
            detours: 0,
            with_source: false,
            waits: false,
            server: None,
            sent_at,
            held_since: None,
        })
    }

    pub fn follows_ask(&self) -> bool {
        self.server.is_some() && self.origin != Origin::Barrier
    }
}

/// A script that has run.
pub(super) struct Ran {
    pub job: Box<Job>,
    pub text: String,
    /// Its place among the replies of its server, from 1.
    pub sequence: u64,
}
