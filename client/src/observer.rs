//! Logging, and running the application's callbacks away from the watchdog.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::sync::{Arc, OnceLock};

use watchlock_core::Event;

use watchlock_runtime::{Closer, Credentials, MAX_QUEUED_EVENTS, Message, Recipient};

pub(crate) type Hook = Arc<dyn Fn(&Event) + Send + Sync>;
pub(crate) type CredentialsSource = Arc<dyn Fn() -> Result<Credentials, String> + Send + Sync>;

/// Each of its threads starts when first needed, and ends with the client.
pub(crate) struct Observer {
    pub client: Closer,
    pub hook: Option<Hook>,
    pub credentials: Option<CredentialsSource>,
    pub events: OnceLock<SyncSender<Event>>,
    pub credential_requests: OnceLock<SyncSender<()>>,
}

impl Recipient for Observer {
    fn post(&self, message: Message) {
        match (message, &self.credentials) {
            (Message::Event(event), _) => {
                if let Event::Unstored { name, cause, .. } = &event {
                    // Logged at once, since this comes last at `close`, and the process may not wait for a thread.
                    _ = catch_unwind(|| tracing::error!(key = ?name, %cause, "result of once not stored"));
                }
                let start = || {
                    let hook = self.hook.clone();
                    worker("watchlock-events", MAX_QUEUED_EVENTS, move |event| {
                        log(&event);
                        hook.as_ref().inspect(|hook| hook(&event));
                    })
                };
                _ = self.events.get_or_init(start).try_send(event);
            }
            (Message::CredentialsWanted, Some(source)) => {
                let start = || {
                    let (source, client) = (source.clone(), self.client.clone());
                    worker("watchlock-credentials", 1, move |()| {
                        let credentials = catch_unwind(AssertUnwindSafe(&*source));
                        let credentials = credentials.unwrap_or_else(|_| Err("it panicked".into()));
                        client.provide_credentials(credentials);
                    })
                };
                _ = self.credential_requests.get_or_init(start).try_send(());
            }
            _ => {}
        }
    }
}

fn worker<T: Send + 'static>(
    name: &str,
    capacity: usize,
    work: impl Fn(T) + Send + 'static,
) -> SyncSender<T> {
    let (sender, items) = sync_channel(capacity);
    let thread = std::thread::Builder::new().name(name.into()).spawn(move || {
        for item in items {
            _ = catch_unwind(AssertUnwindSafe(|| work(item)));
        }
    });
    if let Err(error) = thread {
        tracing::error!(%error, "cannot start the thread {name}");
    }
    sender
}

fn log(event: &Event) {
    match event {
        Event::Lost { name, reason, .. } => {
            tracing::warn!(lock = ?name, reason = reason.as_str(), "lock lost")
        }
        Event::RenewalFailed { name, cause, .. } => {
            tracing::warn!(lock = ?name, %cause, "renewal failed, retrying")
        }
        Event::Restored { counts, .. } => {
            tracing::warn!(counts.holds, counts.results, counts.releases, "restored what Redis had forgotten")
        }
        Event::Reconnected { .. } => tracing::info!("reconnected to Redis"),
        Event::Warning(warning) => tracing::warn!("{warning}"),
        _ => {}
    }
}
