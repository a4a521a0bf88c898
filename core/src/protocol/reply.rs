//! Reads what the scripts return.

use std::time::Duration;

use crate::inspection::status::parse_ttl;
use crate::{Error, Failure, LockSpec, LossReason, Outcome};

/// The reply to an attempt.
#[derive(Debug, PartialEq)]
pub(crate) enum Verdict<'a> {
    Granted {
        token: u64,
        attempt: u32,
        /// The owner id of the waiter that is now first, if the script has looked.
        next: &'a str,
        /// How long it lasts, where that may differ from the lease that was asked for.
        time_left: Option<Duration>,
    },
    /// A heartbeat found that it is this waiter's turn.
    Handed,
    Refused {
        /// Until a holder expires. Only the first in line is told.
        time_left: Option<Duration>,
        blocker: &'a str,
        /// The blocker's process and label, or empty. `None` if the script did not look at the name.
        holder: Option<&'a str>,
        /// When the caller's place in the queue ends, on the server's clock.
        place_ends: Option<u64>,
    },
    /// It will not get the name, and this is its call's result.
    Ended(Result<Outcome, Error>),
}

impl<'a> Verdict<'a> {
    pub fn parse(text: &'a str, spec: &LockSpec, name: &str) -> Result<Self, Failure> {
        let (word, rest) = text.split_once(' ').unwrap_or((text, ""));
        let (first, second) = rest.split_once(' ').unwrap_or((rest, ""));
        Ok(match word {
            "granted" => {
                let mut words = second.split(' ');
                Self::Granted {
                    token: first.parse().map_err(|_| unreadable(text))?,
                    attempt: words.next().and_then(|word| word.parse().ok()).unwrap_or(1),
                    next: words.next().unwrap_or_default(),
                    time_left: words.next().and_then(parse_ttl),
                }
            }
            "handed" => Self::Handed,
            "refused" => {
                let (second, holder) =
                    second.split_once('\n').map_or((second, None), |it| (it.0, Some(it.1)));
                let (blocker, place_ends) = second.split_once(' ').unwrap_or((second, ""));
                Self::Refused {
                    time_left: parse_ttl(first),
                    blocker,
                    holder,
                    place_ends: place_ends.parse().ok(),
                }
            }
            "gone" => Self::Ended(Err(Error::LockLost(
                LossReason::Removed,
                format!("the ticket for {name:?} has been adopted already, has expired, or was forced open"),
            ))),
            "other" => Self::Ended(Err(occupied_by(rest, name))),
            _ => Self::Ended(
                spec.record.as_ref().and_then(|it| it.answer(text, name)).ok_or_else(|| unreadable(text))?,
            ),
        })
    }
}

/// For the reply to a renewal that set `ttl`: how long the hold now lasts at least, if it is held.
pub(crate) fn time_held(text: &str, ttl: Duration) -> Option<Duration> {
    match text.strip_prefix("held")? {
        "" | " restored" => Some(ttl),
        left => parse_ttl(left.strip_prefix(' ')?),
    }
}

/// Whether a script that gave this reply has surely written.
pub(crate) fn is_write(text: &str) -> bool {
    matches!(text.split(' ').next(), Some("granted" | "held" | "released" | "wrote"))
}

pub(crate) fn unreadable(text: &str) -> Failure {
    let start: String = text.chars().take(40).collect();
    Failure::answered(format!("unexpected reply {start:?}")).finally()
}

pub(crate) fn occupied_by(occupant: &str, name: &str) -> Error {
    let problem = match occupant.split_once(' ').unwrap_or((occupant, "")) {
        ("lock", _) => "is in use as a plain lock".into(),
        ("foreign", _) => "is in use as another library's lock (a string)".into(),
        ("string-or-lock", _) => "holds a string, which may be data; if it is another library's lock, \
            the option foreign (--foreign in the command) deletes it"
            .into(),
        ("rw", _) => "is in use as a read/write lock".into(),
        ("semaphore", _) => "is in use as a semaphore".into(),
        ("format", _) => "has a record written by a newer version of watchlock".into(),
        ("hash", _) => "holds a hash that is not a lock".into(),
        (redis_type, _) => format!("holds a {redis_type}, not a lock"),
    };
    Error::InvalidArgument(format!("{name:?} {problem}"))
}

/// What a refusal names as its blocker when the key is a string with no TTL.
pub(crate) const LASTING_STRING: &str = "string";

/// Why a wait for such a string may never end.
pub(crate) fn may_be_data(name: &str) -> String {
    format!(
        "{name:?} holds a string with no TTL, which may be data and not another library's lock; \
         give the client a prefix to keep locks apart from data"
    )
}
