//! One client in one process, and calls that block their thread.

use std::sync::Arc;
use std::time::Duration;

use pyo3::prelude::*;
use watchlock_runtime::core::{Error, Notice, Outcome};
use watchlock_runtime::{ClientHandle, Credentials, Message, Mutex, Port, Testing};

use crate::command::PyCommand;
use crate::inbox::{Inbox, Observer};
use crate::records::Value;
use crate::settings::Settings;
use crate::waker::{WakeQueue, Waker};
use crate::{options, records, values};

const MAX_IDLE_PORTS: usize = 64;
/// A signal that another thread took, or that came just before the wait, wakes nobody.
const SIGNAL_CHECK: Duration = Duration::from_millis(50);

#[pyclass(frozen, module = "watchlock._native")]
pub struct NativeClient {
    pub handle: ClientHandle,
    pub inbox: Inbox,
    idle: Mutex<Pool>,
    queue: WakeQueue,
}

/// The last one in is used first, so that few ports are busy enough to get connections.
#[derive(Default)]
struct Pool {
    /// Always kept, and the client limits their number.
    with_sockets: Vec<WakingPort>,
    without: Vec<WakingPort>,
}

impl Pool {
    fn take(&mut self) -> Option<WakingPort> {
        self.with_sockets.pop().or_else(|| self.without.pop())
    }

    fn put(&mut self, waking: WakingPort) {
        if !waking.port.sockets().is_empty() {
            self.with_sockets.push(waking);
        } else if self.without.len() < MAX_IDLE_PORTS {
            self.without.push(waking);
        }
    }
}

/// A port, and the waker that it wakes.
pub struct WakingPort {
    pub port: Port,
    pub waker: Waker,
}

impl WakingPort {
    pub fn new(client: &NativeClient, watches_sockets: bool) -> Self {
        let waker = Waker::default();
        let own_waker = waker.clone();
        let watches_sockets = watches_sockets && cfg!(unix);
        Self { port: Port::new(client.handle.clone(), watches_sockets, move || own_waker.wake()), waker }
    }

    /// Makes a call and waits for it. The outer error is a signal handler's.
    fn run(
        &mut self,
        py: Python<'_>,
        client: &NativeClient,
        command: &PyCommand,
        is_main_thread: bool,
    ) -> PyResult<Result<Outcome, Error>> {
        let sleep = |port: &mut Port| {
            port.flush();
            if is_main_thread || port.awaits_replies() {
                let timeout = if is_main_thread { SIGNAL_CHECK } else { Duration::MAX };
                self.waker.poll(port.sockets(), timeout).into_iter().for_each(|id| port.read(id));
            } else if self.waker.sleep_in(&client.queue) {
                client.handle.wake_watchdog();
            }
        };
        // A thread that waited for the engine with the GIL would hold up all the others.
        let start = |port: &mut Port, command| {
            py.detach(|| {
                // The threads that are about to run may have requests too, which can then share a write.
                let call = port.start_or_put_off(command, || client.queue.put_off());
                sleep(port);
                call
            })
        };
        let Some(call) = command.begin(&mut self.port, &client.inbox, start)? else {
            return Ok(Ok(Outcome::Done));
        };
        loop {
            self.waker.reset();
            // Before a result is taken, so that an interrupted call can still be undone.
            py.check_signals()?;
            if self.port.handle().is_inherited() {
                return Err(values::forked());
            }
            // The hold begins only now that the GIL is back, which may have taken longer than a lease.
            for message in self.port.collect() {
                if let Message::Notice(Notice::Finished(id, result)) = message
                    && id == call
                {
                    self.port.flush();
                    return Ok(result);
                }
            }
            py.detach(|| sleep(&mut self.port));
        }
    }
}

impl NativeClient {
    fn testing(&self) -> PyResult<Testing> {
        self.handle.testing().map_err(values::exception)
    }
}

#[pymethods]
impl NativeClient {
    /// The client's messages go to `inbox` under `key`; with `reports_holds`, also each acquire and release.
    #[new]
    fn new(settings: &Settings, inbox: &Inbox, key: u64, reports_holds: bool) -> PyResult<Self> {
        let handle = settings.handle()?;
        handle.observe(Arc::new(Observer { inbox: inbox.clone(), client: key }), reports_holds);
        Ok(Self { handle, inbox: inbox.clone(), idle: Mutex::default(), queue: WakeQueue::default() })
    }

    /// Makes a call and waits for it without the GIL.
    fn run<'py>(&self, py: Python<'py>, command: &PyCommand, is_main_thread: bool) -> Value<'py> {
        let idle = self.idle.lock().take();
        let mut waking = idle.unwrap_or_else(|| {
            // Its thread sets up process-wide state as it starts. With the GIL held, no fork can cut that short.
            self.handle.wake_watchdog();
            WakingPort::new(self, true)
        });
        // An interruption drops the port, which hands its unanswered requests to the watchdog.
        let result = waking.run(py, self, command, is_main_thread)?;
        self.idle.lock().put(waking);
        values::outcome(py, result)
    }

    fn stats<'py>(&self, py: Python<'py>) -> Value<'py> {
        records::stats(py, self.handle.stats())
    }

    fn provide_credentials(&self, username: Option<String>, password: String) {
        self.handle.provide_credentials(Ok(Credentials { username, password }));
    }

    fn fail_credentials(&self, cause: String) {
        self.handle.provide_credentials(Err(cause));
    }

    fn closer(&self) -> Closer {
        Closer(self.handle.closer())
    }

    fn check_testing(&self) -> PyResult<()> {
        self.testing().map(drop)
    }

    fn hold(&self, name: &Bound<'_, PyAny>) -> PyResult<()> {
        self.testing()?.hold(&options::text("name", name)?).map_err(values::exception)
    }

    fn release(&self, name: &Bound<'_, PyAny>) -> PyResult<()> {
        self.testing()?.release(&options::text("name", name)?).map_err(values::exception)
    }

    fn advance(&self, py: Python<'_>, duration: &Bound<'_, PyAny>) -> PyResult<()> {
        let (testing, duration) = (self.testing()?, options::duration("duration", duration)?);
        py.detach(|| testing.advance(duration)).map_err(values::exception)
    }

    fn lose(&self, name: &Bound<'_, PyAny>) -> PyResult<()> {
        self.testing()?.lose(&options::text("name", name)?).map_err(values::exception)
    }

    fn set_outage(&self, is_down: &Bound<'_, PyAny>) -> PyResult<()> {
        self.testing()?.set_outage(options::flag("outage", is_down)?);
        Ok(())
    }
}

/// Closes a client at exit, without keeping it open until then.
#[pyclass(frozen, module = "watchlock._native")]
pub struct Closer(watchlock_runtime::Closer);

#[pymethods]
impl Closer {
    #[getter]
    fn is_spent(&self) -> bool {
        self.0.is_spent()
    }

    fn close_now(&self, py: Python<'_>) {
        py.detach(|| self.0.close_now());
    }
}
