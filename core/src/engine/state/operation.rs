//! A request that is sent until it is answered: anything but an attempt, a renewal or a check.

use std::time::Duration;

use super::ids::OwnerId;
use super::name::Name;
use super::release::{Detach, Release};
use super::requests::FORCE_RETRIES;
use super::retry::{Retry, require_replicas};
use crate::inspection::scan::Scan;
use crate::inspection::snapshot::Snapshot;
use crate::primitives::{self, Primitive, Question, Reading};
use crate::protocol::reply::{occupied_by, time_held, unreadable};
use crate::{ClientConfig, Era, Error, Failure, ForceOptions, Id, Instant, Outcome, Reply};

pub(crate) struct Operation {
    pub kind: OperationKind,
    /// The call that waits for it. Without one it runs in the background.
    pub call: Option<Id>,
    pub retry: Retry,
    /// The era of the server whose reply has ended it.
    pub counted_in: Option<Era>,
}

pub(crate) enum OperationKind {
    Release(Release),
    Detach(Detach),
    /// Moves the end of a grant's lease or `max_hold`.
    Extend {
        owner: OwnerId,
        until: Instant,
    },
    Question {
        name: Name,
        question: Box<dyn Question>,
    },
    /// Writes a grant's count, perhaps for a hold that is `entering`. It is not retried, as every renewal does the same.
    Recount {
        owner: OwnerId,
        entering: Option<Id>,
    },
    /// `primitive` follows what the key turns out to hold. The reply is kept in `snapshot`.
    Status {
        name: Name,
        primitive: &'static Primitive,
        snapshot: Option<Box<Snapshot>>,
    },
    /// The reply is kept in `page`.
    Scan {
        scan: Box<Scan>,
        page: Option<String>,
    },
    /// Replaces a waiter's note; either may be empty. It is not retried, as notes are written again and expire.
    Note {
        name: Name,
        old: String,
        new: String,
    },
    Force(Force),
    Ping,
}

/// Ends other people's holds on a name.
pub(crate) struct Force {
    pub name: Name,
    /// It follows what the key turns out to hold.
    pub primitive: &'static Primitive,
    /// Redis knows the copies of this request by it.
    pub owner: OwnerId,
    pub options: ForceOptions,
    /// What to store in the name's record.
    pub result: Option<String>,
    /// What Redis has said of that record.
    pub receipt: Option<String>,
}

impl OperationKind {
    pub fn status(name: Name) -> Self {
        Self::Status { primitive: name.spec.primitive, name, snapshot: None }
    }
}

/// What a reply means for an operation.
pub(crate) enum Answer {
    Ended(Result<Outcome, Error>),
    /// Redis does not have the hold that the operation is about.
    Gone,
    /// It has moved on to another request: the next name's, or that of the primitive that the key turns out to hold.
    Next,
    /// Redis has confirmed the extension of this grant to this time.
    Extended(OwnerId, Instant),
    /// It has no answer yet, though nothing has failed, and asks again at this time.
    Later(Instant),
}

impl Operation {
    pub fn is_watch(&self) -> bool {
        matches!(&self.kind, OperationKind::Question { question, .. } if question.is_watch())
    }

    /// How long it may go unanswered before its call fails. A release has rules of its own.
    pub fn time_limit(&self, config: &ClientConfig) -> Option<Duration> {
        let limit = config.unavailable_after;
        match self.kind {
            OperationKind::Force(_) => Some(limit.unwrap_or(FORCE_RETRIES).min(FORCE_RETRIES)),
            OperationKind::Release(_) | OperationKind::Recount { .. } => None,
            _ => limit.filter(|_| !self.is_watch()),
        }
    }

    /// The call that waits for its answer.
    pub fn awaited_by(&self) -> Option<Id> {
        if let OperationKind::Recount { entering: Some(hold), .. } = self.kind {
            Some(hold)
        } else {
            self.call
        }
    }

    /// Takes a failure that only says that grants are paused.
    pub fn pause(&mut self, until: Instant, now: Instant) -> Answer {
        let OperationKind::Release(release) = &mut self.kind else { return Answer::Later(until) };
        Answer::Later(if release.restore_in_pause() { now } else { until })
    }

    pub fn read(&mut self, reply: &Reply, now: Instant) -> Result<Answer, Failure> {
        use OperationKind as Op;

        let text = reply.text.as_str();
        if let (
            Some(occupant),
            Op::Status { name, primitive, .. } | Op::Force(Force { name, primitive, .. }),
        ) = (text.strip_prefix("other "), &mut self.kind)
        {
            let Some(found) = primitives::reading(occupant).filter(|_| name.spec.record.is_none()) else {
                return Ok(Answer::Ended(Err(occupied_by(occupant, name.text()))));
            };
            *primitive = found;
            return Ok(Answer::Next);
        }
        if let (Op::Release(release), "gone") = (&mut self.kind, text)
            && release.restore_if_forgotten(reply)
        {
            return Ok(Answer::Later(now));
        }
        if let (Op::Force(force), Some(receipt)) = (&mut self.kind, text.strip_prefix("released ")) {
            force.receipt = Some(receipt.into());
            return require_replicas(reply).map(|()| Answer::Ended(Ok(Outcome::Freed(true))));
        }
        let is_held = time_held(text, Duration::ZERO).is_some();
        let outcome = match (&mut self.kind, text) {
            (Op::Detach(detach), "released") => {
                require_replicas(reply)?;
                if detach.done + 1 == detach.parts.len() {
                    return Ok(Answer::Ended(Ok(Outcome::Done)));
                }
                detach.done += 1;
                return Ok(Answer::Next);
            }
            (Op::Extend { owner, until }, _) if is_held => {
                return require_replicas(reply).map(|()| Answer::Extended(*owner, *until));
            }
            (Op::Question { question, .. }, _) => match question.read(text, now)? {
                Reading::Answer(outcome) => outcome,
                Reading::Unchanged(next) => return Ok(Answer::Later(next)),
            },
            (Op::Release(_), "released" | "released restored") => {
                require_replicas(reply).map(|()| Outcome::Done)?
            }
            // The release was sent more than once, so an earlier copy may be what freed the lock. That cannot explain
            // it for a result, whose record keeps its owner.
            (Op::Release(release), "gone") if self.retry.runs() > 1 && !release.stores_result() => {
                Outcome::Done
            }
            (Op::Release(_) | Op::Detach(_) | Op::Extend { .. } | Op::Recount { .. }, "gone") => {
                return Ok(Answer::Gone);
            }
            (Op::Recount { .. } | Op::Release(_), _) if is_held => Outcome::Done,
            (Op::Force(_), "gone") | (Op::Ping, "pong") | (Op::Note { .. }, "noted") => Outcome::Done,
            (Op::Force(_), "released") => require_replicas(reply).map(|()| Outcome::Freed(true))?,
            (Op::Status { name, snapshot, .. }, _) => {
                *snapshot =
                    Some(Box::new(Snapshot::parse(name.subject(), text).ok_or_else(|| unreadable(text))?));
                Outcome::Done
            }
            (Op::Scan { page, .. }, _) => {
                *page = Some(text.into());
                Outcome::Done
            }
            _ => return Err(unreadable(text)),
        };
        Ok(Answer::Ended(Ok(outcome)))
    }
}
