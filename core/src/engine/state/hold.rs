//! What a caller has, or is acquiring.
//!
//! ```text
//! Acquiring --its caller accepts it--> Held --a grant is lost, or the client closes--> Lost
//!                                        +--the client begins to close--> Resigning --^
//! ```
//! A release removes a hold that is held or lost. A failure or a cancellation removes one that is acquiring.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use super::ids::{OperationId, OwnerId};
use super::name::Name;
use crate::primitives::Purpose;
use crate::{ClientConfig, Context, Error, Id, Instant, LockSpec, LossReason};

/// How often a call starts over because what it had gathered ran out.
const MAX_RESTARTS: u8 = 5;

pub(crate) type Owners = SmallVec<[OwnerId; 2]>;

pub(crate) struct Hold<M> {
    spec: Arc<LockSpec>,
    grants: Owners,
    watcher: Option<M>,
    task: u64,
    is_scope: bool,
    origin: Origin,
    since: Instant,
    state: State<M>,
}

/// Which call made a hold.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Origin {
    Acquire,
    /// It neither waits for its turn nor uses one up.
    Reenter,
}

enum State<M> {
    Acquiring(Box<Acquisition<M>>),
    Held,
    /// It has been asked to give up its role. To its holder it is lost, but it is renewed until it is released.
    Resigning,
    Lost(Loss),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Loss {
    /// Which of the spec's names was lost.
    pub index: usize,
    pub reason: LossReason,
}

/// The part of a hold that lasts until its caller has it.
pub(crate) struct Acquisition<M> {
    mailbox: M,
    scopes: Vec<Id>,
    within: Option<Id>,
    wait: Wait,
    step: Step,
    last_sent: Instant,
    restarts: u8,
    pace: Pace,
}

/// Where an acquisition is with its next name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Step {
    /// Between two steps, and in the work queue.
    Starting,
    /// Asking Redis.
    Attempting(OwnerId),
    /// Waiting for another task of the same scope to leave this grant.
    Turn(OwnerId),
    /// It has re-entered, and this operation is writing the new count.
    Recording(OperationId),
    /// It has every name, and the notice is on its way to the caller. With a loss, the notice is out of date.
    Offered(Option<Loss>),
}

enum Pace {
    /// Every name has been granted at once so far. These attempts are for the names after the next, in order.
    Prompt(VecDeque<OwnerId>),
    /// It has had to wait, and asks for no more names early.
    Waiting,
    /// A warning has said how long it is waiting.
    Reported,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Wait {
    OneAttempt,
    Until(Instant),
}

impl Wait {
    pub fn allows_waiting(self, now: Instant) -> bool {
        matches!(self, Self::Until(deadline) if now < deadline)
    }

    pub fn deadline(self) -> Instant {
        match self {
            Self::OneAttempt => Instant::NEVER,
            Self::Until(deadline) => deadline,
        }
    }
}

/// What is true of a hold.
impl<M> Hold<M> {
    pub fn spec(&self) -> &Arc<LockSpec> {
        &self.spec
    }

    /// One for each of the spec's names, in the same order. While it is acquiring, those that it has so far.
    pub fn grants(&self) -> &Owners {
        &self.grants
    }

    /// Is told of the loss. `None` once the hold has been leaked.
    pub fn watcher(&self) -> Option<&M> {
        self.watcher.as_ref()
    }

    /// See [`Context::task`].
    pub fn task(&self) -> u64 {
        self.task
    }

    pub fn is_scope(&self) -> bool {
        self.is_scope
    }

    pub fn origin(&self) -> Origin {
        self.origin
    }

    /// When the call began, and later when the hold did.
    pub fn since(&self) -> Instant {
        self.since
    }

    /// Whether its caller has it, and has not lost it.
    pub fn is_held(&self) -> bool {
        matches!(self.state, State::Held | State::Resigning)
    }

    pub fn is_resigning(&self) -> bool {
        matches!(self.state, State::Resigning)
    }

    pub fn is_for_a_role(&self) -> bool {
        self.spec.primitive.purpose == Purpose::Role
    }

    /// Whether its caller may never release it, and means it to expire or another process to release it.
    pub fn is_left_to_expire(&self, config: &ClientConfig) -> bool {
        !self.is_scope && (self.spec.has_owner() || (config.leaves_leases && self.spec.is_leased))
    }

    pub fn is_same_task(&self, other: &Self) -> bool {
        self.task != 0 && self.task == other.task
    }

    pub fn acquisition(&self) -> Option<&Acquisition<M>> {
        if let State::Acquiring(acquisition) = &self.state { Some(acquisition) } else { None }
    }

    /// `None` unless it is acquiring.
    pub fn step(&self) -> Option<Step> {
        self.acquisition().map(|acquisition| acquisition.step)
    }

    /// The first name that it has no grant for.
    pub fn next_name(&self) -> Option<Name> {
        let index = self.grants.len();
        (index < self.spec.targets.len()).then(|| Name { spec: self.spec.clone(), index })
    }

