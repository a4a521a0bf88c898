//! Names and options once they have been checked.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use sha2::{Digest, Sha256};
use smallvec::{SmallVec, smallvec};

use super::bounds::{MILLISECOND, SHORTEST_LEASE, SHORTEST_WATCHDOG_TIMEOUT, finite};
use super::client::ClientConfig;
use super::lock::{Kind, LockOptions, OnCrash, OnceOptions};
use crate::Error;
use crate::protocol::holder::label_line;
use crate::protocol::keys::{self, MAX_NAME_BYTES, Target};
use crate::protocol::once::{IfUnknown, Terms};
use crate::protocol::ticket::{self, Ticket};

/// The most names in one hold.
const MAX_NAMES: usize = 1000;
/// The largest `once` result, in bytes of JSON.
pub const MAX_RESULT_BYTES: usize = 1024 * 1024;
/// The largest value of an election's leader, in bytes of UTF-8.
const MAX_VALUE_BYTES: usize = 4096;
/// The longest label, in bytes of UTF-8.
const MAX_LABEL_BYTES: usize = 256;
/// How much of an HTTP request's method and path is stored.
const MAX_REQUEST_BYTES: usize = 512;

/// Duplicates do not count against [`MAX_NAMES`], so an endless run of them needs a limit of its own.
const MAX_NAMES_GIVEN: usize = 1_000_000;
const DAY: Duration = Duration::from_secs(24 * 3600);
const LONGEST_PLACE: Duration = Duration::from_secs(3);

/// The primitives that have their own scripts and queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Family {
    Lock,
    ReadWrite,
    Semaphore,
    Once,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    Hold(Kind),
    Once(Terms),
}

/// How a caller comes to hold a name.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Entry {
    /// It takes its turn.
    Queue,
    /// It takes its turn to lead an election, with this value, and waits through any outage.
    Campaign(Box<str>),
    /// It takes over what Redis keeps under this ticket's id, and never waits.
    Ticket(Box<str>),
}

/// Names with checked options: all that is needed to acquire.
#[derive(Debug)]
pub struct LockSpec {
    pub(crate) access: Access,
    pub(crate) entry: Entry,
    /// What the scripts are asked for: a side, a share of permits or a fingerprint.
    pub(crate) want: Cow<'static, str>,
    /// Sorted, so that callers who list names in different orders cannot deadlock.
    pub(crate) targets: SmallVec<[Target; 1]>,
    pub(crate) wait: Option<Duration>,
    /// The TTL that a grant or a renewal sets.
    pub(crate) ttl: Duration,
    /// The lease or `max_hold`: when the hold ends by itself.
    pub(crate) limit: Option<Duration>,
    pub(crate) is_leased: bool,
    pub(crate) min_hold: Duration,
    pub(crate) watchdog_timeout: Duration,
    pub(crate) reentrant: Option<bool>,
    label: Option<Box<str>>,
    /// The label as Redis stores it after the process, or nothing.
    pub(crate) label_line: Box<str>,
    /// The method and path of the HTTP request that a `once` serves, or nothing.
    pub(crate) request_line: String,
}

impl LockSpec {
    /// Checks one name, or several to be taken together; duplicates are ignored.
    pub fn new(
        config: &ClientConfig,
        kind: Kind,
        names: &[impl AsRef<str>],
        options: &LockOptions,
    ) -> Result<Arc<Self>, Error> {
        Self::on_names(config, kind, names, options).map(Arc::new)
    }

    /// Checks the ticket of a detached hold, and gives the lock that takes it over.
    pub fn adopting(config: &ClientConfig, text: &str, options: &LockOptions) -> Result<Arc<Self>, Error> {
        let Ticket { id, want, min_hold, names } = Ticket::parse(text, &config.prefix)?;
        let kind = kind_of(&want).ok_or_else(|| ticket::malformed(text))?;
        let mut spec = Self::on_names(config, kind, &names, options)?;
        // This may outlast the taker's lease or `max_hold`. The hold then ends, and the name stays taken.
        spec.min_hold = spec.min_hold.max(finite(min_hold).unwrap_or_default());
        spec.entry = Entry::Ticket([&id, ticket::ID_SUFFIX].concat().into());
        Ok(Arc::new(spec))
    }

    /// Checks an election. To acquire it is to campaign with `value`.
    pub fn election(
        config: &ClientConfig,
        name: &str,
        value: &str,
        watchdog_timeout: Option<Duration>,
        label: Option<String>,
    ) -> Result<Arc<Self>, Error> {
        if value.len() > MAX_VALUE_BYTES {
            return invalid(format!("value ({} bytes) must be at most {MAX_VALUE_BYTES} bytes", value.len()));
        }
        let options =
            LockOptions { watchdog_timeout, label, reentrant: Some(false), ..LockOptions::default() };
        let spec = Self::on_names(config, Kind::Lock, &[name], &options)?;
        Ok(Arc::new(Self { entry: Entry::Campaign(value.into()), ..spec }))
    }

