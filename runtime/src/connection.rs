//! One open connection: a non-blocking socket, rustls over buffers, and the `redis` crate's codec.

use std::io::{self, ErrorKind, Read};
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;

use watchlock_core::Failure;
use watchlock_core::router::{Address, Value};

use crate::mutex::Mutex;
use crate::output::{Output, Socket, empty};
use crate::tls;

pub(crate) struct Connection {
    address: Address,
    tls: Option<tls::Session>,
    /// Commands that have yet to be encrypted, or moved to the output.
    commands: Vec<u8>,
    pub output: Arc<Mutex<Output>>,
    parser: redis::Parser,
    has_replied: bool,
}

impl Connection {
    pub fn new(address: Address, socket: Socket, tls: Option<tls::Session>) -> Self {
        let (output, parser) = (Arc::new(Mutex::new(Output::new(socket))), redis::Parser::new());
        Self { address, tls, commands: Vec::new(), output, parser, has_replied: false }
    }

    pub fn push(&mut self, command: &redis::Cmd) {
        command.write_packed_command(&mut self.commands);
    }

    /// Moves the commands to the output.
    pub fn encode(&mut self) -> Result<(), Failure> {
        let bytes = &mut self.output.lock().bytes;
        match &mut self.tls {
            Some(tls) => tls.encrypt(&self.commands, bytes).map_err(|error| self.failure(&error))?,
            None => bytes.extend_from_slice(&self.commands),
        }
        empty(&mut self.commands);
        Ok(())
    }

    /// Takes the result of a read, and adds the replies that are complete to `values`. No bytes is the end.
    pub fn feed(&mut self, input: io::Result<&[u8]>, values: &mut Vec<Value>) -> Result<(), Failure> {
        let result = input.and_then(|bytes| self.decode(bytes, values));
        self.has_replied |= !values.is_empty();
        result.map_err(|error| self.failure(&error))
    }

    fn decode(&mut self, bytes: &[u8], values: &mut Vec<Value>) -> io::Result<()> {
        if bytes.is_empty() {
            return Err(io::Error::other("the server closed it"));
        }
        let Some(tls) = &mut self.tls else { return parse(&mut self.parser, Unfinished(bytes), values) };
        tls.decrypt(bytes, |plaintext| parse(&mut self.parser, plaintext, values))
    }

    /// Takes the socket out of the watchdog's poller, so that a reply wakes only the caller.
    pub fn hand_over(&mut self) -> Result<Arc<TcpStream>, Failure> {
        let socket = &mut self.output.lock().socket;
        let duplicate = socket.handle().try_clone().map_err(|error| self.failure(&error))?;
        let stream = Arc::new(TcpStream::from(duplicate));
        *socket = Socket::Caller(stream.clone());
        Ok(stream)
    }

    /// Unlike closing, this is safe while another thread reads, and it works if a forked child has the socket too.
    pub fn shut_down(&self) {
        _ = self.output.lock().socket.handle().shutdown(Shutdown::Both);
    }

    pub fn failure(&self, error: &io::Error) -> Failure {
        let address = &self.address;
        match (self.has_replied, &self.tls) {
            (true, _) => Failure::unanswered(format!("the connection to {address} broke: {error}")),
            (false, Some(tls)) => tls.refusal(address, error),
            (false, None) => Failure::unanswered(format!(
                "the connection to {address} broke before any reply: {error}; if the server expects TLS, write rediss://"
            )),
        }
    }
}

/// Bytes of a stream that goes on.
struct Unfinished<'a>(&'a [u8]);

impl Read for Unfinished<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.0.is_empty() { Err(ErrorKind::WouldBlock.into()) } else { self.0.read(buffer) }
    }
}

/// The parser keeps a reply that is not complete.
fn parse(parser: &mut redis::Parser, mut input: impl Read, values: &mut Vec<Value>) -> io::Result<()> {
    loop {
        match parser.parse_value(&mut input) {
            Ok(value) => values.push(convert(value)),
            // The crate counts `WouldBlock` as a timeout.
            Err(error) if error.is_timeout() => return Ok(()),
            Err(error) if error.is_io_error() => return Err(io::Error::other("the server closed it")),
            Err(_) => return Err(io::Error::other("its reply is not that of a Redis server")),
        }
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
