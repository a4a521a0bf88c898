//! Who is behind a hold, and how Redis stores that.
//!
//! It is `<pid> <host>` and then, for a labelled hold, a second line.

use std::fmt;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

/// The longest label, in bytes of UTF-8.
pub(crate) const MAX_LABEL_BYTES: usize = 256;
pub(crate) const LABEL_LINE: &str = "\nlabel=";
/// Stands for [`LABEL_LINE`] where a holder has to fit on one line.
pub(crate) const LABEL_CELL: &str = "\tlabel=";

const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'%');

/// The process behind a hold, and the hold's label. It prints with control characters escaped.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Holder {
    /// Its host name.
    pub host: String,
    /// Its process id.
    pub pid: u32,
    /// The label that it gave the lock, if any.
    pub label: Option<String>,
}

impl Holder {
    pub(crate) fn parse(stored: &str) -> Option<Self> {
        let labelled = stored.split_once(LABEL_LINE).or_else(|| stored.split_once(LABEL_CELL));
        let (pid, host) = labelled.map_or(stored, |(process, _)| process).split_once(' ')?;
        Some(Self { host: host.into(), pid: pid.parse().ok()?, label: labelled.map(|(_, it)| unescape(it)) })
    }
}

impl fmt::Display for Holder {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (host, pid) = (self.host.escape_debug(), self.pid);
        match &self.label {
            Some(label) => write!(formatter, "{label:?} ({host} pid {pid})"),
            None => write!(formatter, "{host} pid {pid}"),
        }
    }
}

/// What follows the process in Redis.
pub(crate) fn label_line(label: &str) -> String {
    [LABEL_LINE].into_iter().chain(escape(label)).collect()
}

/// The pieces of one word that stands for any text.
pub(crate) fn escape(text: &str) -> impl Iterator<Item = &str> {
    utf8_percent_encode(text, ESCAPED)
}

pub(crate) fn unescape(word: &str) -> String {
    percent_decode_str(word).decode_utf8_lossy().into()
}
