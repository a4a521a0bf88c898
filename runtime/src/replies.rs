//! Bytes to replies, by the `redis` crate's parser.

use std::io::{self, ErrorKind, Read};

use smallvec::SmallVec;
use watchlock_core::router::Value;

pub(crate) type Values = SmallVec<[Value; 2]>;

/// The parser keeps a reply that is not complete.
#[derive(Default)]
pub(crate) struct Replies {
    parser: redis::Parser,
    /// How many are owed, on a connection that gets no others.
    pub owed: Option<usize>,
    /// The parser has not been asked whether anything followed the last reply.
    may_have_more: bool,
}

impl Replies {
    /// Finding that there is no further reply costs as much as reading one, so where none is owed that is put off.
    pub fn parse(&mut self, bytes: impl Read, values: &mut Values) -> io::Result<()> {
        let mut input = Input { bytes, is_spent: None };
        loop {
            let may_have_more = std::mem::take(&mut self.may_have_more);
            match self.parser.parse_value(&mut input) {
                Ok(_) if may_have_more && input.is_spent.is_none() => {
                    return Err(io::Error::other("it gave a reply that nothing had asked for"));
                }
                Ok(value) => values.push(convert(value)),
                // The crate counts `WouldBlock` as a timeout.
                Err(error) if error.is_timeout() => return Ok(()),
                Err(error) if error.is_io_error() => return Err(io::Error::other("the server closed it")),
                Err(_) => return Err(io::Error::other("its reply is not that of a Redis server")),
            }
            self.owed = self.owed.map(|owed| owed.saturating_sub(1));
            if self.owed == Some(0) && input.is_spent == Some(true) {
                self.may_have_more = true;
                return Ok(());
            }
        }
    }
}

/// Bytes of a stream that goes on.
pub(crate) struct Unfinished<'a>(pub &'a [u8]);

impl Read for Unfinished<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.0.is_empty() { Err(ErrorKind::WouldBlock.into()) } else { self.0.read(buffer) }
    }
}

struct Input<R> {
    bytes: R,
    /// Whether the last read took all that there was. `None` before the first.
    is_spent: Option<bool>,
}

impl<R: Read> Read for Input<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.bytes.read(buffer)?;
        self.is_spent = Some(length < buffer.len());
        Ok(length)
    }
}

fn convert(value: redis::Value) -> Value {
    match value {
        redis::Value::BulkString(bytes) => Value::Text(
            String::from_utf8(bytes).unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into()),
        ),
        redis::Value::SimpleString(text) => Value::Text(text),
        redis::Value::Okay => Value::Text("OK".into()),
        redis::Value::Int(number) => Value::Integer(number),
        redis::Value::Array(items) => Value::List(items.into_iter().map(convert).collect()),
        redis::Value::ServerError(error) => {
            Value::Error(format!("{} {}", error.code(), error.details().unwrap_or_default()))
        }
        _ => Value::Nil,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn texts(replies: &mut Replies, bytes: &[u8]) -> io::Result<Vec<String>> {
        let mut values = Values::new();
        replies.parse(Unfinished(bytes), &mut values)?;
        Ok(values
            .into_iter()
            .map(|value| if let Value::Text(text) = value { text } else { panic!() })
            .collect())
    }

    #[test]
    fn every_owed_reply_comes_out_wherever_the_bytes_are_split() {
        let bytes = b"$3\r\none\r\n+two\r\n$5\r\nthree\r\n";
        let mut replies = Replies::default();
        for at in 1..bytes.len() {
            replies.owed = Some(3);
            let parts = [&bytes[..at], &bytes[at..]].map(|part| texts(&mut replies, part).unwrap());
            assert_eq!(parts.concat(), ["one", "two", "three"]);
        }
    }

    #[test]
    fn a_reply_too_many_is_never_taken_for_that_of_the_next_command() {
        let mut replies = Replies { owed: Some(1), ..Replies::default() };
        assert_eq!(texts(&mut replies, b"+granted 1\r\n+granted 1\r\n").unwrap(), ["granted 1"]);
        replies.owed = Some(1);
        assert!(texts(&mut replies, b"+busy\r\n").is_err());
    }
}
