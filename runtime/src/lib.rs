//! What the native builds of watchlock share: sockets, TLS, the watchdog thread, credentials and `memory://`.
//!
//! Applications use the `watchlock` crate; this one may change in any release. Nothing here calls into a host's
//! interpreter or waits for it: the watchdog only posts to mailboxes.

mod connection;
mod credentials;
mod dial;
mod driver;
mod endpoint;
mod handle;
mod mailbox;
#[cfg(feature = "memory")]
mod memory;
mod mutex;
mod output;
mod port;
mod replies;
mod shared;
mod survey;
mod tasks;
#[cfg(feature = "memory")]
mod testing;
#[cfg_attr(not(feature = "tls"), path = "tls/disabled.rs")]
mod tls;
mod watchdog;

pub use credentials::{Credentials, DEFAULT_CREDENTIALS_REFRESH};
pub use handle::{ClientHandle, Closer};
pub use mailbox::{MAX_QUEUED_EVENTS, Mailbox, Message, Nobody, Recipient};
pub use mutex::Mutex;
pub use port::Port;
pub use survey::{Duplex, Primary, Survey};
#[cfg(feature = "memory")]
pub use testing::Testing;
#[cfg(feature = "tls")]
pub use tls::trust_authorities;
pub use watchlock_core as core;
