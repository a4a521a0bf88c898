//! The text that stands for a detached hold.
//!
//! It is `wl1.` and then, in URL-safe Base64, a checksum and the line `<id> <want> <min_hold in ms>`, followed by each
//! name as `<length>:<name>`. The checksum covers the client's prefix too, which the ticket does not hold.

use std::time::Duration;

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use crate::Error;
use crate::host::time::millis;

const VERSION: &str = "wl1.";
const CHECKSUM_BYTES: usize = 4;
/// More than the most names of the greatest length come to.
const MAX_TICKET_BYTES: usize = 2 * 1024 * 1024;
/// Ends the id under which Redis keeps a detached hold. No live hold has it, so no ticket can take one.
pub(crate) const ID_SUFFIX: &str = "-detached";

#[derive(Debug, PartialEq)]
pub(crate) struct Ticket {
    /// An owner id, without [`ID_SUFFIX`].
    pub id: String,
    pub want: String,
    /// What was left of the sender's `min_hold`.
    pub min_hold: Duration,
    pub names: Vec<String>,
}

impl Ticket {
    pub fn write(&self, prefix: &str) -> String {
        let mut body = format!("{} {} {}\n", self.id, self.want, millis(self.min_hold));
        body.extend(self.names.iter().map(|name| format!("{}:{name}", name.len())));
        let bytes = [&checksum(prefix, body.as_bytes()), body.as_bytes()].concat();
        [VERSION, &URL_SAFE_NO_PAD.encode(bytes)].concat()
    }

    pub fn parse(text: &str, prefix: &str) -> Result<Self, Error> {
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

pub(crate) fn malformed(text: &str) -> Error {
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
