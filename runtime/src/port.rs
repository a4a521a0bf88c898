//! Where one event loop, or one blocked thread, makes its calls and collects their results.

use std::io::{self, Read};
use std::net::TcpStream;
use std::sync::Arc;

use watchlock_core::router::ConnectionId;
use watchlock_core::{CallerId, Command, Id, Notice, Outcome};

use crate::driver::{self, Engine};
use crate::handle::ClientHandle;
use crate::mailbox::{MAX_QUEUED_EVENTS, Mailbox, Message, Recipient};
use crate::mutex::Mutex;
use crate::output::is_passing;
use crate::shared::Unsent;

/// A mailbox and, for a busy caller, connections that it reads itself, so that a call wakes no other thread.
///
/// The host calls [`collect`](Self::collect) whenever `wake` has been called. One that can watch sockets also:
/// - looks at [`generation`](Self::generation) after every call here, and watches the [`sockets`](Self::sockets);
/// - calls [`read`](Self::read) or [`feed`](Self::feed), and then `collect`, when one is readable;
/// - calls [`flush`](Self::flush) before it next sleeps.
///
/// A host that is late with any of this only delays its own calls: the watchdog takes over their requests.
pub struct Port {
    handle: ClientHandle,
    inbox: Arc<Inbox>,
    caller: Option<CallerId>,
    sockets: Vec<(ConnectionId, Arc<TcpStream>)>,
    generation: u64,
    has_unsent: bool,
    awaits_replies: bool,
    buffer: Vec<u8>,
}

struct Inbox {
    caller: Option<CallerId>,
    queue: Mutex<Queue>,
    wake: Box<dyn Fn() + Send + Sync>,
}

#[derive(Default)]
struct Queue {
    messages: Vec<Message>,
    /// The host is collecting, or has been woken to.
    is_attended: bool,
}

impl Recipient for Inbox {
    fn post(&self, message: Message) {
        let mut queue = self.queue.lock();
        if queue.messages.len() >= MAX_QUEUED_EVENTS && matches!(message, Message::Event(_)) {
            return;
        }
        queue.messages.push(message);
        let needs_waking = !std::mem::replace(&mut queue.is_attended, true);
        drop(queue);
        if needs_waking {
            (self.wake)();
        }
    }

    fn caller(&self) -> Option<CallerId> {
        self.caller
    }
}

impl Port {
    /// `wake` is called, on any thread, when there is something to collect. It must not block.
    pub fn new(handle: ClientHandle, watches_sockets: bool, wake: impl Fn() + Send + Sync + 'static) -> Self {
        let caller = handle.shared().new_caller().filter(|_| watches_sockets);
        let inbox = Arc::new(Inbox { caller, queue: Mutex::default(), wake: Box::new(wake) });
        Self {
            handle,
            inbox,
            caller,
            sockets: Vec::new(),
            generation: 0,
            has_unsent: false,
            awaits_replies: false,
            buffer: Vec::new(),
        }
    }

    /// The client.
    pub fn handle(&self) -> &ClientHandle {
        &self.handle
    }

    /// This port as a hold's watcher or the client's observer.
    pub fn mailbox(&self) -> Mailbox {
        self.inbox.clone()
    }

    /// Begins a call, whose end comes from [`collect`](Self::collect).
    ///
    /// On an idle connection the request is written at once; otherwise it may wait for `flush`, to share a write.
    pub fn start(&mut self, command: Command<Mailbox>) -> Id {
        self.start_or_put_off(command, || false)
    }

    /// Like [`start`](Self::start), but asks `put_off` before it wakes the watchdog, as it must if that is to write the
    /// request. By true the host promises to call [`ClientHandle::wake_watchdog`] soon, perhaps once for several calls.
    pub fn start_or_put_off(&mut self, command: Command<Mailbox>, put_off: impl FnOnce() -> bool) -> Id {
        let mailbox = self.mailbox();
        let (id, mut unsent) = self.act_unsent(|engine| engine.start(command, mailbox));
        unsent.needs_look = unsent.needs_look && !put_off();
        self.handle.shared().send(unsent);
        id
    }

