//! TLS, by rustls.

mod certificates;
mod config;
mod errors;
mod session;
#[cfg(test)]
mod tests;
mod verifier;

pub(crate) use session::{Connector, Session, Stream};
