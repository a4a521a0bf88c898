//! `watchlock._native`: converts values and waits without the GIL. The public API is written in Python.
//!
//! Three rules hold throughout. The watchdog's thread never attaches to the interpreter. And no Python object is
//! called or dropped under a mutex, because that can run any code, including this module's. Functions that are written
//! in Python are called through `calling`.
//!
//! Nothing relies on the GIL. A class that threads share is frozen, with its state behind a mutex, and each of the others
//! belongs to one event loop or one request.

mod call_future;
mod calling;
mod client;
mod command;
mod guarded;
mod hold_state;
mod idempotency;
mod inbox;
mod loop_port;
mod options;
mod pairing;
mod records;
mod rules;
mod settings;
mod sql;
mod values;
mod waker;

#[pyo3::pymodule(gil_used = false)]
mod _native {
    #[pymodule_export]
    use crate::{
        call_future::CallFuture,
        client::{Closer, NativeClient},
        command::PyCommand,
        guarded::Guarded,
        hold_state::HoldState,
        idempotency::{Claim, Recording, Rules},
        inbox::Inbox,
        loop_port::{LoopPort, Notice},
        pairing::{PairedExit, pair_with_exit},
        rules::{Seen, after_term, span_end},
        settings::{Settings, Spec},
        sql::{fence_statements, fence_table, judge_fence},
        waker::Waker,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pymodule_export]
    const MAX_RESULT_BYTES: usize = watchlock_runtime::core::MAX_RESULT_BYTES;

    #[pymodule_export]
    const MAX_QUEUED_EVENTS: usize = watchlock_runtime::MAX_QUEUED_EVENTS;
}
