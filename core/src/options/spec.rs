//! Names and options once they have been checked.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use super::bounds::{SHORTEST_LEASE, SHORTEST_WATCHDOG_TIMEOUT, finite};
use super::client::ClientConfig;
use super::lock::LockOptions;
use crate::primitives::owner::{self, NamedOwner};
use crate::primitives::{Kind, Primitive, Record, Renew};
use crate::protocol::holder::{MAX_LABEL_BYTES, label_line};
use crate::protocol::keys::{self, MAX_NAME_BYTES, Target};
use crate::{Error, Script};

/// The most names in one hold.
const MAX_NAMES: usize = 1000;

/// Duplicates do not count against [`MAX_NAMES`], so an endless run of them needs a limit of its own.
const MAX_NAMES_GIVEN: usize = 1_000_000;
const LONGEST_PLACE: Duration = Duration::from_secs(3);

/// How a caller comes to hold a name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Entry {
    /// It takes its turn.
    Queue,
    /// It takes over what Redis keeps under this ticket's id, and never waits.
    Ticket(Box<str>),
    /// It takes its turn for an owner that the caller has named, or shares that owner's hold.
    Owner(NamedOwner),
}

/// Names with checked options: all that is needed to acquire.
#[derive(Clone, Debug)]
pub struct LockSpec {
    pub(crate) primitive: &'static Primitive,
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
    pub(crate) label: Option<Box<str>>,
    /// The label as Redis stores it after the process, or nothing.
    pub(crate) label_line: Box<str>,
    /// For a primitive that stores how its work ended.
    pub(crate) record: Option<Arc<dyn Record>>,
    /// What a claim tells the script, beyond what every primitive's does.
    pub(crate) claim_argument: Option<Box<str>>,
}

impl LockSpec {
    /// Checks one name, or several to be taken together; duplicates are ignored.
    pub fn new(
        config: &ClientConfig,
        kind: Kind,
        names: &[impl AsRef<str>],
        options: &LockOptions,
    ) -> Result<Arc<Self>, Error> {
        let (primitive, want) = kind.describe()?;
        let spec = Self::on_names(config, primitive, want, names, options)?;
        Ok(Arc::new(Self { entry: owner::entry(kind, options)?, ..spec }))
    }

    pub(crate) fn on_names(
        config: &ClientConfig,
        primitive: &'static Primitive,
        want: Cow<'static, str>,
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
        Self::on_targets(config, primitive, want, targets, options)
    }

    pub(crate) fn on_targets(
        config: &ClientConfig,
        primitive: &'static Primitive,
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
            primitive,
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
            record: None,
            claim_argument: None,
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
        if let Entry::Ticket(_) = self.entry { "adopted" } else { self.primitive.name }
    }

    pub(crate) fn acquire_script(&self) -> &'static Script {
        match (&self.entry, self.primitive.scripts.transfers) {
            (Entry::Ticket(_), Some(transfers)) => transfers.adopt,
            (Entry::Owner(_), Some(transfers)) => transfers.acquire_as_owner,
            _ => self.primitive.scripts.acquire,
        }
    }

    pub(crate) fn renew_script(&self) -> Renew {
        let transfers = self.primitive.scripts.transfers.filter(|_| self.has_owner());
        transfers.map_or(self.primitive.scripts.renew, |transfers| Renew::Alone(transfers.renew_as_owner))
    }

    pub(crate) fn release_script(&self) -> &'static Script {
        let transfers = self.primitive.scripts.transfers.filter(|_| self.has_owner());
        transfers.map_or(self.primitive.scripts.release, |transfers| transfers.release_as_owner)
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
