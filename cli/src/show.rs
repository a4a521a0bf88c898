//! Output. Whatever came from Redis is escaped, so that no name can drive a terminal.

use std::io::{self, Write};
use std::time::Duration;

use serde_json::Value;
use watchlock::{Holder, LockKind, Status};

/// Writes a line to standard error.
pub fn note(message: &str) {
    _ = writeln!(io::stderr(), "watchlock: {}", safe(message));
}

pub fn print(text: impl std::fmt::Display) -> io::Result<()> {
    writeln!(io::stdout(), "{text}")
}

/// Escapes control and invisible characters, and leaves the rest as typed.
pub fn safe(text: &str) -> String {
    let escaped =
        text.split_inclusive(['"', '\'', '\\']).map(|piece| match piece.strip_suffix(['"', '\'', '\\']) {
            Some(start) => format!("{}{}", start.escape_debug(), &piece[start.len()..]),
            None => piece.escape_debug().to_string(),
        });
    escaped.collect()
}

pub fn duration(duration: Option<Duration>) -> String {
    let Some(duration) = duration else { return "-".into() };
    let rounded = match duration.as_secs() {
        0 => Duration::from_millis(duration.subsec_millis().into()),
        seconds => Duration::from_secs(seconds),
    };
    humantime::format_duration(rounded).to_string().replace(' ', "")
}

/// One holder of a name that is held as `kind`.
pub fn holder(holder: Option<&Holder>, kind: Option<LockKind>) -> String {
    match (holder, kind) {
        (Some(holder), _) => holder.to_string(),
        (None, Some(LockKind::Foreign)) => "another library".into(),
        // These keep their holders in other keys, which only the right prefix finds.
        (None, Some(LockKind::Semaphore)) => "under another --prefix".into(),
        (None, Some(LockKind::Read | LockKind::Write)) => "Redisson, or under another --prefix".into(),
        (None, _) => "Redisson".into(),
    }
}

/// Who holds a name that is held, in a few words.
pub fn holders(status: &Status) -> String {
    let first = holder(status.holder.as_ref(), status.kind);
    match status.holders.len() {
        0 | 1 => first,
        count => format!("{first} and {} more", count - 1),
    }
}

/// Writes a line of JSON. That leaves some control characters as they are, and a terminal would obey them.
pub fn print_json(value: &Value) -> io::Result<()> {
    let mut text = String::new();
    for character in value.to_string().chars() {
        match character.is_control() {
            true => text += &format!("\\u{:04x}", u32::from(character)),
            false => text.push(character),
        }
    }
    print(text)
}
