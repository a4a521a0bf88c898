//! The lock logic of watchlock: state machines, the watchdog and the Lua scripts.
//!
//! This crate opens no socket, starts no thread and reads no clock. An [`Engine`] is told what happened (a call
//! began, a reply came, a timer is due) and answers through its [`Transport`]. Applications use the `watchlock`
//! crate, or the npm or PyPI package; this one is for writing a binding or a transport.

mod engine;
mod host;
#[cfg(feature = "idempotency")]
pub mod idempotency;
mod inspection;
mod options;
mod primitives;
mod protocol;
pub mod router;
pub mod sql;

pub use engine::{Engine, Identity};
pub use host::campaign::{AfterTerm, Term};
pub use host::command::{Command, Context, Ending, ForceOptions, Id, SettleOptions};
pub use host::error::{Busy, Cause, Error, LossReason, Unavailable};
pub use host::event::{Details, Event, Restored};
pub use host::notice::{Held, Notice, Outcome, Stats};
pub use host::open_clients::OpenClients;
pub use host::span::{Aim, SpanEnd};
pub use host::time::Instant;
pub use host::transport::{Era, Failure, Reply, Transport};
pub use inspection::status::{HolderStatus, Listing, LockKind, OnceState, OnceStatus, Status, Waiter};
pub use options::suggestion::{advice, nearest};
pub use options::{
    ClientConfig, ClientOptions, DEFAULT_GRACE, LockOptions, LockSpec, OptionValue, Spelling, distinct_names,
    duration_from_millis,
};
pub use primitives::election::{Leader, Seen};
pub use primitives::{Kind, MAX_RESULT_BYTES, OnCrash, OnceOptions};
pub use protocol::holder::Holder;
pub use protocol::keys::slot_of;
pub use protocol::request::{Ack, CallerId, Guard, Lane, Request, RequestId};
pub use protocol::script::Script;
