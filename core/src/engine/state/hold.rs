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
use crate::{ClientConfig, Context, Error, Id, Instant, LockSpec, LossReason};

pub(crate) struct Hold<M> {
    pub spec: Arc<LockSpec>,
    /// One for each of the spec's names, in the same order. While it is acquiring, those that it has so far.
    pub grants: SmallVec<[OwnerId; 2]>,
    /// Is told of the loss. `None` once the hold has been leaked.
    pub watcher: Option<M>,
    /// See [`Context::task`].
    pub task: u64,
    pub is_scope: bool,
    /// Made by `reenter`, so it neither waits for its turn nor uses one up.
    pub is_alias: bool,
    /// When the call began, and later when the hold did.
    pub since: Instant,
    pub state: HoldState<M>,
}

pub(crate) enum HoldState<M> {
    Acquiring(Box<Acquisition<M>>),
    Held,
    /// A leader that has been asked to stop. To its holder it is lost, but it is renewed until it is released.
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
    pub mailbox: M,
    /// The scopes around the caller, outermost first, and last `within`.
    pub scopes: Vec<Id>,
    pub within: Option<Id>,
    pub wait: Wait,
    pub step: Step,
    /// When the last winning request was sent.
    pub last_sent: Instant,
    pub restarts: u8,
    /// The attempts for the names after the next, in order.
    pub early: VecDeque<OwnerId>,
    /// Some name was not granted at once, so no more are asked for early.
    pub has_waited: bool,
    /// A warning has said how long it is waiting.
    pub was_reported: bool,
}

/// Where an acquisition is with its next name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Step {
    /// Between two steps. It never stays so.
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

impl<M> Hold<M> {
    pub fn new(spec: Arc<LockSpec>, context: Context<M>, mailbox: M, now: Instant) -> Self {
        let Context { mut scopes, within, task, is_scope, try_once, watcher } = context;
        let wait = match spec.wait {
            _ if try_once => Wait::OneAttempt,
            Some(Duration::ZERO) => Wait::OneAttempt,
            Some(wait) => Wait::Until(now + wait),
            None => Wait::Until(Instant::NEVER),
        };
        scopes.extend(within);
        let acquisition = Acquisition {
            mailbox,
            scopes,
            within,
            wait,
            step: Step::Starting,
            last_sent: now,
            restarts: 0,
            early: VecDeque::new(),
            has_waited: false,
            was_reported: false,
        };
        Self {
            spec,
            grants: SmallVec::new(),
            watcher: Some(watcher),
            task,
            is_scope,
            is_alias: false,
            since: now,
            state: HoldState::Acquiring(Box::new(acquisition)),
        }
    }

    /// Whether its caller has it, and has not lost it.
    pub fn is_held(&self) -> bool {
        matches!(self.state, HoldState::Held | HoldState::Resigning)
    }

    /// Whether its caller may never release it, and means it to expire.
    pub fn is_left_to_expire(&self, config: &ClientConfig) -> bool {
        config.leaves_leases && self.spec.is_leased && !self.is_scope
    }

    pub fn is_resigning(&self) -> bool {
        matches!(self.state, HoldState::Resigning)
    }

    pub fn is_same_task(&self, other: &Self) -> bool {
        self.task != 0 && self.task == other.task
    }

    pub fn acquisition(&self) -> Option<&Acquisition<M>> {
        if let HoldState::Acquiring(acquisition) = &self.state { Some(acquisition) } else { None }
    }

    pub fn acquisition_mut(&mut self) -> Option<&mut Acquisition<M>> {
        if let HoldState::Acquiring(acquisition) = &mut self.state { Some(acquisition) } else { None }
    }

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
            (HoldState::Lost(loss), _) => Some(*loss),
            (_, Some(Step::Offered(loss))) => loss,
            _ => None,
        }
    }

    pub fn error_of(&self, loss: Loss) -> Error {
        Error::lost(self.spec.targets[loss.index].name(), loss.reason)
    }
}
