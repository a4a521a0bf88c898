//! What nobody is waiting for: losses, events and requests for credentials.

use std::sync::Arc;

use pyo3::prelude::*;
use watchlock_runtime::core::{Error, Event};
use watchlock_runtime::{MAX_QUEUED_EVENTS, Message, Mutex, Recipient};

use crate::waker::Waker;
use crate::{records, values};

/// One for each process, emptied by a Python thread.
#[pyclass(frozen, module = "watchlock._native")]
#[derive(Clone, Default)]
pub struct Inbox {
    #[pyo3(get)]
    waker: Waker,
    mail: Arc<Mutex<Mail>>,
}

/// Clients are known by the keys that they were given.
#[derive(Default)]
struct Mail {
    losses: Vec<(Py<PyAny>, Error)>,
    events: Vec<(u64, Event)>,
    credential_requests: Vec<u64>,
}

type Taken<'py> = (Vec<(Py<PyAny>, PyErr)>, Vec<(u64, Bound<'py, PyAny>)>, Vec<u64>);

impl Inbox {
    pub fn post_loss(&self, listeners: impl IntoIterator<Item = Py<PyAny>>, error: &Error) {
        self.mail.lock().losses.extend(listeners.into_iter().map(|listener| (listener, error.clone())));
        self.waker.wake();
    }
}

#[pymethods]
impl Inbox {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    /// Gives the losses with their listeners, the events with their clients, and the clients that want credentials.
    fn take<'py>(&self, py: Python<'py>) -> PyResult<Taken<'py>> {
        self.waker.reset();
        let Mail { losses, events, credential_requests } = std::mem::take(&mut *self.mail.lock());
        let losses = losses.into_iter().map(|(listener, error)| (listener, values::exception(error)));
        let events = events.into_iter().map(|(client, event)| Ok((client, records::event(py, event)?)));
        Ok((losses.collect(), events.collect::<PyResult<_>>()?, credential_requests))
    }
}

/// Passes one client's messages on to the inbox.
pub struct Observer {
    pub inbox: Inbox,
    pub client: u64,
}

impl Recipient for Observer {
    fn post(&self, message: Message) {
        let mut mail = self.inbox.mail.lock();
        match message {
            Message::Event(event) if mail.events.len() < MAX_QUEUED_EVENTS => {
                mail.events.push((self.client, event));
            }
            Message::CredentialsWanted if !mail.credential_requests.contains(&self.client) => {
                mail.credential_requests.push(self.client);
            }
            _ => return,
        }
        drop(mail);
        self.inbox.waker.wake();
    }
}