    fn on_names(
        config: &ClientConfig,
        kind: Kind,
        names: &[impl AsRef<str>],
        options: &LockOptions,
    ) -> Result<Self, Error> {
        let mut names: SmallVec<[&str; 1]> = names.iter().map(AsRef::as_ref).collect();
        names.sort_unstable();
        names.dedup();
        if names.is_empty() || names.len() > MAX_NAMES {
            let count = names.len();
            return invalid(format!("names ({count}) must number from 1 to {MAX_NAMES}"));
        }
        let targets = names.iter().map(|name| {
            check_name("name", name)?;
            keys::check_not_reserved(name)?;
            Ok(Target::lock(&config.prefix, name))
        });
        let targets = targets.collect::<Result<_, Error>>()?;
        Self::build(config, Access::Hold(kind), want_of(kind)?, targets, options)
    }

    /// Checks a `once` key and its options.
    pub fn once(config: &ClientConfig, key: &str, options: &OnceOptions) -> Result<Arc<Self>, Error> {
        check_name("key", key)?;
        let keep = config.spelling.bounded("keep", options.keep, MILLISECOND)?;
        let access = Access::Once(Terms {
            keep: keep.unwrap_or(DAY),
            // A crash on Friday has to be there for somebody to settle on Monday.
            keep_unknown: keep.unwrap_or(DAY * 7),
            if_unknown: match (options.recovers, options.on_crash) {
                (Some(true), _) => IfUnknown::Recover,
                (_, OnCrash::Retry) => IfUnknown::Retry,
                (_, OnCrash::Fail) => IfUnknown::Fail,
            },
        });
        let digest = |fingerprint: &Vec<u8>| format!("{:x}", Sha256::digest(fingerprint));
        let want = match (options.fingerprint.as_ref().map(digest), &options.former_fingerprint) {
            (Some(content), Some(former)) => format!("{},{content}", digest(former)).into(),
            (Some(content), None) if options.request.is_some() => format!("{content},{content}").into(),
            (Some(fingerprint), None) => fingerprint.into(),
            (None, _) => "-".into(),
        };
        let request = options.request.as_deref().unwrap_or_default().char_indices();
        let request = request.take_while(|(at, it)| at + it.len_utf8() <= MAX_REQUEST_BYTES);
        let request_line = request.map(|(_, it)| if it.is_control() { '?' } else { it }).collect();
        let options = LockOptions {
            wait: options.wait,
            watchdog_timeout: options.watchdog_timeout,
            max_hold: options.max_hold,
            label: options.label.clone(),
            ..LockOptions::default()
        };
        let targets = smallvec![Target::once(&config.prefix, key)];
        Ok(Arc::new(Self { request_line, ..Self::build(config, access, want, targets, &options)? }))
    }

    fn build(
        config: &ClientConfig,
        access: Access,
        want: Cow<'static, str>,
        targets: SmallVec<[Target; 1]>,
        options: &LockOptions,
    ) -> Result<Self, Error> {
        let lease = config.spelling.bounded("lease", options.lease, SHORTEST_LEASE)?;
        let max_hold = options.max_hold.and_then(finite);
        let max_hold = config.spelling.bounded("max_hold", max_hold, SHORTEST_LEASE)?;
        let min_hold =
            config.spelling.bounded("min_hold", options.min_hold, Duration::ZERO)?.unwrap_or_default();
        let timeout = options.watchdog_timeout;
        let timeout = config.spelling.bounded("watchdog_timeout", timeout, SHORTEST_WATCHDOG_TIMEOUT)?;

        for (option, value) in [("watchdog_timeout", timeout), ("max_hold", max_hold)] {
            if let (Some(lease), Some(value)) = (lease, value) {
                return invalid(format!(
                    "lease ({lease:?}) and {} ({value:?}) contradict each other: a lease is never renewed",
                    config.spelling.of(option)
                ));
            }
        }
        for (option, limit) in [("lease", lease), ("max_hold", max_hold)] {
            if let Some(limit) = limit.filter(|limit| min_hold > *limit) {
                return invalid(format!(
                    "{} ({min_hold:?}) must not be longer than {} ({limit:?})",
                    config.spelling.of("min_hold"),
                    config.spelling.of(option)
                ));
            }
        }

        let label = options.label.as_deref().filter(|label| !label.is_empty());
        label.map_or(Ok(()), |label| check_length("label", label, MAX_LABEL_BYTES))?;

        let watchdog_timeout = timeout.unwrap_or(config.watchdog_timeout);
        Ok(Self {
            access,
            entry: Entry::Queue,
            want,
            targets,
            wait: options.wait.map(|wait| finite(wait).unwrap_or(Duration::MAX)),
            ttl: lease.unwrap_or(watchdog_timeout.min(max_hold.unwrap_or(Duration::MAX))),
            limit: lease.or(max_hold),
            is_leased: lease.is_some(),
            min_hold,
            watchdog_timeout,
            reentrant: options.reentrant.or(config.reentrant),
            label: label.map(Box::from),
            label_line: label.map(label_line).unwrap_or_default().into(),
            request_line: String::new(),
        })
    }

