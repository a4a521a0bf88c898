//! Finding the names that match a pattern, a page at a time.

use crate::inspection::note::Subject;
use crate::protocol::holder::{escape, unescape};
use crate::protocol::keys::{ONCE_STEM, tag_for_slot};
use crate::protocol::scripts;
use crate::{Lane, Request};

/// One primary's pass over the locks or the `once` keys. Both are hashes. Other libraries' locks are strings, which
/// cannot be told from data.
pub(crate) struct Scan {
    /// A key that leads to the primary.
    route: String,
    is_once: bool,
    /// What comes before a name in its key.
    stem: String,
    glob: String,
    cursor: String,
}

impl Scan {
    pub(super) fn new(slot: u16, is_once: bool, prefix: &str, pattern: &str) -> Self {
        let stem = [prefix, if is_once { ONCE_STEM } else { "" }].concat();
        let glob = stem.chars().flat_map(|character| ['\\', character]).chain(pattern.chars()).collect();
        Self { route: tag_for_slot(slot).into(), is_once, stem, glob, cursor: "0".into() }
    }

    pub fn request(&self) -> Request {
        let mut request = Request::new(&scripts::PLAIN_COMMAND, Lane::Caller);
        request.push_key(&[&self.route]);
        for word in ["SCAN", &self.cursor, "MATCH", &self.glob, "COUNT", "1000", "TYPE", "hash"] {
            request.push(word);
        }
        request
    }

    /// Gives the names on a page, and the scan of the next, if there is one.
    pub(super) fn read(self, page: &str) -> (Vec<Subject>, Option<Self>) {
        let mut words = page.split(' ').map(unescape);
        let cursor = words.next().unwrap_or_default();
        let names = words.filter_map(|key| Some(key.strip_prefix(&self.stem)?.to_owned()));
        let names = names.filter(|name| self.is_once || !name.starts_with("watchlock:"));
        let subjects = names.map(|name| Subject { is_once: self.is_once, name }).collect();
        (subjects, (cursor != "0").then_some(Self { cursor, ..self }))
    }
}

/// The reply to `SCAN` as one string: the cursor and then each key, escaped.
pub(crate) fn page<'a>(cursor: &str, keys: impl Iterator<Item = &'a str>) -> String {
    escape(cursor).chain(keys.flat_map(|key| [" "].into_iter().chain(escape(key)))).collect()
}
