//! A detached hold: the text that stands for it, and the lock that takes it over.
//!
//! It is `wl1.` and then, in URL-safe Base64, a checksum and the line `<id> <want> <min_hold in ms>`, followed by each
//! name as `<length>:<name>`. The checksum covers the client's prefix too, which the ticket does not hold.

use std::sync::Arc;
use std::time::Duration;

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use super::Kind;
use crate::host::time::millis;
use crate::options::{Entry, SHORTEST_LEASE, finite};
use crate::{ClientConfig, Error, LockOptions, LockSpec, Spelling};

const VERSION: &str = "wl1.";
const CHECKSUM_BYTES: usize = 4;
/// More than the most names of the greatest length come to.
const MAX_TICKET_BYTES: usize = 2 * 1024 * 1024;
/// Ends the id under which Redis keeps a detached hold. No live hold has it, so no ticket can take one.
pub(crate) const ID_SUFFIX: &str = "-detached";

impl LockSpec {
    /// Checks the ticket of a detached hold, and gives the lock that takes it over.
    pub fn adopting(config: &ClientConfig, text: &str, options: &LockOptions) -> Result<Arc<Self>, Error> {
        if options.owner.is_some() {
            return Err(Error::InvalidArgument("a ticket cannot be adopted with an owner".into()));
        }
        let Ticket { id, want, min_hold, names } = Ticket::parse(text, &config.prefix)?;
        let (primitive, want) = Kind::from_want(&want).ok_or_else(|| malformed(text))?.describe()?;
        let mut spec = Self::on_names(config, primitive, want, &names, options)?;
        // This may outlast the taker's lease or `max_hold`. The hold then ends, and the name stays taken.
        spec.min_hold = spec.min_hold.max(finite(min_hold).unwrap_or_default());
        spec.entry = Entry::Ticket([&id, ID_SUFFIX].concat().into());
        Ok(Arc::new(spec))
    }
}

/// How long a detached hold waits to be adopted.
pub(crate) fn check_keep(keep: Option<Duration>) -> Result<Duration, Error> {
    Ok(Spelling::default().bounded("keep", keep, SHORTEST_LEASE)?.unwrap_or(Duration::from_secs(60)))
}

#[derive(Debug, PartialEq)]
pub(crate) struct Ticket {
    /// An owner id, without [`ID_SUFFIX`].
    id: String,
    want: String,
    /// What was left of the sender's `min_hold`.
    min_hold: Duration,
    names: Vec<String>,
}

impl Ticket {
    pub fn new(id: String, spec: &LockSpec, min_hold: Duration) -> Self {
        Self { id, want: spec.want.to_string(), min_hold, names: spec.names().map(String::from).collect() }
    }

    pub fn write(&self, prefix: &str) -> String {
        let mut body = format!("{} {} {}\n", self.id, self.want, millis(self.min_hold));
        body.extend(self.names.iter().map(|name| format!("{}:{name}", name.len())));
        let bytes = [&checksum(prefix, body.as_bytes()), body.as_bytes()].concat();
        [VERSION, &URL_SAFE_NO_PAD.encode(bytes)].concat()
    }

    fn parse(text: &str, prefix: &str) -> Result<Self, Error> {
        Self::read(text, prefix).ok_or_else(|| malformed(text))
    }

    fn read(text: &str, prefix: &str) -> Option<Self> {
        let encoded = text.strip_prefix(VERSION).filter(|_| text.len() <= MAX_TICKET_BYTES)?;
        let bytes = URL_SAFE_NO_PAD.decode(encoded).ok()?;
        let (_, body) =
            bytes.split_at_checked(CHECKSUM_BYTES).filter(|(sum, body)| **sum == checksum(prefix, body))?;
        let (line, mut rest) = str::from_utf8(body).ok()?.split_once('\n')?;
        let mut names = Vec::new();
        while !rest.is_empty() {
            let (length, tail) = rest.split_once(':')?;
            let (name, tail) = tail.split_at_checked(length.parse().ok()?)?;
            names.push(name.into());
            rest = tail;
        }
        let mut words = line.split(' ');
        let (id, want) = (words.next()?.into(), words.next()?.into());
        Some(Self { id, want, min_hold: Duration::from_millis(words.next()?.parse().ok()?), names })
    }
}

fn malformed(text: &str) -> Error {
    let start: String = text.chars().take(12).collect();
    Error::InvalidArgument(format!(
        "ticket ({start:?}..., {} bytes) must be the whole of what detach gave, on a client with the same prefix",
        text.len()
    ))
}

fn checksum(prefix: &str, body: &[u8]) -> [u8; CHECKSUM_BYTES] {
    let mut digest = sha1_smol::Sha1::from(prefix);
    digest.update(body);
    let digest = digest.digest().bytes();
    std::array::from_fn(|index| digest[index])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ticket() -> Ticket {
        let names = ["1:a", "b\nc", "é \0"].map(String::from).into();
        Ticket { id: "c-0-0-0-0:7".into(), want: "2/5".into(), min_hold: Duration::from_secs(3), names }
    }

    #[test]
    fn any_name_comes_back_from_plain_text() {
        let text = ticket().write("app:");
        assert!(text.chars().all(|c| c.is_ascii_alphanumeric() || ".-_".contains(c)));
        assert_eq!(Ticket::parse(&text, "app:"), Ok(ticket()));
    }

    #[test]
    fn a_changed_or_shortened_ticket_is_refused() {
        let text = ticket().write("app:");
        assert!(Ticket::parse(&text, "other:").is_err());
        for index in 0..text.len() {
            let other = if &text[index..=index] == "A" { "B" } else { "A" };
            assert!(Ticket::parse(&text[..index], "app:").is_err());
            assert!(Ticket::parse(&[&text[..index], other, &text[index + 1..]].concat(), "app:").is_err());
        }
    }
}
