//! One open connection: a non-blocking socket, rustls over buffers, and the `redis` crate's codec.

use std::io;
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;

use watchlock_core::Failure;
use watchlock_core::router::Address;

use crate::mutex::Mutex;
use crate::output::{Output, Socket, empty};
use crate::replies::{Replies, Unfinished, Values};
use crate::tls;

pub(crate) struct Connection {
    address: Address,
    tls: Option<tls::Session>,
    /// Commands that have yet to be encrypted, or moved to the output.
    commands: Vec<u8>,
    pub output: Arc<Mutex<Output>>,
    replies: Replies,
    has_replied: bool,
}

impl Connection {
    pub fn new(address: Address, socket: Socket, tls: Option<tls::Session>) -> Self {
        let output = Arc::new(Mutex::new(Output::new(socket)));
        Self { address, tls, commands: Vec::new(), output, replies: Replies::default(), has_replied: false }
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
    pub fn feed(&mut self, input: io::Result<&[u8]>, values: &mut Values) -> Result<(), Failure> {
        let result = input.and_then(|bytes| self.decode(bytes, values));
        self.has_replied |= !values.is_empty();
        result.map_err(|error| self.failure(&error))
    }

    fn decode(&mut self, bytes: &[u8], values: &mut Values) -> io::Result<()> {
        if bytes.is_empty() {
            return Err(io::Error::other("the server closed it"));
        }
        let Some(tls) = &mut self.tls else { return self.replies.parse(Unfinished(bytes), values) };
        tls.decrypt(bytes, |plaintext| self.replies.parse(plaintext, values))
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