    /// The non-blocking sockets to watch for reading.
    pub fn sockets(&self) -> &[(ConnectionId, Arc<TcpStream>)] {
        &self.sockets
    }

    /// A number that changes whenever the sockets do.
    pub fn generation(&self) -> u64 {
        self.generation
    }

    /// Whether requests are waiting for [`flush`](Self::flush).
    pub fn has_unsent(&self) -> bool {
        self.has_unsent
    }

    /// Whether a reply will come on one of its sockets. If not, only `wake` has to be waited for.
    pub fn awaits_replies(&self) -> bool {
        self.awaits_replies
    }

    /// Sends the waiting requests.
    pub fn flush(&mut self) {
        if let Some(caller) = self.caller.filter(|_| self.has_unsent) {
            self.act(|engine| engine.transport().flush_caller(caller));
        }
    }

    /// Reads what a socket has.
    pub fn read(&mut self, id: ConnectionId) {
        let mut buffer = std::mem::take(&mut self.buffer);
        buffer.resize(4096, 0);
        while let Some((_, stream)) = self.sockets.iter().find(|(other, _)| *other == id) {
            let read = (&**stream).read(&mut buffer);
            let is_all = !matches!(read, Ok(length) if length == buffer.len());
            if !read.as_ref().is_err_and(is_passing) {
                self.feed(id, read.map(|length| &buffer[..length]));
            }
            if is_all {
                break;
            }
        }
        self.buffer = buffer;
    }

    /// Takes the result of the host's own read of a socket. No bytes means that it has ended.
    pub fn feed(&mut self, id: ConnectionId, input: io::Result<&[u8]>) {
        // The host collects next, so it needs no waking.
        self.inbox.queue.lock().is_attended = true;
        self.act(|engine| driver::feed(engine, id, input));
    }

    /// Takes all that has come, for a host that passes each notice through [`ClientHandle::accept`] later.
    pub fn take(&mut self) -> Vec<Message> {
        std::mem::take(&mut *self.inbox.queue.lock()).messages
    }

    /// Takes all that has come. A hold begins here, so act on each notice at once, or cancel its call.
    pub fn collect(&mut self) -> Vec<Message> {
        let messages = self.take();
        // The end of a release needs nothing of the engine, which another thread may have.
        if let [Message::Notice(Notice::Finished(_, Ok(Outcome::Done)))] = messages[..] {
            return messages;
        }
        self.handle.shared().with_engine(|engine| {
            let accepted = messages.into_iter().filter_map(|message| match message {
                Message::Notice(notice) => engine.accept(notice).map(Message::Notice),
                other => Some(other),
            });
            accepted.collect()
        })
    }

    /// Runs `action` as this port's caller, whose requests may then take its connections.
    fn act<R>(&mut self, action: impl FnOnce(&mut Engine) -> R) -> R {
        let (result, unsent) = self.act_unsent(action);
        self.handle.shared().send(unsent);
        result
    }

    fn act_unsent<R>(&mut self, action: impl FnOnce(&mut Engine) -> R) -> (R, Unsent) {
        let Self { handle, caller, sockets, generation, has_unsent, awaits_replies, .. } = self;
        handle.shared().with_engine_unsent(*caller, action, |engine, result| {
            let router = engine.transport();
            if let Some(own) = caller.and_then(|caller| router.driver.callers.get(&caller)) {
                if std::mem::replace(generation, own.generation) != own.generation {
                    sockets.clone_from(&own.sockets);
                }
                *has_unsent = sockets.iter().any(|(id, _)| router.has_unsent(*id));
                *awaits_replies = sockets.iter().any(|(id, _)| router.is_in_use(*id));
            }
            result
        })
    }
}

impl Drop for Port {
    fn drop(&mut self) {
        // In a forked child the sockets are the parent's too, and must not be shut down.
        if self.handle.is_inherited() {
            return;
        }
        if let Some(caller) = self.caller {
            self.handle.shared().with_engine(|engine| driver::drop_caller(engine, caller));
        }
    }
}
