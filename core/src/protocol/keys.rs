//! The names of a lock's keys and channels.

use std::ops::Range;
use std::sync::Arc;

use crate::Error;

/// The longest name or `once` key, in bytes of UTF-8.
pub(crate) const MAX_NAME_BYTES: usize = 1024;

/// What comes between the prefix and a `once` key.
pub(crate) const ONCE_STEM: &str = "watchlock:once:";

/// One name, and where it lives in Redis.
#[derive(Clone, Debug)]
pub(crate) struct Target {
    /// The prefix and the name.
    pub key: Arc<str>,
    name_start: usize,
    /// The part of the key that is hashed.
    tag: Range<usize>,
    /// Stands in for the hashed part of the key where that cannot be written between braces.
    substitute_tag: Option<Box<str>>,
}

impl Target {
    pub fn lock(prefix: &str, name: &str) -> Self {
        Self::new([prefix, name].concat(), name)
    }

    pub fn once(prefix: &str, name: &str) -> Self {
        Self::new([prefix, ONCE_STEM, name].concat(), name)
    }

    fn new(key: String, name: &str) -> Self {
        let tag = hash_tag(&key);
        let needs_substitute = tag.is_none() && key.contains('}');
        Self {
            name_start: key.len() - name.len(),
            tag: tag.unwrap_or(0..key.len()),
            substitute_tag: needs_substitute.then(|| tag_for_slot(slot_of(&key))),
            key: key.into(),
        }
    }

    pub fn name(&self) -> &str {
        &self.key[self.name_start..]
    }

    /// The pieces of a companion key. It begins with the prefix, shares the lock's slot and ends with the
    /// whole name, so that `a` and `{a}` stay apart.
    pub fn companion<'a>(&'a self, prefix: &'a str, role: [&'a str; 2]) -> [&'a str; 8] {
        let tag = self.substitute_tag.as_deref().unwrap_or(&self.key[self.tag.clone()]);
        let name = &self.key[prefix.len()..];
        [prefix, "watchlock:{", tag, "}:", role[0], role[1], ":", name]
    }

    /// A channel of Redisson's, whose name begins with `stem`.
    pub fn redisson_channel(&self, stem: &str) -> String {
        if self.key.contains('{') { [stem, &self.key].concat() } else { [stem, "{", &self.key, "}"].concat() }
    }
}

/// A name may come from a user, and must not stand for another lock's companion or for a `once` record.
pub(crate) fn check_not_reserved(name: &str) -> Result<(), Error> {
    match ["watchlock:{", ONCE_STEM].into_iter().find(|start| name.starts_with(start)) {
        Some(start) => Err(Error::InvalidArgument(format!(
            "name ({name:?}) must not begin with {start:?}, as watchlock's own keys do"
        ))),
        None => Ok(()),
    }
}

/// A prefix may open a brace only if it also closes it: otherwise no companion could share its lock's slot.
pub(crate) fn check_prefix(prefix: &str) -> Result<(), Error> {
    if prefix.contains('{') && hash_tag(prefix).is_none() {
        return Err(Error::InvalidArgument(format!(
            "prefix ({prefix:?}) has a \"{{\" that does not begin a whole hash tag such as {{app}}"
        )));
    }
    Ok(())
}

/// The Cluster slot of a key.
pub fn slot_of(key: &str) -> u16 {
    let hashed = hash_tag(key).map_or(key, |tag| &key[tag]);
    crc16::State::<crc16::XMODEM>::calculate(hashed.as_bytes()) % 16384
}

fn hash_tag(key: &str) -> Option<Range<usize>> {
    let start = key.find('{')? + 1;
    Some(start..start + key[start..].find('}')?).filter(|tag| !tag.is_empty())
}

/// The smallest number that hashes to `slot`. Every slot has one below 110,000.
pub(crate) fn tag_for_slot(slot: u16) -> Box<str> {
    let mut digits = itoa::Buffer::new();
    let mut number = 0_u32;
    while slot_of(digits.format(number)) != slot {
        number += 1;
    }
    digits.format(number).into()
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn companions_share_the_slot_and_stay_distinct() {
        for prefix in ["", "app:", "{app}:", "odd}"] {
            let mut seen = HashSet::new();
            for name in ["a", "{a}", "{a}:b", "a{b", "a}b", "{}a", "}{", "{{a}}", "é *"] {
                for target in [Target::lock(prefix, name), Target::once(prefix, name)] {
                    let companion = target.companion(prefix, ["", "token"]).concat();
                    assert_eq!(slot_of(&companion), slot_of(&target.key), "{companion}");
                    assert!(companion.starts_with(prefix));
                    assert!(seen.insert(companion));
                }
            }
        }
    }

    #[test]
    fn every_slot_has_a_short_tag() {
        let slots: HashSet<_> = (0..110_000).map(|n| slot_of(&n.to_string())).collect();
        assert_eq!(slots.len(), 16384);
    }

    #[test]
    fn slot_matches_the_cluster_specification() {
        assert_eq!(slot_of("123456789"), 0x31c3);
        assert_eq!(slot_of("x{123456789}y"), 0x31c3);
    }
}
