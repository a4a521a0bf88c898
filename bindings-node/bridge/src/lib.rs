//! The messages that the TypeScript API exchanges with the native addon and with the WebAssembly module.
//!
//! Both ways they are JSON text, since one string crosses the boundary faster than any object does.
//! `src/driver.ts` has the same shapes as types. Durations are milliseconds.

#[cfg(feature = "idempotency")]
pub mod idempotency;
mod input;
mod options;
mod output;
mod report;

pub use input::{Settings, command, names};
pub use output::{Output, error_json, millis, stats_json, to_json};
