//! Calls from an event loop, which does the waiting itself.

use std::net::TcpStream;
use std::sync::Arc;

use pyo3::prelude::*;
use watchlock_runtime::Message;
use watchlock_runtime::core::router::ConnectionId;
use watchlock_runtime::core::{self, Id};

use crate::client::{NativeClient, WakingPort};
use crate::command::PyCommand;
use crate::values;
use crate::waker::Waker;

#[pyclass(module = "watchlock._native")]
pub struct LoopPort {
    client: Py<NativeClient>,
    waking: WakingPort,
    /// These stay open until the loop has stopped watching them.
    watched: Vec<(ConnectionId, Arc<TcpStream>)>,
    watched_generation: u64,
}

#[pymethods]
impl LoopPort {
    #[new]
    fn new(client: Py<NativeClient>, watches_sockets: bool) -> Self {
        let waking = WakingPort::new(client.get(), watches_sockets);
        Self { client, waking, watched: Vec::new(), watched_generation: 0 }
    }

    #[getter]
    fn waker(&self) -> Waker {
        self.waking.waker.clone()
    }

    /// Whether `flush` or `rewatch` has work to do.
    #[getter]
    fn needs_flush(&self) -> bool {
        self.waking.port.has_unsent() || self.has_new_sockets()
    }

    #[getter]
    fn has_new_sockets(&self) -> bool {
        self.waking.port.generation() != self.watched_generation
    }

    /// Gives the call's id, or `None` if there is nothing to wait for.
    fn start(&mut self, command: &PyCommand) -> PyResult<Option<u64>> {
        let call = command
            .begin(&mut self.waking.port, &self.client.get().inbox, |port, command| port.start(command))?;
        Ok(call.map(|call| call.0))
    }

    /// Sends what is waiting.
    fn flush(&mut self) -> PyResult<()> {
        self.refuse_if_inherited()?;
        self.waking.port.flush();
        Ok(())
    }

    /// Lets go of the descriptors that it gave last time, and gives those to watch now, each with its connection.
    fn rewatch(&mut self) -> Vec<(i32, u64)> {
        self.watched_generation = self.waking.port.generation();
        self.watched = self.waking.port.sockets().to_vec();
        #[cfg(unix)]
        return self
            .watched
            .iter()
            .map(|(id, stream)| (std::os::fd::AsRawFd::as_raw_fd(stream), id.0))
            .collect();
        #[cfg(not(unix))]
        Vec::new()
    }

    /// The calls that have ended, once the connection that is `readable` has been read.
    fn take(&mut self, py: Python<'_>, readable: Option<u64>) -> PyResult<Vec<(u64, Notice)>> {
        self.refuse_if_inherited()?;
        if let Some(id) = readable {
            self.waking.port.read(ConnectionId(id));
        }
        self.waking.waker.reset();
        let ended = self.waking.port.take().into_iter().filter_map(|message| match message {
            Message::Notice(notice @ core::Notice::Finished(Id(id), _)) => {
                Some((id, Notice { client: self.client.clone_ref(py), notice: Some(notice) }))
            }
            _ => None,
        });
        Ok(ended.collect())
    }
}

impl LoopPort {
    /// A gevent hub lives on in a forked child, where it must not take the parent's bytes.
    fn refuse_if_inherited(&self) -> PyResult<()> {
        if self.client.get().handle.is_inherited() { Err(values::forked()) } else { Ok(()) }
    }
}

/// The end of a call, on its way to the task that made it.
#[pyclass(module = "watchlock._native")]
pub struct Notice {
    client: Py<NativeClient>,
    notice: Option<core::Notice>,
}

#[pymethods]
impl Notice {
    /// Begins the hold, if this is one. False means that it ran out on the way, and the call goes on.
    fn accept(&mut self) -> PyResult<bool> {
        let handle = &self.client.get().handle;
        if handle.is_inherited() {
            return Err(values::forked());
        }
        self.notice = self.notice.take().and_then(|notice| handle.accept(notice));
        Ok(self.notice.is_some())
    }

    fn result<'py>(&mut self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        match self.notice.take() {
            Some(core::Notice::Finished(_, result)) => values::outcome(py, result).map(Some),
            _ => Ok(None),
        }
    }
}
