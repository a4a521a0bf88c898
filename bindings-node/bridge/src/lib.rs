//! The messages that the TypeScript API exchanges with the native addon and with the WebAssembly module.
//!
//! But for the two commonest calls they are JSON text, since one string crosses the boundary faster than any object does.
//! `src/driver.ts` has the same shapes as types. Durations are milliseconds, except in the records that the core
//! serialises itself, such as a status.

#[cfg(feature = "idempotency")]
pub mod idempotency;
mod input;
mod options;
mod output;
mod prepared;
mod rules;
pub mod sql;

pub use input::{client_options, command};
pub use output::{Output, error_json, millis, to_json};
pub use prepared::{Prepared, release};
pub use rules::{apply_rule, describe};
