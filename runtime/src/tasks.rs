//! Lets a Rust application's own runtime read its connections, as a [`Port`](crate::Port) lets other hosts.

use std::io;
use std::sync::Arc;

use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio::runtime::{self, Handle};
use tokio::sync::Notify;
use watchlock_core::router::ConnectionId;
use watchlock_core::{CallerId, Command, Failure, Id};

use crate::driver::{self, Engine};
use crate::mailbox::{Mailbox, Message, Recipient};
use crate::mutex::Mutex;
use crate::shared::Shared;

/// Past this many runtimes, one without a connection is forgotten.
const MAX_RUNTIMES: usize = 16;

/// The runtimes that have made calls. One may be idle while another is at work, so each is a caller of its own.
#[derive(Default)]
pub(crate) struct Runtimes(Mutex<Vec<(runtime::Id, Arc<TokioCaller>)>>);

/// One runtime, as a caller.
struct TokioCaller {
    id: CallerId,
    /// Taken only under the engine's mutex, or alone.
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Each connection that has a task, with the means to make that flush.
    tasks: Vec<(ConnectionId, Arc<Notify>)>,
    /// The runtime cannot watch a socket.
    is_off: bool,
}

/// The mailbox of a task, with the runtime that it runs on.
struct TaskMailbox(CallerId, Mailbox);

impl Recipient for TaskMailbox {
    fn post(&self, message: Message) {
        self.1.post(message);
    }

    fn caller(&self) -> Option<CallerId> {
        Some(self.0)
    }
}

impl Runtimes {
    /// Begins a call, over the current runtime's own connections if it has any.
    pub fn start(&self, shared: &Arc<Shared>, command: Command<Mailbox>, mailbox: Mailbox) -> Id {
        let Some(caller) = self.current(shared) else {
            return shared.with_engine(|engine| engine.start(command, mailbox));
        };
        let start = |engine: &mut Engine| engine.start(command, Arc::new(TaskMailbox(caller.id, mailbox)));
        let (id, new) = shared.with_engine_as(Some(caller.id), start, |engine, id| (id, caller.tend(engine)));
        spawn_readers(shared, &caller, new);
        id
    }

    fn current(&self, shared: &Arc<Shared>) -> Option<Arc<TokioCaller>> {
        let runtime = Handle::try_current().ok()?.id();
        let mut known = self.0.lock();
        if let Some((_, caller)) = known.iter().find(|(other, _)| *other == runtime) {
            return (!caller.state.lock().is_off).then(|| caller.clone());
        }
        if known.len() == MAX_RUNTIMES {
            let unused = known.iter().position(|(_, caller)| Arc::strong_count(caller) == 1)?;
            let (_, forgotten) = known.remove(unused);
            shared.with_engine(|engine| driver::drop_caller(engine, forgotten.id));
        }
        let caller = Arc::new(TokioCaller { id: shared.new_caller()?, state: Mutex::default() });
        known.push((runtime, caller.clone()));
        Some(caller)
    }
}

/// A connection that has no task yet.
type Unread = (ConnectionId, Arc<std::net::TcpStream>, Arc<Notify>);

impl TokioCaller {
    /// Has the gathered requests flushed, and gives the connections that are new.
    fn tend(&self, engine: &mut Engine) -> Vec<Unread> {
        let (router, mut new) = (&*engine.transport(), Vec::new());
        let Some(own) = router.driver.callers.get(&self.id) else { return new };
        let tasks = &mut self.state.lock().tasks;
        for (id, stream) in &own.sockets {
            let index = tasks.iter().position(|(other, _)| other == id).unwrap_or_else(|| {
                let has_unsent = Arc::new(Notify::new());
                new.push((*id, stream.clone(), has_unsent.clone()));
                tasks.push((*id, has_unsent));
                tasks.len() - 1
            });
            if router.has_unsent(*id) {
                tasks[index].1.notify_one();
            }
        }
        new
    }
}

fn spawn_readers(shared: &Arc<Shared>, caller: &Arc<TokioCaller>, new: Vec<Unread>) {
    for (id, stream, has_unsent) in new {
        let reader = Reader { shared: shared.clone(), caller: caller.clone(), id, is_watching: false };
        tokio::spawn(reader.run(stream, has_unsent));
    }
}

/// The task of one connection. However that ends, even with its runtime, the router hears of it.
struct Reader {
    shared: Arc<Shared>,
    caller: Arc<TokioCaller>,
    id: ConnectionId,
    is_watching: bool,
}

impl Reader {
    async fn run(mut self, stream: Arc<std::net::TcpStream>, has_unsent: Arc<Notify>) -> io::Result<()> {
        let mut stream = TcpStream::from_std(stream.try_clone()?)?;
        self.is_watching = true;
        let mut buffer = vec![0; 16 * 1024];
        loop {
            tokio::select! {
                // This task runs behind those that are ready, so their requests share a write.
                () = has_unsent.notified() => self.act(|engine| engine.transport().flush_caller(self.caller.id)),
                read = stream.read(&mut buffer) => {
                    let has_ended = !matches!(read, Ok(1..));
                    self.act(|engine| driver::feed(engine, self.id, read.map(|length| &buffer[..length])));
                    if has_ended {
                        return Ok(());
                    }
                }
            }
        }
    }

    fn act(&self, action: impl FnOnce(&mut Engine)) {
        let new =
            self.shared.with_engine_as(Some(self.caller.id), action, |engine, ()| self.caller.tend(engine));
        spawn_readers(&self.shared, &self.caller, new);
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.shared.with_engine(|engine| {
            engine.transport().on_closed(self.id, Failure::unanswered("the connection was closed"));
            let mut state = self.caller.state.lock();
            state.tasks.retain(|(id, _)| *id != self.id);
            state.is_off |= !self.is_watching;
        });
    }
}
