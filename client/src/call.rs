//! A call to the engine, as a future.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::Notify;
use watchlock_core::{Cause, Command, Error, Id, Notice, Outcome};

use watchlock_runtime::{ClientHandle, Mailbox, Message, Mutex, Recipient};

tokio::task_local! {
    static BLOCKING: ();
}

/// Runs calls to their end on this thread. A Tokio runtime that the thread belongs to may be held up by that, so
/// the watchdog carries their requests.
pub(crate) fn block_on<F: Future>(future: F) -> F::Output {
    pollster::block_on(BLOCKING.scope((), future))
}

/// The mailbox of one call and, if that yields a hold, of its loss.
#[derive(Default)]
pub(crate) struct Slot {
    notice: Mutex<Option<Notice>>,
    is_released: AtomicBool,
    posted: Notify,
}

impl Recipient for Slot {
    fn post(&self, message: Message) {
        if let Message::Notice(notice) = message {
            *self.notice.lock() = Some(notice);
            self.posted.notify_waiters();
        }
    }
}

impl Slot {
    async fn wait_for<T>(&self, mut read: impl FnMut(&mut Option<Notice>) -> Option<T>) -> T {
        loop {
            let posted = self.posted.notified();
            if let Some(value) = read(&mut self.notice.lock()) {
                return value;
            }
            posted.await;
        }
    }

    pub async fn loss(&self) -> Error {
        self.wait_for(|notice| match notice {
            Some(Notice::Lost(_, error)) => Some(error.clone()),
            _ => self.is_released.load(Ordering::Acquire).then(Error::released),
        })
        .await
    }

    pub fn note_release(&self) {
        self.is_released.store(true, Ordering::Release);
        self.posted.notify_waiters();
    }
}

/// Cancels the call if it is dropped before the end.
pub(crate) struct Call<'a> {
    handle: &'a ClientHandle,
    slot: Arc<Slot>,
    id: Option<Id>,
}

impl<'a> Call<'a> {
    /// `command` is given the call's own mailbox, to serve as a watcher.
    pub fn start(handle: &'a ClientHandle, command: impl FnOnce(Mailbox) -> Command<Mailbox>) -> Self {
        let slot = Arc::new(Slot::default());
        let start = if BLOCKING.try_with(|()| ()).is_ok() {
            ClientHandle::start
        } else {
            ClientHandle::start_from_task
        };
        let id = start(handle, command(slot.clone()), slot.clone());
        Self { handle, slot, id: Some(id) }
    }

    pub async fn finish(mut self) -> Result<(Outcome, Id, Arc<Slot>), Error> {
        loop {
            let notice = self.slot.wait_for(Option::take).await;
            if let Some(Notice::Finished(id, result)) = self.handle.accept(notice) {
                self.id = None;
                return result.map(|outcome| (outcome, id, self.slot.clone()));
            }
        }
    }

    pub async fn outcome(handle: &'a ClientHandle, command: Command<Mailbox>) -> Result<Outcome, Error> {
        Ok(Self::start(handle, |_| command).finish().await?.0)
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        if let Some(id) = self.id {
            self.handle.cancel(id);
        }
    }
}

/// The engine gives each command its own kind of outcome, so this is never seen.
pub(crate) fn unexpected(outcome: &Outcome) -> Error {
    Error::unavailable(Cause::Other, format!("unexpected outcome {outcome:?}"))
}
