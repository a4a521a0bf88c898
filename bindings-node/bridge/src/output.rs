//! To JavaScript.

use std::time::{Duration, UNIX_EPOCH};

use serde::Serialize;
use watchlock_core::{
    Details, Error, Event, Held, Holder, Id, Leader, Listing, LossReason, Notice, OnceStatus, Outcome,
    Restored, Status,
};

/// Writes one of the bridge's own types, none of which can fail to be JSON.
pub fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).unwrap_or_default()
}

/// Writes an error's code, message and reason.
pub fn error_json(error: &Error) -> String {
    to_json(&Failure::from(error))
}

/// One item of a batch.
#[derive(Serialize)]
pub struct Output(Message);

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Message {
    Replayed {
        id: u64,
        json: String,
    },
    Answered {
        id: u64,
        value: Answer,
    },
    Failed {
        id: u64,
        error: Failure,
    },
    Revoked {
        id: u64,
        error: Failure,
    },
    CredentialsWanted,
    Warning {
        message: String,
    },
    #[serde(untagged)]
    Event(Box<EventReport>),
    // The two commonest have no keys, which take the longest to parse.
    #[serde(untagged)]
    Granted((u64, u32, Vec<u64>)),
    #[serde(untagged)]
    Done(u64),
}

#[derive(Serialize)]
#[serde(untagged)]
enum Answer {
    Ticket(String),
    Freed(bool),
    Leader(Option<Box<Leader>>),
    Status(Box<Status>),
    OnceStatus(Option<Box<OnceStatus>>),
    Listing(Box<Listing>),
}

impl Output {
    /// Asks for the credentials callback to be run.
    pub const CREDENTIALS_WANTED: Self = Self(Message::CredentialsWanted);

    /// The end of a call, or the loss of a hold.
    pub fn notice(notice: Notice) -> Self {
        Self(match notice {
            Notice::Lost(Id(id), error) => Message::Revoked { id, error: (&error).into() },
            Notice::Finished(Id(id), Err(error)) => Message::Failed { id, error: (&error).into() },
            Notice::Finished(Id(id), Ok(outcome)) => match outcome {
                Outcome::Held(Held { tokens, attempt }) => Message::Granted((id, attempt, tokens.into_vec())),
                Outcome::Replayed(json) => Message::Replayed { id, json },
                Outcome::Ticket(it) => Message::Answered { id, value: Answer::Ticket(it) },
                Outcome::Freed(it) => Message::Answered { id, value: Answer::Freed(it) },
                Outcome::Leader(it) => Message::Answered { id, value: Answer::Leader(it) },
                Outcome::Status(it) => Message::Answered { id, value: Answer::Status(it) },
                Outcome::OnceStatus(it) => Message::Answered { id, value: Answer::OnceStatus(it) },
                Outcome::Listing(it) => Message::Answered { id, value: Answer::Listing(it) },
                Outcome::Done => Message::Done(id),
            },
        })
    }

    /// An event or a warning.
    pub fn event(event: Event) -> Option<Self> {
        if let Event::Warning(message) = event {
            return Some(Self(Message::Warning { message }));
        }
        let Details { time, token, label, .. } = event.details()?.clone();
        let common = EventReport {
            r#type: event.kind(),
            time: millis(time.duration_since(UNIX_EPOCH).unwrap_or_default()),
            name: event.name().map(String::from),
            token,
            label,
            ..EventReport::default()
        };
        Some(Self(Message::Event(Box::new(match event {
            Event::Acquired { waited, .. } => EventReport { waited: Some(millis(waited)), ..common },
            Event::GaveUp { waited, reason, .. } => {
                EventReport { waited: Some(millis(waited)), reason: Some(reason), ..common }
            }
            Event::Released { held, .. } => EventReport { held: Some(millis(held)), ..common },
            Event::Lost { reason, .. } => EventReport { reason: Some(reason.as_str().into()), ..common },
            Event::RenewalFailed { cause, .. } | Event::Unstored { cause, .. } => {
                EventReport { cause: Some(cause), ..common }
            }
            Event::Restored { counts: Restored { holds, results, releases, .. }, .. } => {
                EventReport { holds: Some(holds), results: Some(results), releases: Some(releases), ..common }
            }
            _ => common,
        }))))
    }
}

#[derive(Default, Serialize)]
struct EventReport {
    r#type: &'static str,
    time: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    token: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    label: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    waited: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    holds: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    results: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    releases: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    held: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cause: Option<String>,
}

/// A duration as JavaScript has it.
pub fn millis(duration: Duration) -> f64 {
    duration.as_micros() as f64 / 1000.0
}

#[derive(Serialize)]
struct Failure {
    code: &'static str,
    message: String,
    reason: Option<&'static str>,
    busy: Option<Box<BusyReport>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct BusyReport {
    lock_name: String,
    holder: Option<Holder>,
    waited: f64,
    waited_for_itself: bool,
}

impl From<&Error> for Failure {
    fn from(error: &Error) -> Self {
        let reason = error.loss_reason().map(LossReason::as_str);
        let busy = match error {
            Error::Busy(busy) => Some(Box::new(BusyReport {
                lock_name: busy.name.clone(),
                holder: busy.holder.clone(),
                waited: millis(busy.waited),
                waited_for_itself: busy.waited_for_itself,
            })),
            _ => None,
        };
        Self { code: error.code(), message: error.message().into(), reason, busy }
    }
}
