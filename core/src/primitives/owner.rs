//! An owner that the caller names. Its hold is kept under an id that is made from that name, so any process finds it.

use std::sync::Arc;
use std::time::Duration;

use sha2::{Digest, Sha256};

use super::Kind;
use crate::options::{Entry, check_name};
use crate::{Error, LockOptions, LockSpec};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct NamedOwner {
    /// Its id in Redis.
    pub id: Box<str>,
    pub if_holding: IfHolding,
}

/// What a call does about a hold that the owner has already.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum IfHolding {
    Join,
    /// It waits like anybody else.
    Wait,
    /// It joins, leaves the lease as it is, and never takes a free lock.
    Resume,
}

impl IfHolding {
    /// As `owner/acquire.lua` takes it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Join => "join",
            Self::Wait => "wait",
            Self::Resume => "resume",
        }
    }
}

/// How a caller with these options comes to hold a name.
pub(crate) fn entry(kind: Kind, options: &LockOptions) -> Result<Entry, Error> {
    let Some(name) = &options.owner else { return Ok(Entry::Queue) };
    check_name("owner", name)?;
    if options.lease.is_none() {
        return Err(Error::InvalidArgument(
            "owner needs a lease, since no one process renews a hold that several may share".into(),
        ));
    }
    // It has the form of Redisson's ids, by which every release tells a lock from data. The permits are part of it, so
    // that nobody joins a hold that has fewer than it asked for.
    let (hex, permits) = (format!("{:x}", Sha256::digest(name)), permits_of(kind));
    let id = format!(
        "{}-{}-{}-{}-{}:{permits}-named",
        &hex[..8],
        &hex[8..12],
        &hex[12..16],
        &hex[16..20],
        &hex[20..32]
    );
    let if_holding = if options.reentrant == Some(false) { IfHolding::Wait } else { IfHolding::Join };
    Ok(Entry::Owner(NamedOwner { id: id.into(), if_holding }))
}

fn permits_of(kind: Kind) -> u32 {
    if let Kind::Semaphore { count, .. } = kind { count } else { 1 }
}

impl LockSpec {
    /// Whether its holds belong to a [named owner](LockOptions::owner), so that dropping one must not release it.
    pub fn has_owner(&self) -> bool {
        self.owner().is_some()
    }

    /// The lock that gives the hold which this one's [owner](LockOptions::owner) has. It makes one attempt and never
    /// takes a free name; `Busy` means that the owner does not hold every name.
    pub fn resuming(&self) -> Result<Arc<Self>, Error> {
        let owner =
            self.owner().ok_or_else(|| Error::InvalidArgument("resume needs a lock with an owner".into()))?;
        Ok(Arc::new(Self {
            entry: Entry::Owner(NamedOwner { if_holding: IfHolding::Resume, ..owner.clone() }),
            wait: Some(Duration::ZERO),
            // It starts no lease, and lasts for as long as Redis says.
            limit: Some(Duration::ZERO),
            ..self.clone()
        }))
    }

    pub(crate) fn owner(&self) -> Option<&NamedOwner> {
        if let Entry::Owner(owner) = &self.entry { Some(owner) } else { None }
    }
}