    /// The names, sorted and without duplicates. A hold's tokens come in this order.
    pub fn names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.targets.iter().map(Target::name)
    }

    /// The first of [`names`](Self::names).
    pub fn name(&self) -> &str {
        self.targets[0].name()
    }

    /// The key in Redis of the first name.
    pub fn key(&self) -> &str {
        &self.targets[0].key
    }

    /// The label as it was given, unless that was empty. It may have any character, so escape it for a log.
    pub fn label(&self) -> Option<&str> {
        self.label.as_deref()
    }

    /// The primitive, as spans and metrics name it: `lock`, `read`, `write`, `semaphore`, `once`, `election` or
    /// `adopted`.
    pub fn kind_name(&self) -> &'static str {
        match (&self.entry, self.access) {
            (Entry::Campaign(_), _) => "election",
            (Entry::Ticket(_), _) => "adopted",
            (_, Access::Hold(Kind::Lock)) => "lock",
            (_, Access::Hold(Kind::Read)) => "read",
            (_, Access::Hold(Kind::Write)) => "write",
            (_, Access::Hold(Kind::Semaphore { .. })) => "semaphore",
            (_, Access::Once(_)) => "once",
        }
    }

    pub(crate) fn family(&self) -> Family {
        match self.access {
            Access::Hold(Kind::Lock) => Family::Lock,
            Access::Hold(Kind::Read | Kind::Write) => Family::ReadWrite,
            Access::Hold(Kind::Semaphore { .. }) => Family::Semaphore,
            Access::Once(_) => Family::Once,
        }
    }

    pub(crate) fn is_election(&self) -> bool {
        matches!(self.entry, Entry::Campaign(_))
    }

    /// How long a place in the queue lasts without a heartbeat.
    pub(crate) fn place(&self) -> Duration {
        self.watchdog_timeout.min(LONGEST_PLACE)
    }

    /// A wait this long for the caller's own hold is taken for a deadlock.
    pub(crate) fn long_wait(&self) -> Duration {
        self.watchdog_timeout.min(Duration::from_secs(10))
    }
}

impl Family {
    /// Begins the roles of its companion keys, to keep those of the primitives apart.
    pub fn role_prefix(self) -> &'static str {
        match self {
            Self::Lock | Self::Once => "",
            Self::ReadWrite => "rw-",
            Self::Semaphore => "semaphore-",
        }
    }
}

/// Reads names only as far as the limit, since their iterator may be endless. Duplicates are dropped.
pub fn distinct_names<N: Ord>(names: impl IntoIterator<Item = N>) -> Result<Vec<N>, Error> {
    let mut distinct = BTreeSet::new();
    for (index, name) in names.into_iter().enumerate() {
        distinct.insert(name);
        if distinct.len() > MAX_NAMES {
            return invalid(format!("names ({} or more) must number from 1 to {MAX_NAMES}", distinct.len()));
        }
        if index == MAX_NAMES_GIVEN {
            return invalid(format!("names must number at most {MAX_NAMES_GIVEN}, duplicates included"));
        }
    }
    Ok(distinct.into_iter().collect())
}

fn want_of(kind: Kind) -> Result<Cow<'static, str>, Error> {
    Ok(match kind {
        Kind::Lock => "lock".into(),
        Kind::Read => "read".into(),
        Kind::Write => "write".into(),
        Kind::Semaphore { permits: 0, .. } => {
            return invalid("permits (0) must be at least 1".into());
        }
        Kind::Semaphore { permits, count } if count == 0 || count > permits => {
            return invalid(format!("count ({count}) must be from 1 to permits ({permits})"));
        }
        Kind::Semaphore { permits, count } => format!("{count}/{permits}").into(),
    })
}

pub(crate) fn kind_of(want: &str) -> Option<Kind> {
    Some(match want {
        "lock" => Kind::Lock,
        "read" => Kind::Read,
        "write" => Kind::Write,
        share => {
            let (count, permits) = share.split_once('/')?;
            Kind::Semaphore { permits: permits.parse().ok()?, count: count.parse().ok()? }
        }
    })
}

pub(crate) fn check_name(what: &str, name: &str) -> Result<(), Error> {
    if name.is_empty() {
        return invalid(format!("{what} (\"\") must not be empty"));
    }
    check_length(what, name, MAX_NAME_BYTES)
}

fn check_length(what: &str, text: &str, most: usize) -> Result<(), Error> {
    if text.len() > most {
        let (start, length) = (text.chars().take(24).collect::<String>(), text.len());
        return invalid(format!("{what} ({start:?}..., {length} bytes) must be at most {most} bytes"));
    }
    Ok(())
}

fn invalid<T>(message: String) -> Result<T, Error> {
    Err(Error::InvalidArgument(message))
}