    pub fn loss(&self) -> Option<Loss> {
        match (&self.state, self.step()) {
            (State::Lost(loss), _) => Some(*loss),
            (_, Some(Step::Offered(loss))) => loss,
            _ => None,
        }
    }

    pub fn error_of(&self, loss: Loss) -> Error {
        Error::lost(self.spec.targets[loss.index].name(), loss.reason)
    }
}

/// How a hold changes.
impl<M> Hold<M> {
    pub fn new(spec: Arc<LockSpec>, origin: Origin, context: Context<M>, mailbox: M, now: Instant) -> Self {
        let Context { mut scopes, within, task, is_scope, try_once, watcher } = context;
        let wait = match spec.wait {
            _ if try_once => Wait::OneAttempt,
            Some(Duration::ZERO) => Wait::OneAttempt,
            Some(wait) => Wait::Until(now + wait),
            None => Wait::Until(Instant::NEVER),
        };
        scopes.extend(within);
        let (step, pace) = (Step::Starting, Pace::Prompt(VecDeque::new()));
        let acquisition =
            Acquisition { mailbox, scopes, within, wait, step, last_sent: now, restarts: 0, pace };
        let state = State::Acquiring(Box::new(acquisition));
        Self {
            spec,
            grants: Owners::new(),
            watcher: Some(watcher),
            task,
            is_scope,
            origin,
            since: now,
            state,
        }
    }

    pub fn acquisition_mut(&mut self) -> Option<&mut Acquisition<M>> {
        if let State::Acquiring(acquisition) = &mut self.state { Some(acquisition) } else { None }
    }

    /// Takes the grant of its next name. `sent` is when the request that won it left, unless it has re-entered.
    pub fn add_grant(&mut self, owner: OwnerId, sent: Option<Instant>) {
        self.grants.push(owner);
        if let Some((acquisition, sent)) = self.acquisition_mut().zip(sent) {
            acquisition.last_sent = sent;
        }
    }

    pub fn take_grants(&mut self) -> Owners {
        std::mem::take(&mut self.grants)
    }

    /// Counts a fresh start, and says whether that is allowed. A role is sought for however long it takes.
    pub fn count_restart(&mut self) -> bool {
        let is_counted = !self.is_for_a_role();
        self.acquisition_mut().is_some_and(|acquisition| {
            acquisition.restarts += u8::from(is_counted);
            acquisition.restarts <= MAX_RESTARTS
        })
    }

    /// Its caller has accepted it. Gives how long that has waited.
    pub fn begin(&mut self, now: Instant) -> Duration {
        self.state = State::Held;
        now - std::mem::replace(&mut self.since, now)
    }

    pub fn resign(&mut self) {
        self.state = State::Resigning;
    }

    /// The first loss stands. One that was only offered stays so, until its caller is there to hear of a fresh start.
    pub fn lose(&mut self, loss: Loss) {
        match &mut self.state {
            State::Held | State::Resigning => self.state = State::Lost(loss),
            State::Acquiring(acquisition) if acquisition.step == Step::Offered(None) => {
                acquisition.step = Step::Offered(Some(loss));
            }
            State::Acquiring(_) | State::Lost(_) => {}
        }
    }

    pub fn leak(&mut self) {
        self.watcher = None;
    }

    /// The mailbox of its call, if it was acquiring.
    pub fn into_mailbox(self) -> Option<M> {
        if let State::Acquiring(acquisition) = self.state { Some(acquisition.mailbox) } else { None }
    }
}

impl<M> Acquisition<M> {
    pub fn mailbox(&self) -> &M {
        &self.mailbox
    }

    /// The scopes around the caller, outermost first, and last `within`.
    pub fn scopes(&self) -> &[Id] {
        &self.scopes
    }

    pub fn is_within(&self, hold: Id) -> bool {
        self.within == Some(hold)
    }

    pub fn wait(&self) -> Wait {
        self.wait
    }

    /// When the last winning request was sent.
    pub fn last_sent(&self) -> Instant {
        self.last_sent
    }

    /// Gives the step that it was at.
    pub fn move_to(&mut self, step: Step) -> Step {
        std::mem::replace(&mut self.step, step)
    }

    /// The attempts that were begun early. `None` once it has had to wait.
    pub fn early(&self) -> Option<&VecDeque<OwnerId>> {
        if let Pace::Prompt(early) = &self.pace { Some(early) } else { None }
    }

    pub fn early_mut(&mut self) -> Option<&mut VecDeque<OwnerId>> {
        if let Pace::Prompt(early) = &mut self.pace { Some(early) } else { None }
    }

    /// It has to wait. Gives the early attempts, which must not go on.
    pub fn slow_down(&mut self) -> VecDeque<OwnerId> {
        let Some(early) = self.early_mut().map(std::mem::take) else { return VecDeque::new() };
        self.pace = Pace::Waiting;
        early
    }

    /// True once, for a wait that is to be reported.
    pub fn mark_reported(&mut self) -> bool {
        !matches!(std::mem::replace(&mut self.pace, Pace::Reported), Pace::Reported)
    }
}
