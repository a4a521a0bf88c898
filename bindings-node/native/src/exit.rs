//! Closing the clients of a JavaScript thread that ends: by exiting, or as a worker that is terminated.

use std::cell::{Cell, RefCell};
use std::io::Write;
use std::rc::{Rc, Weak};
use std::sync::Arc;

use napi::{Env, Result};
use watchlock_runtime::core::Event;
use watchlock_runtime::{Closer, Message, Port, Recipient};

thread_local! {
    static CLIENTS: RefCell<Vec<(Closer, Weak<RefCell<Port>>)>> = RefCell::default();
    static IS_HOOKED: Cell<bool> = Cell::default();
}

pub(crate) fn register(env: &Env, port: &Rc<RefCell<Port>>) -> Result<()> {
    if !IS_HOOKED.replace(true) {
        env.add_env_cleanup_hook((), |()| {
            IS_HOOKED.set(false);
            _ = std::panic::catch_unwind(close_all);
        })?;
    }
    CLIENTS.with_borrow_mut(|clients| {
        // Only when full, so that making many clients stays linear.
        if clients.len() == clients.capacity() {
            clients.retain(|(closer, _)| !closer.is_spent());
            clients.reserve(clients.len());
        }
        clients.push((port.borrow().handle().closer(), Rc::downgrade(port)));
    });
    Ok(())
}

pub(crate) fn close_all() {
    let clients = CLIENTS.take();
    // Nobody will read the event loop's connections again, so their requests go to the watchdog now.
    for port in clients.iter().filter_map(|(_, port)| port.upgrade()) {
        port.borrow().handle().observe(Arc::new(Stderr), false);
        port.replace_with(|port| Port::new(port.handle().clone(), false, || {}));
    }
    // Side by side, so that an unreachable Redis delays the exit only once.
    std::thread::scope(|threads| {
        for closer in clients.iter().map(|(closer, _)| closer).filter(|closer| !closer.is_spent()) {
            if std::thread::Builder::new().spawn_scoped(threads, || closer.close_now()).is_err() {
                closer.close_now();
            }
        }
    });
}

/// The event loop will not run again, so a lost result cannot be reported through it.
struct Stderr;

impl Recipient for Stderr {
    fn post(&self, message: Message) {
        if let Message::Event(Event::Unstored { name, cause, .. }) = message {
            let warning = format!("WatchlockWarning: the result of key {name:?} was not stored: {cause}");
            _ = writeln!(std::io::stderr(), "{warning}");
        }
    }
}
