//! What a long waiter tells Redis of the names that it holds, so that a status can find deadlocks.
//!
//! A note is `<owner id> <age> <hold> <hold>...`, a tab, and the waiter as a holder would be stored. The age is how many
//! milliseconds it will have waited when the note expires. A hold is `<owner's number>:<lock or once>:<escaped name>`.

use std::sync::Arc;
use std::time::Duration;

use crate::host::time::millis;
use crate::protocol::holder::{escape, unescape};
use crate::{ClientConfig, Holder, Kind, LockOptions, LockSpec, OnceOptions};

/// How long Redis keeps a note that is not written again.
pub(crate) const LIFETIME: Duration = Duration::from_secs(30);
/// The holds that do not fit are left out.
const MAX_BYTES: usize = 64 * 1024;

/// A lock's name, or a `once` key.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Subject {
    pub is_once: bool,
    pub name: String,
}

impl Subject {
    pub fn new(spec: &LockSpec, name: &str) -> Self {
        Self { is_once: spec.record.is_some(), name: name.into() }
    }

    /// What to ask the status of. `None` for a key that could not be a name.
    pub fn spec(&self, config: &ClientConfig) -> Option<Arc<LockSpec>> {
        match self.is_once {
            true => LockSpec::once(config, &self.name, &OnceOptions::default()).ok(),
            false => LockSpec::new(config, Kind::Lock, &[&self.name], &LockOptions::default()).ok(),
        }
    }
}

pub(crate) struct Note<'a> {
    pub owner: &'a str,
    pub waited: Duration,
    /// Each with the owner id under which it is held.
    pub holds: Vec<(Subject, String)>,
    pub waiter: Holder,
}

/// `holds` has the number of each grant's owner.
pub(crate) fn write(
    owner: &str,
    waited: Duration,
    holds: impl Iterator<Item = (Subject, u64)>,
    waiter: &str,
) -> String {
    let mut text = format!("{owner} {}", millis(waited + LIFETIME));
    for (Subject { is_once, name }, number) in holds {
        if text.len() > MAX_BYTES {
            break;
        }
        text += &format!(" {number}:{}:", if is_once { "once" } else { "lock" });
        text.extend(escape(&name));
    }
    text + "\t" + waiter
}

impl<'a> Note<'a> {
    /// Reads a line of `notes.lua`, from its second word on.
    pub fn parse(line: &'a str) -> Option<Self> {
        let (words, waiter) = line.split_once('\t')?;
        let mut words = words.split(' ');
        let left: u64 = words.next()?.parse().ok()?;
        let owner = words.next()?;
        let age: u64 = words.next()?.parse().ok()?;
        let (client, _) = owner.split_once(':')?;
        let holds = words.filter_map(|word| {
            let (number, rest) = word.split_once(':')?;
            let (kind, name) = rest.split_once(':')?;
            Some((Subject { is_once: kind == "once", name: unescape(name) }, format!("{client}:{number}")))
        });
        Some(Self {
            owner,
            waited: Duration::from_millis(age.saturating_sub(left)),
            holds: holds.collect(),
            waiter: Holder::parse(waiter)?,
        })
    }
}
