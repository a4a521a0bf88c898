//! Bytes to replies, by the `redis` crate's parser.

use std::io::{self, ErrorKind, Read};

use smallvec::SmallVec;
use watchlock_core::router::Value;

pub(crate) type Values = SmallVec<[Value; 2]>;

/// The parser keeps a reply that is not complete.
#[derive(Default)]
pub(crate) struct Replies(redis::Parser);

impl Replies {
    pub fn parse(&mut self, mut bytes: impl Read, values: &mut Values) -> io::Result<()> {
        loop {
            match self.0.parse_value(&mut bytes) {
                Ok(value) => values.push(convert(value)),
                // The crate counts `WouldBlock` as a timeout.
                Err(error) if error.is_timeout() => return Ok(()),
                Err(error) if error.is_io_error() => return Err(io::Error::other("the server closed it")),
                Err(_) => return Err(io::Error::other("its reply is not that of a Redis server")),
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
    fn every_reply_comes_out_wherever_the_bytes_are_split() {
        let bytes = b"$3\r\none\r\n+two\r\n$5\r\nthree\r\n";
        let mut replies = Replies::default();
        for at in 1..bytes.len() {
            let parts = [&bytes[..at], &bytes[at..]].map(|part| texts(&mut replies, part).unwrap());
            assert_eq!(parts.concat(), ["one", "two", "three"]);
        }
    }
}
