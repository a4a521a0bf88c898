//! To JavaScript.

use std::time::{Duration, UNIX_EPOCH};

use serde::Serialize;
use watchlock_core::{Details, Error, Event, Held, Id, Leader, LossReason, Notice, Outcome, Stats};

use crate::report::{ListingReport, OnceReport, Process, Report};

/// Writes one of the bridge's own types, none of which can fail to be JSON.
pub fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).unwrap_or_default()
}

/// Writes an error's code, message and reason.
pub fn error_json(error: &Error) -> String {
    to_json(&Failure::from(error))
}

/// Writes the counters, as pairs of a name and a value.
pub fn stats_json(stats: &Stats) -> String {
    to_json(&stats.entries().as_slice())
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
    Status {
        id: u64,
        status: Box<Report>,
    },
    OnceStatus {
        id: u64,
        status: Option<Box<OnceReport>>,
    },
    Listing {
        id: u64,
        listing: ListingReport,
    },
    Ticket {
        id: u64,
        ticket: String,
    },
    Leader {
        id: u64,
        leader: Option<LeaderReport>,
    },
    Freed {
        id: u64,
        freed: bool,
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
                Outcome::Status(status) => Message::Status { id, status: Box::new((*status).into()) },
                Outcome::OnceStatus(status) => {
                    Message::OnceStatus { id, status: status.map(|it| Box::new((*it).into())) }
                }
                Outcome::Listing(listing) => Message::Listing { id, listing: (*listing).into() },
                Outcome::Ticket(ticket) => Message::Ticket { id, ticket },
                Outcome::Leader(leader) => {
                    let report = |it: Box<Leader>| LeaderReport {
                        value: it.value,
                        token: it.token,
                        holder: it.holder.into(),
                    };
                    Message::Leader { id, leader: leader.map(report) }
                }
                Outcome::Freed(freed) => Message::Freed { id, freed },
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
    holder: Option<Process>,
    waited: f64,
}

impl From<&Error> for Failure {
    fn from(error: &Error) -> Self {
        let reason = error.loss_reason().map(LossReason::as_str);
        let busy = match error {
            Error::Busy(busy) => Some(Box::new(BusyReport {
                lock_name: busy.name.clone(),
                holder: busy.holder.clone().map(Process::from),
                waited: millis(busy.waited),
            })),
            _ => None,
        };
        Self { code: error.code(), message: error.message().into(), reason, busy }
    }
}

#[derive(Serialize)]
struct LeaderReport {
    value: String,
    token: u64,
    holder: Process,
}
