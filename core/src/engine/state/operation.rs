//! A request that is sent until it is answered: anything but an attempt or a renewal.

use std::time::Duration;

use super::grant::Grant;
use super::ids::OwnerId;
use super::name::Name;
use super::requests::{FORCE_RETRIES, ReleaseArguments, RequestBuilder};
use super::retry::{Retry, require_replicas};
use super::watch::Watch;
use crate::inspection::scan::Scan;
use crate::inspection::snapshot::Snapshot;
use crate::options::{Access, Family};
use crate::protocol::reply::{family_of, occupied_by, unreadable};
use crate::{
    ClientConfig, Ending, Error, Failure, ForceOptions, Id, Instant, Lane, Leader, LossReason, Outcome,
    Reply, Request,
};

/// Half the time for which Redis remembers a token unasked.
const OLD_HOLD: Duration = Duration::from_secs(30);

pub(crate) struct Operation {
    pub kind: OperationKind,
    /// The call that waits for it. Without one it runs in the background.
    pub call: Option<Id>,
    pub retry: Retry,
}

pub(crate) enum OperationKind {
    Release(Release),
    Detach(Detach),
    /// Moves the end of a grant's lease or `max_hold`.
    Extend {
        owner: OwnerId,
        until: Instant,
    },
    /// Asks who leads an election. With a `watch`, it goes on asking until that has changed.
    Leader {
        name: Name,
        watch: Option<Watch>,
    },
    /// Writes a grant's count, perhaps for a hold that is `entering`. It is not retried, as every renewal does the same.
    Recount {
        owner: OwnerId,
        entering: Option<Id>,
    },
    /// `family` follows what the key turns out to hold. The reply is kept in `snapshot`.
    Status {
        name: Name,
        family: Family,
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
    /// Redis knows the copies of this request by `owner`.
    Force {
        name: Name,
        family: Family,
        owner: OwnerId,
        options: ForceOptions,
        /// What to resolve a `once` key with.
        result: Option<String>,
    },
    Ping,
}

impl OperationKind {
    pub fn status(name: Name) -> Self {
        Self::Status { family: name.spec.family(), name, snapshot: None }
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
    /// A watch has nothing to tell yet, and looks again at this time.
    Unchanged(Instant),
}

impl Operation {
    pub fn is_watch(&self) -> bool {
        matches!(self.kind, OperationKind::Leader { watch: Some(_), .. })
    }

    pub fn watch_mut(&mut self) -> Option<&mut Watch> {
        if let OperationKind::Leader { watch, .. } = &mut self.kind { watch.as_mut() } else { None }
    }

