//! The engine and its scripts in named scenarios, on the model of Redis and a virtual clock.

mod closing;
mod cut_short;
mod deadlocks;
mod detaching;
mod family;
mod hand_off;
mod holding;
mod nesting;
mod once;
mod owners;
mod recovering;
mod removal;
mod renewing;
mod replicas;
mod restoring;
mod rig;
mod waiting;
