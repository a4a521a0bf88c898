//! Options as callers give them, and their checked forms. Nothing is sent before these checks pass.

mod bounds;
mod client;
mod declare;
mod lock;
#[cfg(feature = "serde")]
pub(crate) mod seconds;
mod spec;
pub(crate) mod suggestion;

use std::time::Duration;

pub use bounds::Spelling;
pub use client::{ClientConfig, ClientOptions, DEFAULT_GRACE};
pub use declare::OptionValue;
pub use lock::{Kind, LockOptions, OnCrash, OnceOptions};
pub(crate) use spec::{Access, Entry, Family, check_name, kind_of};
pub use spec::{LockSpec, MAX_RESULT_BYTES, distinct_names};

use crate::Error;

/// Converts a host's number of milliseconds. Infinity becomes [`Duration::MAX`], which is "no limit".
///
/// `shown` is the value as the user wrote it, for the error that a negative number or NaN gives.
pub fn duration_from_millis(
    option: &str,
    millis: f64,
    shown: impl std::fmt::Display,
) -> Result<Duration, Error> {
    if millis.is_nan() || millis < 0.0 {
        return Err(Error::InvalidArgument(format!("{option} ({shown}) must be a duration of zero or more")));
    }
    Ok(Duration::try_from_secs_f64(millis / 1000.0).unwrap_or(Duration::MAX))
}

/// How long a detached hold waits to be adopted.
pub(crate) fn check_keep(keep: Option<Duration>) -> Result<Duration, Error> {
    Ok(Spelling::default().bounded("keep", keep, bounds::SHORTEST_LEASE)?.unwrap_or(Duration::from_secs(60)))
}

pub(crate) fn check_extension(duration: Duration) -> Result<(), Error> {
    Spelling::default().bounded("duration", Some(duration), Duration::ZERO).map(drop)
}
