use std::time::Duration;

use super::bounds::{MILLISECOND, SHORTEST_WATCHDOG_TIMEOUT, Spelling, finite};
use super::declare::options;
use crate::Error;
use crate::protocol::keys::{self, MAX_NAME_BYTES};

/// How long `close` gives holds to be released, unless told otherwise.
pub const DEFAULT_GRACE: Duration = Duration::from_secs(10);

options! {
    /// A client's options. `None` takes the default.
    pub struct ClientOptions {
        /// The lease of a renewed lock, which is renewed every third of it. Default 30 s, at least 100 ms.
        watchdog_timeout: Option<Duration> = duration,
        /// How long a call goes without an answer before it fails. Default 10 s; `Duration::MAX` for never.
        unavailable_after: Option<Duration> = limit,
        /// Put before every key.
        prefix: String = text,
        /// The silence after which a request is sent again. Default 2 s, or a quarter of the watchdog timeout if less.
        command_timeout: Option<Duration> = duration,
        /// How often idle connections are pinged. Default 15 s; `Duration::MAX` for never.
        keep_alive: Option<Duration> = limit,
        /// How often Redis is asked whether it still has the holds that are at least that old. Default 1 s;
        /// `Duration::MAX` for never.
        check_interval: Option<Duration> = limit,
        /// How long a new primary grants nothing, so that holders can put back what it lacks. Default 2 s, or the
        /// watchdog timeout if less, which is also the most.
        restore_pause: Option<Duration> = duration,
        /// Whether `once` may begin new keys on a server that is evicting such records. Default: it refuses.
        allow_eviction: Option<bool> = flag,
        /// On a Cluster, tells every node of each release, and not only while somebody listens on the lock's own.
        /// Default false.
        broadcast_releases: Option<bool> = flag,
        /// How many replicas must acknowledge a grant or a renewal. Default: one, where the primary has any.
        replicas: Option<u32> = count,
        /// How long replicas have to acknowledge. Default: half the command timeout.
        replica_timeout: Option<Duration> = duration,
        /// The default of [`LockOptions::reentrant`](crate::LockOptions::reentrant).
        reentrant: Option<bool> = flag,
        /// How often a credentials callback is asked; see [`ClientOptions::refresh_interval`].
        credentials_refresh: Option<Duration> = duration,
        /// How errors spell the names of options.
        spelling: Spelling,
        /// Whether a bare hold with a `lease` may be left to expire, in a language where dropping it releases nothing.
        /// Closing then does not wait for it, an exit does not free it, and its collection is no leak.
        leaves_leases: bool,
    }
}

/// [`ClientOptions`], checked and with the defaults filled in.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ClientConfig {
    /// See [`ClientOptions::watchdog_timeout`].
    pub watchdog_timeout: Duration,
    /// `None` is never.
    pub unavailable_after: Option<Duration>,
    /// See [`ClientOptions::prefix`].
    pub prefix: String,
    /// See [`ClientOptions::command_timeout`].
    pub command_timeout: Duration,
    /// `None` is never.
    pub keep_alive: Option<Duration>,
    /// `None` is never.
    pub check_interval: Option<Duration>,
    /// See [`ClientOptions::restore_pause`].
    pub restore_pause: Duration,
    /// See [`ClientOptions::allow_eviction`].
    pub allows_eviction: bool,
    /// See [`ClientOptions::broadcast_releases`].
    pub broadcast_releases: bool,
    /// `None` follows the primary.
    pub replicas: Option<u32>,
    /// See [`ClientOptions::replica_timeout`].
    pub replica_timeout: Duration,
    /// See [`ClientOptions::reentrant`].
    pub reentrant: Option<bool>,
    /// See [`ClientOptions::spelling`].
    pub spelling: Spelling,
    /// See [`ClientOptions::leaves_leases`].
    pub leaves_leases: bool,
}

impl ClientOptions {
    /// How often to ask the credentials callback, if the host has been given one.
    pub fn refresh_interval(
        &self,
        has_credentials: bool,
        default: Duration,
    ) -> Result<Option<Duration>, Error> {
        match self.credentials_refresh {
            Some(refresh) if !has_credentials => Err(Error::InvalidArgument(format!(
                "{} ({refresh:?}) needs credentials",
                self.spelling.of("credentials_refresh")
            ))),
            refresh => Ok(has_credentials.then(|| refresh.unwrap_or(default))),
        }
    }

    /// Checks the options, failing with [`Error::InvalidArgument`].
    pub fn check(self) -> Result<ClientConfig, Error> {
        keys::check_prefix(&self.prefix)?;
        if self.prefix.len() > MAX_NAME_BYTES {
            return Err(Error::InvalidArgument(format!(
                "prefix ({} bytes) must be at most {MAX_NAME_BYTES} bytes",
                self.prefix.len()
            )));
        }
        let spelling = self.spelling;
        let optional = |option, value: Option<Duration>, default_seconds| {
            let value = finite(value.unwrap_or(Duration::from_secs(default_seconds)));
            spelling.bounded(option, value, MILLISECOND)
        };
        let watchdog_timeout = self.watchdog_timeout;
        let watchdog_timeout = spelling
            .bounded("watchdog_timeout", watchdog_timeout, SHORTEST_WATCHDOG_TIMEOUT)?
            .unwrap_or(Duration::from_secs(30));
        let command_timeout = spelling
            .bounded("command_timeout", self.command_timeout, MILLISECOND)?
            .unwrap_or((watchdog_timeout / 4).min(Duration::from_secs(2)));
        let restore_pause = self.restore_pause.unwrap_or(watchdog_timeout.min(Duration::from_secs(2)));
        if restore_pause > watchdog_timeout {
            return Err(Error::InvalidArgument(format!(
                "{} ({restore_pause:?}) must not be longer than {} ({watchdog_timeout:?})",
                spelling.of("restore_pause"),
                spelling.of("watchdog_timeout")
            )));
        }
        Ok(ClientConfig {
            restore_pause,
            allows_eviction: self.allow_eviction == Some(true),
            watchdog_timeout,
            unavailable_after: optional("unavailable_after", self.unavailable_after, 10)?,
            prefix: self.prefix,
            command_timeout,
            keep_alive: optional("keep_alive", self.keep_alive, 15)?,
            check_interval: optional("check_interval", self.check_interval, 1)?,
            broadcast_releases: self.broadcast_releases.unwrap_or(false),
            replicas: self.replicas,
            reentrant: self.reentrant,
            spelling,
            leaves_leases: self.leaves_leases,
            replica_timeout: spelling
                .bounded("replica_timeout", self.replica_timeout, MILLISECOND)?
                .unwrap_or((command_timeout / 2).max(MILLISECOND)),
        })
    }
}