    /// How long it may go unanswered before its call fails. A release has rules of its own.
    pub fn time_limit(&self, config: &ClientConfig) -> Option<Duration> {
        let limit = config.unavailable_after;
        match self.kind {
            OperationKind::Force { .. } => Some(limit.unwrap_or(FORCE_RETRIES).min(FORCE_RETRIES)),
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

    pub fn read(&mut self, reply: &Reply, now: Instant) -> Result<Answer, Failure> {
        use OperationKind::{Detach, Extend, Force, Note, Ping, Recount, Release, Status};

        let text = reply.text.as_str();
        if let (Some(occupant), Status { name, family, .. } | Force { name, family, .. }) =
            (text.strip_prefix("other "), &mut self.kind)
        {
            let Some(found) = family_of(occupant).filter(|_| *family != Family::Once) else {
                return Ok(Answer::Ended(Err(occupied_by(occupant, name.text()))));
            };
            *family = found;
            return Ok(Answer::Next);
        }
        let outcome = match (&mut self.kind, text) {
            (Detach(detach), "released") => {
                require_replicas(reply)?;
                if detach.done + 1 == detach.parts.len() {
                    return Ok(Answer::Ended(Ok(Outcome::Done)));
                }
                detach.done += 1;
                return Ok(Answer::Next);
            }
            (Extend { owner, until }, "held") => {
                return require_replicas(reply).map(|()| Answer::Extended(*owner, *until));
            }
            (OperationKind::Leader { watch, .. }, _) => {
                let leader = (text != "vacant")
                    .then(|| Leader::parse(text).ok_or_else(|| unreadable(text)))
                    .transpose()?;
                if let Some(watch) = watch
                    && !watch.is_news(leader.as_ref(), now)
                {
                    return Ok(Answer::Unchanged(watch.next_look(now)));
                }
                Outcome::Leader(leader.map(Box::new))
            }
            (Release(_), "released") => require_replicas(reply).map(|()| Outcome::Done)?,
            // The release was sent more than once, so an earlier copy may be what freed the lock. That cannot explain
            // it for a result, whose record keeps its owner.
            (Release(release), "gone") if self.retry.runs() > 1 && !release.stores_result() => Outcome::Done,
            (Release(_) | Detach(_) | Extend { .. } | Recount { .. }, "gone") => return Ok(Answer::Gone),
            (Recount { .. }, "held") | (Force { .. }, "gone") | (Ping, "pong") | (Note { .. }, "noted") => {
                Outcome::Done
            }
            (Force { result: Some(_), .. }, "released") => {
                require_replicas(reply).map(|()| Outcome::Freed(true))?
            }
            (Force { .. }, "released") => Outcome::Freed(true),
            (Status { name, snapshot, .. }, _) => {
                *snapshot =
                    Some(Box::new(Snapshot::parse(name.subject(), text).ok_or_else(|| unreadable(text))?));
                Outcome::Done
            }
            (OperationKind::Scan { page, .. }, _) => {
                *page = Some(text.into());
                Outcome::Done
            }
            _ => return Err(unreadable(text)),
        };
        Ok(Answer::Ended(Ok(outcome)))
    }
}

/// Passes a hold's names to a ticket, one after another.
pub(crate) struct Detach {
    pub ticket: OwnerId,
    pub keep: Duration,
    /// For each name, the release that would free it instead.
    pub parts: Vec<Release>,
    /// How many of them are known to be the ticket's, until the last is.
    pub done: usize,
}

impl Detach {
    pub fn current(&self) -> &Release {
        &self.parts[self.done]
    }
}

#[derive(Clone)]
pub(crate) struct Release {
    pub name: Name,
    pub owner: OwnerId,
    /// Whether `owner` is the number of a ticket.
    pub is_ticket: bool,
    /// The longest TTL that the owner has set.
    pub ttl: Duration,
    /// An attempt of this owner may still reach Redis.
    pub needs_tombstone: bool,
    /// When it was granted, if it was.
    pub since: Option<Instant>,
    /// The token that it was granted, if it was.
    pub token: Option<u64>,
    /// When the grant would have run out, and why.
    pub lapse: (Instant, LossReason),
    /// The end of `min_hold`.
    pub keep_until: Instant,
    pub ending: Ending,
    /// See [`Grant::was_contended`](super::grant::Grant::was_contended).
    pub was_contended: bool,
}

impl Release {
    /// Leaves things as if the owner had never asked.
    pub fn undoing(name: Name, owner: OwnerId, needs_tombstone: bool) -> Self {
        Self {
            is_ticket: false,
            ttl: name.spec.ttl,
            name,
            owner,
            needs_tombstone,
            since: None,
            token: None,
            lapse: (Instant::NEVER, LossReason::Removed),
            keep_until: Instant::default(),
            ending: Ending::Unused,
            was_contended: false,
        }
    }

    /// Ends a grant. No `ending` means that its last hold was never used.
    pub fn of(grant: Grant, owner: OwnerId, ending: Option<Ending>) -> Self {
        let (ttl, since, was_contended) = (grant.ttl(), grant.since, grant.was_contended);
        let mut release = Self {
            ttl,
            was_contended,
            lapse: (grant.valid_until(), grant.loss(Instant::NEVER).unwrap_or(LossReason::Removed)),
            since: Some(since),
            token: Some(grant.token),
            ..Self::undoing(grant.name, owner, grant.late_attempts > 0)
        };
        if grant.was_used || ending.is_some() {
            release.keep_until = since + release.name.spec.min_hold;
            release.ending = ending.unwrap_or_default();
        }
        release
    }

    pub fn stores_result(&self) -> bool {
        self.ending.has_result()
    }

    /// After this long there is nothing left to do: what it would remove has expired.
    pub fn lifetime(&self) -> Duration {
        let spec = &self.name.spec;
        match spec.access {
            Access::Once(terms) => self.ttl + terms.keep_unknown,
            Access::Hold(_) => self.ttl.max(spec.place()).max(spec.min_hold),
        }
    }

    pub fn request(&self, requests: &RequestBuilder, lane: Lane, now: Instant) -> Request {
        let arguments = ReleaseArguments {
            keep: self.keep_until - now,
            needs_tombstone: self.needs_tombstone,
            is_old: self.since.is_none_or(|since| now - since > OLD_HOLD),
            is_ticket: self.is_ticket,
            ending: &self.ending,
        };
        let (mut request, spec) =
            (requests.release(&self.name, self.owner, lane, &arguments), &self.name.spec);
        if self.stores_result() {
            request.ack = requests.ack(spec.ttl);
        } else {
            request.repeat_for = self.ttl.max(spec.place());
        }
        request
    }
}
