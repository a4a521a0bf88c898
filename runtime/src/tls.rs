//! TLS, by rustls.

mod certificates;
mod config;
mod errors;
mod roots;
mod session;
#[cfg(test)]
mod tests;
mod verifier;

pub use roots::trust_authorities;
pub(crate) use session::{Connector, Session, Stream};
