//! The router's driver on real sockets. It lives under the engine's mutex. Whichever thread sends a request also writes
//! it, once it has let go of that. What may block or wait, such as dialling, is left to the watchdog's thread as an [`Order`].

use std::io;
use std::net::TcpStream;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tokio::sync::oneshot;
use watchlock_core::router::{Address, ConnectionId, Driver, Role, Router};
use watchlock_core::{CallerId, Event, Failure, Instant, Notice, Request};

use crate::connection::Connection;
use crate::mailbox::{Mailbox, Message};
use crate::mutex::Mutex;
use crate::output::Output;
use crate::replies::Values;

pub(crate) type Engine = watchlock_core::Engine<Router<Sockets>>;

/// Work for the watchdog's thread.
pub(crate) enum Order {
    /// Dial, and then read until the receiver's other end is dropped.
    Connect(ConnectionId, Address, oneshot::Receiver<()>),
    /// The alarm has moved, a socket is full, `memory://` has a request, or the engine has closed.
    Look,
    RefreshLogin,
    CloseWhenUnused,
}

/// What a connection asks of a `memory://` server.
#[cfg_attr(not(feature = "memory"), allow(dead_code))]
pub(crate) enum MemoryRequest {
    Connect,
    Command(Vec<String>),
    Script(Box<Request>),
}

pub(crate) type Writes = SmallVec<[Write; 1]>;

pub(crate) struct Write {
    id: ConnectionId,
    output: Arc<Mutex<Output>>,
    was_blocked: bool,
}

impl Write {
    /// Writes, and gives what the driver has to be told unless all is as it expects.
    pub fn run(self) -> Option<(ConnectionId, Option<io::Error>)> {
        let result = self.output.lock().write();
        (self.was_blocked || !matches!(result, Ok(true))).then(|| (self.id, result.err()))
    }
}

/// The connections that one caller reads.
#[derive(Default)]
pub(crate) struct CallerSockets {
    pub sockets: Vec<(ConnectionId, Arc<TcpStream>)>,
    /// Goes up whenever they change.
    pub generation: u64,
}

pub(crate) struct Sockets {
    /// Unlike the standard one, this clock runs while the machine is suspended, as leases in Redis do.
    origin: boot_time::Instant,
    /// Read when the mutex is taken, and not again for each step under it.
    elapsed: Duration,
    /// How far a test has moved the clock ahead.
    pub skipped: Duration,
    is_memory: bool,
    pub to_memory: Vec<(ConnectionId, MemoryRequest)>,
    open: FxHashMap<ConnectionId, Connection>,
    /// Dropping one makes the watchdog stop dialling or reading that connection.
    watched: FxHashMap<ConnectionId, oneshot::Sender<()>>,
    pub callers: FxHashMap<CallerId, CallerSockets>,
    /// Connections with new output.
    unwritten: Vec<ConnectionId>,
    /// What the thread that has the mutex is to write next.
    pub writes: Writes,
    /// Connections whose socket was full.
    pub blocked: Vec<ConnectionId>,
    /// What the router has yet to be told.
    broken: Vec<(ConnectionId, Failure)>,
    command: redis::Cmd,
    pub orders: Vec<Order>,
    /// The watchdog is to be woken, once the mutex is free for it.
    pub needs_look: bool,
    pub messages: SmallVec<[(Mailbox, Message); 1]>,
    pub observer: Option<Mailbox>,
    pub alarm: Instant,
}

impl Sockets {
    pub fn new(is_memory: bool) -> Self {
        Self {
            origin: boot_time::Instant::now(),
            elapsed: Duration::ZERO,
            skipped: Duration::ZERO,
            is_memory,
            to_memory: Vec::new(),
            open: FxHashMap::default(),
            watched: FxHashMap::default(),
            callers: FxHashMap::default(),
            unwritten: Vec::new(),
            writes: Writes::new(),
            blocked: Vec::new(),
            broken: Vec::new(),
            command: redis::Cmd::new(),
            orders: Vec::new(),
            needs_look: false,
            messages: SmallVec::new(),
            observer: None,
            alarm: Instant::NEVER,
        }
    }

    pub fn read_clock(&mut self) {
        self.elapsed = self.origin.elapsed();
    }

    pub fn tell_observer(&mut self, message: Message) {
        if let Some(observer) = &self.observer {
            self.messages.push((observer.clone(), message));
        }
    }

    /// Whether the watchdog is still to dial or read a connection.
    pub fn is_watched(&self, id: ConnectionId) -> bool {
        self.watched.contains_key(&id)
    }

    /// Tries the full sockets again, with the next writes.
    pub fn unblock(&mut self) {
        self.unwritten.extend(&self.blocked);
    }

    pub fn until_alarm(&self) -> Duration {
        self.alarm - self.now()
    }

    fn ask_memory(&mut self, id: ConnectionId, request: MemoryRequest) {
        self.to_memory.push((id, request));
        self.orders.push(Order::Look);
    }

    fn push_command(&mut self, id: ConnectionId) {
        if let Some(connection) = self.open.get_mut(&id) {
            connection.push(&self.command);
            if !self.unwritten.contains(&id) {
                self.unwritten.push(id);
            }
        }
        self.command.clear();
    }

