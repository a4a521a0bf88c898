//! The engine and its scripts in named scenarios, on the model of Redis and a virtual clock.

mod closing;
mod family;
mod holding;
mod nesting;
mod once;
mod replicas;
mod rig;
mod waiting;
