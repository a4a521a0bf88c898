//! How a host is told things.

use std::sync::Arc;

use watchlock_core::{CallerId, Event, Notice};

/// A mailbox drops events beyond this many, so that a stuck hook cannot use up memory.
pub const MAX_QUEUED_EVENTS: usize = 10_000;

/// What a host is told.
#[derive(Debug)]
pub enum Message {
    /// The end of a call, or the loss of a hold.
    Notice(Notice),
    /// For the logs and the event hook. Goes to the observer.
    Event(Event),
    /// Asks for the credentials callback to be run, and [`ClientHandle::provide_credentials`](crate::ClientHandle::provide_credentials)
    /// called. Goes to the observer.
    CredentialsWanted,
}

/// Takes messages, on any thread, without blocking.
pub trait Recipient: Send + Sync {
    /// Takes one message.
    fn post(&self, message: Message);

    /// The thread or event loop that waits here, if it can read connections itself.
    fn caller(&self) -> Option<CallerId> {
        None
    }
}

/// Where messages go.
pub type Mailbox = Arc<dyn Recipient>;

/// A mailbox for calls that nobody waits for.
pub struct Nobody;

impl Recipient for Nobody {
    fn post(&self, _: Message) {}
}
