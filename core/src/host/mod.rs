//! What passes between the engine and its host, the program that embeds it: commands in; notices, errors and events
//! out; and the clock and the transport that the host lends.

pub(crate) mod campaign;
pub(crate) mod command;
pub(crate) mod error;
pub(crate) mod event;
pub(crate) mod notice;
pub(crate) mod open_clients;
pub(crate) mod span;
pub(crate) mod time;
pub(crate) mod transport;
