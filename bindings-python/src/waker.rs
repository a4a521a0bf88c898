//! How the watchdog wakes Python without the GIL.

#[cfg(unix)]
use std::io::{self, Read, Write};
use std::net::TcpStream;
#[cfg(unix)]
use std::os::{fd::AsRawFd, unix::net::UnixStream};
#[cfg(unix)]
use std::sync::OnceLock;
use std::sync::{Arc, Condvar, PoisonError};
use std::time::Duration;

use pyo3::prelude::*;
use watchlock_runtime::Mutex;
use watchlock_runtime::core::router::ConnectionId;

/// A flag that any thread may raise and one waits for.
///
/// It gets a socket only when somebody polls it, so a thousand waiting threads need no descriptors.
#[pyclass(frozen, module = "watchlock._native")]
#[derive(Clone, Default)]
pub struct Waker(Arc<State>);

#[derive(Default)]
struct State {
    is_woken: Mutex<bool>,
    woken: Condvar,
    /// The reading and the writing end. Exactly one byte is in it while the waker is woken.
    #[cfg(unix)]
    pair: OnceLock<(UnixStream, UnixStream)>,
}

impl Waker {
    pub fn wake(&self) {
        let mut is_woken = self.0.is_woken.lock();
        if !std::mem::replace(&mut *is_woken, true) {
            #[cfg(unix)]
            if let Some((_, writer)) = self.0.pair.get() {
                _ = (&*writer).write(&[0]);
            }
            // The thread may run at once, and would only go back to sleep on the mutex.
            drop(is_woken);
            self.0.woken.notify_one();
        }
    }

    /// Resets it, and says whether it was woken.
    pub fn reset(&self) -> bool {
        let mut is_woken = self.0.is_woken.lock();
        #[cfg(unix)]
        if let Some((reader, _)) = self.0.pair.get().filter(|_| *is_woken) {
            _ = (&*reader).read(&mut [0]);
        }
        std::mem::take(&mut *is_woken)
    }

    /// Sleeps until it is woken. A signal does not end this.
    pub fn sleep(&self, timeout: Duration) {
        let slept = self.0.woken.wait_timeout_while(self.0.is_woken.lock(), timeout, |is_woken| !*is_woken);
        drop(slept.unwrap_or_else(PoisonError::into_inner));
    }

    /// Sleeps until it is woken, a signal arrives or a socket is readable, and gives the sockets that may be.
    #[cfg(unix)]
    pub fn poll(&self, sockets: &[(ConnectionId, Arc<TcpStream>)], timeout: Duration) -> Vec<ConnectionId> {
        use rustix::event::{PollFd, PollFlags, poll};

        let ids = sockets.iter().map(|(id, _)| *id);
        let Ok(reader) = self.reader() else {
            // Running out of descriptors must not fail a release.
            self.sleep(Duration::from_millis(1));
            return ids.collect();
        };
        let streams = sockets.iter().map(|(_, stream)| PollFd::new(stream, PollFlags::IN));
        let mut all: Vec<_> = streams.chain([PollFd::new(reader, PollFlags::IN)]).collect();
        _ = poll(&mut all, timeout.try_into().ok().as_ref());
        ids.zip(all).filter(|(_, polled)| !polled.revents().is_empty()).map(|(id, _)| id).collect()
    }

    /// Callers read no sockets here.
    #[cfg(not(unix))]
    pub fn poll(&self, _: &[(ConnectionId, Arc<TcpStream>)], timeout: Duration) -> Vec<ConnectionId> {
        self.sleep(timeout);
        Vec::new()
    }

    #[cfg(unix)]
    fn reader(&self) -> io::Result<&UnixStream> {
        if let Some((reader, _)) = self.0.pair.get() {
            return Ok(reader);
        }
        let (reader, mut writer) = UnixStream::pair()?;
        reader.set_nonblocking(true)?;
        let is_woken = self.0.is_woken.lock();
        if *is_woken {
            writer.write_all(&[0])?;
        }
        Ok(&self.0.pair.get_or_init(|| (reader, writer)).0)
    }
}

#[pymethods]
impl Waker {
    /// A descriptor that is readable while the waker is woken.
    fn fileno(&self) -> PyResult<i32> {
        #[cfg(unix)]
        return Ok(self.reader()?.as_raw_fd());
        #[cfg(not(unix))]
        Err(pyo3::exceptions::PyNotImplementedError::new_err("a waker has no descriptor on this platform"))
    }

    /// Waits without the GIL, resets the waker, and says whether it was woken.
    fn wait(&self, py: Python<'_>, seconds: u64) -> bool {
        py.detach(|| self.sleep(Duration::from_secs(seconds)));
        self.reset()
    }
}
