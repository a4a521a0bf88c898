//! The options of a lock, as callers give them.

use std::time::Duration;

use super::declare::options;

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
        /// Whose hold it is, so that any process that gives the same text shares it. It needs a `lease`, and no exit,
        /// close or drop releases it. With `reentrant` false, a call waits even for this owner's own hold.
        owner: Option<String> = optional_text,
    }
}
