//! A Redis lock that a watchdog renews while its holder lives, with fencing tokens, a loss signal and waiters
//! served in arrival order. It shares locks with Java's Redisson.
//!
//! ```no_run
//! use std::time::Duration;
//!
//! # async fn save(_: u64) {}
//! # async fn example() -> Result<(), watchlock::Error> {
//! let client = watchlock::Client::new("redis://127.0.0.1:6379")?;
//! let lock = client.lock("order:42").wait(Duration::from_secs(5));
//! lock.run(async |hold| save(hold.token()).await).await?;
//! client.close().await;
//! # Ok(())
//! # }
//! ```
//!
//! Each client renews its holds from a thread of its own, so a busy or blocked runtime does not cost it a lock.
//! Its futures run on any executor; a Tokio runtime needs its I/O driver, which `#[tokio::main]` enables.
//! Programs without a runtime use [`blocking`].
//! A holder that is paused past its lease, or cut off just when Redis forgets its key, can overlap with the
//! next: pass [`Hold::token`] to the store that the lock protects.

pub mod blocking;
mod call;
mod client;
mod election;
mod hold;
mod json;
mod lock;
mod observer;
mod once;
mod spans;
#[cfg(feature = "sqlx")]
pub mod sql;
#[cfg(feature = "tower")]
pub mod tower;

pub use client::{Client, ClientBuilder};
pub use election::{Election, Watch};
pub use hold::Hold;
pub use lock::{Lock, RwLock};
pub use once::{NoRecovery, NoRetry, Once, OnceResult, Recover, Recovered, RetryOn};
pub use watchlock_core::{
    Busy, Cause, Details, Error, Event, ForceOptions, Holder, HolderStatus, Leader, Listing, LockKind,
    LossReason, OnCrash, OnceState, OnceStatus, Restored, SettleOptions, Stats, Status, Unavailable, Waiter,
};
pub use watchlock_runtime::Credentials;
#[cfg(feature = "memory")]
pub use watchlock_runtime::Testing;
