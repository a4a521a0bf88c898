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
pub(crate) use bounds::{MILLISECOND, SHORTEST_LEASE, finite};
pub use client::{ClientConfig, ClientOptions, DEFAULT_GRACE};
pub use declare::OptionValue;
pub(crate) use declare::options;
pub use lock::LockOptions;
pub(crate) use spec::{Entry, check_name};
pub use spec::{LockSpec, distinct_names};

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

pub(crate) fn check_extension(duration: Duration) -> Result<(), Error> {
    Spelling::default().bounded("duration", Some(duration), Duration::ZERO).map(drop)
}
