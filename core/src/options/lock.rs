//! The options of a lock and of `once`, as callers give them.

use std::time::Duration;

use super::declare::options;
use crate::Error;

/// Which primitive a name is used as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// The plain reentrant lock.
    Lock,
    /// The shared side of a read/write lock.
    Read,
    /// The exclusive side of a read/write lock.
    Write,
    /// `count` of a semaphore's `permits`.
    Semaphore {
        /// How many there are.
        permits: u32,
        /// How many one hold takes.
        count: u32,
    },
}

options! {
    /// A lock's options. `None` takes the default.
    pub struct LockOptions {
        /// The whole budget for acquiring. Default: no limit. Zero makes one attempt.
        wait: Option<Duration> = duration,
        /// A fixed lease, never renewed; at least 10 ms. Default: the watchdog renews.
        lease: Option<Duration> = duration,
        /// Overrides the client's.
        watchdog_timeout: Option<Duration> = duration,
        /// The lock stays taken at least this long, even if released.
        min_hold: Option<Duration> = duration,
        /// The hold is lost after this long. Default: never.
        max_hold: Option<Duration> = duration,
        /// Who re-enters a scope unasked. Default: the client's setting, or else only the task that opened it.
        /// True, on the holder or the caller, adds whatever has inherited the scope. False on either leaves nobody.
        reentrant: Option<bool> = flag,
        /// Tells others who holds or waits, such as by a request id. Up to 256 bytes; default: none.
        label: Option<String> = optional_text,
    }
}

/// What `once` does when an earlier run raised an error or was cut short.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnCrash {
    /// Run nothing and fail with [`Error::OutcomeUnknown`].
    #[default]
    Fail,
    /// Run again, with a higher attempt number.
    Retry,
}

impl std::str::FromStr for OnCrash {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match text {
            "fail" => Ok(Self::Fail),
            "retry" => Ok(Self::Retry),
            _ => Err(Error::InvalidArgument(format!("on_crash ({text:?}) must be \"fail\" or \"retry\""))),
        }
    }
}

options! {
    /// The options of `once`. `None` takes the default.
    pub struct OnceOptions {
        /// Identifies the request, at any length. Only its SHA-256 is stored.
        fingerprint: Option<Vec<u8>> = bytes,
        /// For the HTTP adapters: what version 0.1.0 gave as this request's `fingerprint`. Only its records need it.
        former_fingerprint: Option<Vec<u8>> = bytes,
        /// For the HTTP adapters: the method, a space and the path, for a status to show. It is cut to 512 bytes.
        request: Option<String> = optional_text,
        /// Whether the caller can find out what became of an earlier run. It is then granted the key after any unknown
        /// outcome, whatever `on_crash` says, and knows that by an attempt above 1.
        recovers: Option<bool> = flag,
        /// How long the key is remembered. Default: 24 h for a result, and 7 days for an unknown outcome.
        keep: Option<Duration> = duration,
        /// How long to wait for another runner. Default: no limit.
        wait: Option<Duration> = duration,
        /// What to do when an earlier run raised an error or was cut short.
        on_crash: OnCrash = word,
        /// The hold is lost after this long, which counts as a crash. Default: never.
        max_hold: Option<Duration> = duration,
        /// Overrides the client's.
        watchdog_timeout: Option<Duration> = duration,
        /// Tells others who runs it, such as by a request id. Up to 256 bytes; default: none.
        label: Option<String> = optional_text,
    }
}