    fn encode(&mut self) {
        for id in self.unwritten.drain(..) {
            let Some(connection) = self.open.get_mut(&id) else { continue };
            match connection.encode() {
                Ok(()) => {
                    let (output, was_blocked) = (connection.output.clone(), self.blocked.contains(&id));
                    self.writes.push(Write { id, output, was_blocked });
                }
                Err(failure) => self.broken.push((id, failure)),
            }
        }
    }

    /// Follows a write that failed, or met a socket that is or was full. Another thread may have written since.
    pub fn note_write(&mut self, id: ConnectionId, error: Option<io::Error>) {
        let was_blocked = self.blocked.extract_if(.., |other| *other == id).count() > 0;
        let Some(connection) = self.open.get(&id) else { return };
        if let Some(error) = error {
            self.broken.push((id, connection.failure(&error)));
        } else if !connection.output.lock().bytes.is_empty() {
            self.blocked.push(id);
            self.needs_look |= !was_blocked;
        }
    }
}

impl Driver for Sockets {
    type Mailbox = Mailbox;

    const HAS_OWN_THREAD: bool = true;

    fn now(&self) -> Instant {
        Instant::default() + (self.elapsed + self.skipped)
    }

    fn system_time(&self) -> SystemTime {
        SystemTime::now() + self.skipped
    }

    fn caller_of(mailbox: &Mailbox) -> Option<CallerId> {
        mailbox.caller()
    }

    fn connect(&mut self, id: ConnectionId, address: &Address, _: Role) {
        if self.is_memory {
            self.ask_memory(id, MemoryRequest::Connect);
        }
        let (watched, unwatched) = oneshot::channel();
        self.watched.insert(id, watched);
        self.orders.push(Order::Connect(id, address.clone(), unwatched));
    }

    fn send(&mut self, id: ConnectionId, command: &[&str]) {
        if self.is_memory {
            return self
                .ask_memory(id, MemoryRequest::Command(command.iter().map(ToString::to_string).collect()));
        }
        self.command.arg(command);
        self.push_command(id);
    }

    fn send_script(&mut self, id: ConnectionId, request: &Request, with_source: bool) {
        if self.is_memory {
            return self.ask_memory(id, MemoryRequest::Script(Box::new(request.clone())));
        }
        self.command.arg(&request.script.command(with_source)).arg(request.key_count());
        for word in request.words() {
            self.command.arg(word);
        }
        self.push_command(id);
    }

    fn hand_over(&mut self, id: ConnectionId, caller: CallerId) {
        self.watched.remove(&id);
        match self.open.get_mut(&id).map(Connection::hand_over) {
            Some(Ok(stream)) => {
                let own = self.callers.entry(caller).or_default();
                own.sockets.push((id, stream));
                own.generation += 1;
            }
            Some(Err(failure)) => self.broken.push((id, failure)),
            None => {}
        }
    }

    fn close(&mut self, id: ConnectionId) {
        self.watched.remove(&id);
        self.blocked.retain(|other| *other != id);
        self.open.remove(&id).inspect(Connection::shut_down);
        for own in self.callers.values_mut() {
            own.generation += own.sockets.extract_if(.., |(other, _)| *other == id).count() as u64;
        }
    }

    fn wake_at(&mut self, at: Instant) {
        (self.alarm, self.needs_look) = (at, true);
    }

    fn refresh_login(&mut self) {
        self.orders.push(Order::RefreshLogin);
    }

    fn deliver(&mut self, mailbox: &Mailbox, notice: Notice) {
        self.messages.push((mailbox.clone(), Message::Notice(notice)));
    }

    fn report(&mut self, event: Event) {
        self.tell_observer(Message::Event(event));
    }
}

pub(crate) fn ring_if_due(engine: &mut Engine) {
    if engine.driver().until_alarm().is_zero() {
        engine.driver().alarm = Instant::NEVER;
        engine.on_alarm();
    }
}

/// Lets the engine and the router act on what they have been told, and encodes what they send.
pub(crate) fn settle(engine: &mut Engine, caller: Option<CallerId>) {
    engine.dispatch(caller);
    engine.driver().encode();
    while let Some((id, failure)) = engine.driver().broken.pop() {
        engine.transport().on_closed(id, failure);
        engine.dispatch(None);
        engine.driver().encode();
    }
}

/// Gives the router a connection that has been made, unless it is no longer wanted.
pub(crate) fn open(engine: &mut Engine, id: ConnectionId, connection: Connection) {
    if engine.driver().is_watched(id) {
        engine.driver().open.insert(id, connection);
        engine.transport().on_connected(id);
    }
}

/// Gives the router the result of a read. No bytes is the end of the stream.
pub(crate) fn feed(engine: &mut Engine, id: ConnectionId, input: io::Result<&[u8]>) {
    let Some(connection) = engine.driver().open.get_mut(&id) else { return };
    let mut values = Values::new();
    let result = connection.feed(input, &mut values);
    for value in values {
        engine.transport().on_value(id, value);
    }
    if let Err(failure) = result {
        engine.transport().on_closed(id, failure);
    }
}

/// Ends the connections of a caller that will read no more.
pub(crate) fn drop_caller(engine: &mut Engine, caller: CallerId) {
    engine.transport().drop_caller(caller);
    engine.driver().callers.remove(&caller);
}
