//! `watchlock._native`: converts values and waits without the GIL. The public API is written in Python.
//!
//! Three rules hold throughout. The watchdog's thread never attaches to the interpreter. And no Python object is
//! called or dropped under a mutex, because that can run any code, including this module's. Functions that are written
//! in Python are called through `calling`.
//!
//! Nothing relies on the GIL. A class that threads share is frozen, with its state behind a mutex, and each of the others
//! belongs to one event loop.

mod call_future;
mod calling;
mod command;
mod guarded;
mod hold_state;
mod loop_port;
mod idempotency;
mod inbox;
mod options;
mod pairing;
mod client;
mod records;
mod settings;
mod suggestion;
mod values;
mod waker;

#[pyo3::pymodule(gil_used = false)]
mod _native {
    #[pymodule_export]
    use crate::{
        call_future::CallFuture,
        command::PyCommand,
        guarded::Guarded,
        hold_state::HoldState,
        client::{Closer, NativeClient},
        idempotency::Rules,
        inbox::Inbox,
        pairing::{PairedExit, pair_with_exit},
        loop_port::{LoopPort, Notice},
        settings::{Settings, Spec},
        waker::Waker,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pymodule_export]
    const MAX_RESULT_BYTES: usize = watchlock_runtime::core::MAX_RESULT_BYTES;

    #[pymodule_export]
    const MAX_QUEUED_EVENTS: usize = watchlock_runtime::MAX_QUEUED_EVENTS;
}
