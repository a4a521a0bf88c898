//! How the watchdog wakes Python without the GIL.

use std::collections::VecDeque;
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
use smallvec::SmallVec;
use watchlock_runtime::Mutex;
use watchlock_runtime::core::router::ConnectionId;

/// With one write for all, the threads and Redis would take turns instead of overlapping.
const MOST_PUT_OFF: usize = 24;

type Readable = SmallVec<[ConnectionId; 2]>;

/// A flag that any thread may raise and one waits for.
///
/// It gets a socket only when somebody polls it, so a thousand waiting threads need no descriptors.
#[pyclass(frozen, module = "watchlock._native")]
#[derive(Clone, Default)]
pub struct Waker(Arc<State>);

#[derive(Default)]
struct State {
    flags: Mutex<Flags>,
    woken: Condvar,
    /// The reading and the writing end. Exactly one byte is in it while the waker is woken.
    #[cfg(unix)]
    pair: OnceLock<(UnixStream, UnixStream)>,
}

#[derive(Default)]
struct Flags {
    is_woken: bool,
    /// Set while a thread sleeps that is to be woken through this queue.
    queue: Option<WakeQueue>,
}

/// Threads that have been woken, and have yet to run. Each lets the next go as it starts, before it has the GIL.
///
/// Replies come many at a time. If their threads all ran at once, all but one would go back to sleep for the GIL.
/// With 64 threads, that costs about 30% more CPU for each lock.
#[derive(Clone, Default)]
pub struct WakeQueue(Arc<Mutex<Woken>>);

#[derive(Default)]
struct Woken {
    wakers: VecDeque<Waker>,
    /// How many more may run before the work that was put off has to be done.
    put_off_for: Option<usize>,
}

impl WakeQueue {
    /// Leaves some work to the last of the threads that are about to run, unless there is none.
    pub fn put_off(&self) -> bool {
        let mut woken = self.0.lock();
        let count = woken.wakers.len().min(MOST_PUT_OFF);
        if count > 0 {
            woken.put_off_for.get_or_insert(count);
        }
        count > 0
    }

    fn push(&self, waker: &Waker) {
        let mut woken = self.0.lock();
        woken.wakers.push_back(waker.clone());
        let is_first = woken.wakers.len() == 1;
        drop(woken);
        if is_first {
            waker.let_go();
        }
    }

    fn pop(&self) -> bool {
        let mut woken = self.0.lock();
        woken.wakers.pop_front();
        let next = woken.wakers.front().cloned();
        woken.put_off_for = woken.put_off_for.map(|count| count - 1);
        let is_last = woken.put_off_for.take_if(|count| *count == 0).is_some();
        drop(woken);
        next.inspect(Waker::let_go);
        is_last
    }
}

impl Waker {
    pub fn wake(&self) {
        let mut flags = self.0.flags.lock();
        if !std::mem::replace(&mut flags.is_woken, true) {
            #[cfg(unix)]
            if let Some((_, writer)) = self.0.pair.get() {
                _ = (&*writer).write(&[0]);
            }
            // The thread may run at once, and would only go back to sleep on the mutex.
            let queue = flags.queue.clone();
            drop(flags);
            queue.map_or_else(|| self.0.woken.notify_one(), |queue| queue.push(self));
        }
    }

    fn let_go(&self) {
        self.0.flags.lock().queue = None;
        self.0.woken.notify_one();
    }

    /// Sleeps until it is woken, and those before it in `queue` have run. A signal does not end this.
    ///
    /// Says whether the work that was [put off](WakeQueue::put_off) falls to this thread.
    pub fn sleep_in(&self, queue: &WakeQueue) -> bool {
        let mut flags = self.0.flags.lock();
        if flags.is_woken {
            return false;
        }
        flags.queue = Some(queue.clone());
        drop(self.0.woken.wait_while(flags, |flags| flags.queue.is_some()));
        queue.pop()
    }

    /// Resets it, and says whether it was woken.
    pub fn reset(&self) -> bool {
        let is_woken = &mut self.0.flags.lock().is_woken;
        #[cfg(unix)]
        if let Some((reader, _)) = self.0.pair.get().filter(|_| *is_woken) {
            _ = (&*reader).read(&mut [0]);
        }
        std::mem::take(is_woken)
    }

    /// Sleeps until it is woken. A signal does not end this.
    pub fn sleep(&self, timeout: Duration) {
        let slept = self.0.woken.wait_timeout_while(self.0.flags.lock(), timeout, |flags| !flags.is_woken);
        drop(slept.unwrap_or_else(PoisonError::into_inner));
    }

    /// Sleeps until it is woken, a signal arrives or a socket is readable, and gives the sockets that may be.
    #[cfg(unix)]
    pub fn poll(&self, sockets: &[(ConnectionId, Arc<TcpStream>)], timeout: Duration) -> Readable {
        use rustix::event::{PollFd, PollFlags, poll};

        let ids = sockets.iter().map(|(id, _)| *id);
        let Ok(reader) = self.reader() else {
            // Running out of descriptors must not fail a release.
            self.sleep(Duration::from_millis(1));
            return ids.collect();
        };
        let streams = sockets.iter().map(|(_, stream)| PollFd::new(stream, PollFlags::IN));
        let mut all: SmallVec<[_; 4]> = streams.chain([PollFd::new(reader, PollFlags::IN)]).collect();
        _ = poll(&mut all, timeout.try_into().ok().as_ref());
        ids.zip(all).filter(|(_, polled)| !polled.revents().is_empty()).map(|(id, _)| id).collect()
    }

    /// Callers read no sockets here.
    #[cfg(not(unix))]
    pub fn poll(&self, _: &[(ConnectionId, Arc<TcpStream>)], timeout: Duration) -> Readable {
        self.sleep(timeout);
        Readable::new()
    }

    #[cfg(unix)]
    fn reader(&self) -> io::Result<&UnixStream> {
        if let Some((reader, _)) = self.0.pair.get() {
            return Ok(reader);
        }
        let (reader, mut writer) = UnixStream::pair()?;
        reader.set_nonblocking(true)?;
        let flags = self.0.flags.lock();
        if flags.is_woken {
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
