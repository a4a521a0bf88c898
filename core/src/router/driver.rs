//! What the router asks of the outside. A driver moves commands and replies, and decides nothing.

use std::fmt;
use std::time::SystemTime;

use smallvec::SmallVec;

use crate::{CallerId, Event, Instant, Notice, Request};

/// Names a connection within one router. An id is never used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnectionId(pub u64);

/// Where a server is. With port 0, `host` means something only to the driver, such as the path of a Unix socket.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Address {
    /// A name or an IP address.
    pub host: String,
    /// The TCP port.
    pub port: u16,
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.host.as_str(), self.port) {
            ("", _) => formatter.write_str("the server"),
            (host, 0) => formatter.write_str(host),
            (host, port) if host.contains(':') => write!(formatter, "[{host}]:{port}"),
            (host, port) => write!(formatter, "{host}:{port}"),
        }
    }
}

/// What is at an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// A server that stores keys.
    Data,
    /// A Sentinel, which has a login of its own.
    Sentinel,
}

/// A reply or a published message, in the types of RESP2.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value {
    /// A missing value.
    Nil,
    /// An integer.
    Integer(i64),
    /// A simple or a bulk string.
    Text(String),
    /// An error, in the server's words.
    Error(String),
    /// An array.
    List(Vec<Value>),
}

impl Value {
    pub(super) fn text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    pub(super) fn error(&self) -> Option<&str> {
        if let Self::Error(error) = self { Some(error) } else { None }
    }

    pub(super) fn list(&self) -> Option<&[Self]> {
        if let Self::List(items) = self { Some(items) } else { None }
    }

    /// Sentinels give their numbers as text.
    pub(super) fn number<T: TryFrom<u64>>(&self) -> Option<T> {
        let number = match self {
            Self::Integer(number) => u64::try_from(*number).ok(),
            other => other.text()?.parse().ok(),
        };
        number?.try_into().ok()
    }

    /// The value that follows `name` in a list of names and values.
    pub(super) fn field(&self, name: &str) -> Option<&Self> {
        self.list()?.chunks_exact(2).find(|pair| pair[0].text() == Some(name)).map(|pair| &pair[1])
    }
}

/// The clock, the connections and the host of a [`Router`](super::Router). No method may block or call back.
///
/// A connection keeps its commands in order, and never reconnects or sends one twice. What happens on it goes to
/// [`on_connected`](super::Router::on_connected), [`on_value`](super::Router::on_value) and
/// [`on_closed`](super::Router::on_closed).
pub trait Driver {
    /// See [`Transport::Mailbox`](crate::Transport::Mailbox).
    type Mailbox: Clone;

    /// See [`Transport::HAS_OWN_THREAD`](crate::Transport::HAS_OWN_THREAD).
    const HAS_OWN_THREAD: bool;

    /// See [`Transport::now`](crate::Transport::now).
    fn now(&self) -> Instant;

    /// See [`Transport::system_time`](crate::Transport::system_time).
    fn system_time(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + (self.now() - Instant::default())
    }

    /// See [`Transport::caller_of`](crate::Transport::caller_of).
    fn caller_of(_mailbox: &Self::Mailbox) -> Option<CallerId> {
        None
    }

    /// Begins to open a connection, looking the address up afresh.
    fn connect(&mut self, connection: ConnectionId, address: &Address, role: Role);

    /// Sends a command on an open connection.
    fn send(&mut self, connection: ConnectionId, command: &[&str]);

    /// Sends a script, by its digest or `with_source`.
    fn send_script(&mut self, connection: ConnectionId, request: &Request, with_source: bool) {
        let ([verb, script], mut digits) = (request.script.command(with_source), itoa::Buffer::new());
        let mut command =
            SmallVec::<[&str; 16]>::from_slice(&[verb, script, digits.format(request.key_count())]);
        command.extend(request.words());
        self.send(connection, &command);
    }

    /// From now on `caller` reads this open connection. Only a driver that names callers is asked.
    fn hand_over(&mut self, _connection: ConnectionId, _caller: CallerId) {}

    /// Closes a connection, or stops opening it. The router ignores whatever it still hears of it.
    fn close(&mut self, connection: ConnectionId);

    /// Calls [`on_alarm`](crate::Engine::on_alarm) at this time, in place of any time given before.
    fn wake_at(&mut self, at: Instant);

    /// Says that a rotating password was refused, or is missing.
    fn refresh_login(&mut self) {}

    /// Passes a notice to the host.
    fn deliver(&mut self, mailbox: &Self::Mailbox, notice: Notice);

    /// Passes an event to the host's logs and hook.
    fn report(&mut self, event: Event);
}
