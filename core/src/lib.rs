//! The lock logic of watchlock: state machines, the watchdog and the Lua scripts.
//!
//! This crate opens no socket, starts no thread and reads no clock. An [`Engine`] is told what happened (a call
//! began, a reply came, a timer is due) and answers through its [`Transport`]. Applications use the `watchlock`
//! crate, or the npm or PyPI package; this one is for writing a binding or a transport.

mod command;
mod engine;
mod error;
mod event;
mod holder;
#[cfg(feature = "idempotency")]
pub mod idempotency;
mod inspection;
mod keys;
mod leader;
mod note;
mod notice;
mod open_clients;
mod options;
mod reply;
mod request;
pub mod router;
mod script;
mod scripts;
#[cfg(feature = "serde")]
mod seconds;
mod sharing;
mod sorting;
mod status;
mod suggestion;
mod ticket;
mod time;
mod transport;

pub use command::{Command, Context, Ending, ForceOptions, Id};
pub use engine::{Engine, Identity};
pub use error::{Busy, Cause, Error, LossReason, Unavailable};
pub use event::{Details, Event, reason_for_giving_up};
pub use holder::Holder;
pub use keys::slot_of;
pub use leader::{Leader, Seen};
pub use notice::{Held, Notice, Outcome, Stats};
pub use open_clients::OpenClients;
pub use options::{
    ClientConfig, ClientOptions, DEFAULT_GRACE, Kind, LockOptions, LockSpec, MAX_RESULT_BYTES, OnCrash,
    OnceOptions, OptionValue, Spelling, distinct_names, duration_from_millis,
};
pub use request::{Ack, Lane, Request, RequestId};
pub use script::Script;
pub use status::{HolderStatus, Listing, LockKind, OnceState, OnceStatus, Status, Waiter};
pub use suggestion::nearest;
pub use time::Instant;
pub use transport::{Failure, Reply, TrackedField, TrackingId, Transport};
