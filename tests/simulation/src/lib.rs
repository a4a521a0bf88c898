//! Deterministic simulation: the real engine and the real Lua, on the model of Redis and a virtual clock.
//!
//! One seed picks the clients, their work and the faults. The promises are checked as the run goes; then the
//! faults stop, and every call has to end and every key to expire.

/// Adds a line to the trace, if one is being kept.
macro_rules! note {
    ($world:expr, $($text:tt)+) => {
        if $world.recording.is_some() {
            let line = format!("{:>10.3} ms  {}", $world.now as f64 / 1000.0, format_args!($($text)+));
            $world.recording.iter_mut().for_each(|recording| recording.trace.push(line.clone()));
        }
    };
}

/// Ends the run unless a promise is kept.
macro_rules! require {
    ($condition:expr, $promise:ident, $($text:tt)+) => {
        if !$condition {
            return Err($crate::Violation { promise: $crate::Promise::$promise, detail: format!($($text)+) });
        }
    };
}

mod check;
mod client;
mod faults;
mod jobs;
mod network;
mod plan;
mod redis;
mod redisson;
mod world;

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use watchlock_core::Request;

use crate::world::World;

/// Virtual time, in microseconds from the start of a run.
pub type Time = u64;

const MS: Time = 1000;

/// What a run checks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Promise {
    /// No two holders; no writer beside anybody; no more permits out than exist.
    OneHolder,
    /// A hold whose client can reach Redis is not lost.
    LiveHolderKeepsIt,
    /// No lock outlasts its timeout unrenewed.
    DeadHolderFreesIt,
    /// A hold that Redis no longer has is signalled and stops reporting `held`, for good.
    LossIsTold,
    /// Tokens are unique and rise.
    RisingTokens,
    /// Nobody overtakes a waiter whose place is alive.
    ArrivalOrder,
    /// No waiter sleeps through its turn, and every call ends.
    Progress,
    /// Calls that have ended leave no hold or place, and an idle name no key.
    NothingLeftBehind,
    /// Nested holds share a grant, take turns and are counted once each.
    Nesting,
    /// A `once` key runs again only as its rules allow, and has one result.
    RunsOnce,
    /// `wait`, `lease` and `max_hold` bound what they say, and errors have a cause.
    Contract,
    /// Neither the engine nor a script fails.
    NoCrash,
}

/// A broken promise.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    /// Which one.
    pub promise: Promise,
    /// How.
    pub detail: String,
}

type Checked<T = ()> = Result<T, Violation>;

/// How often each thing happened, to show that runs do reach what they are meant to.
#[derive(Default)]
pub struct Tally(pub BTreeMap<&'static str, u64>);

impl Tally {
    fn count(&mut self, what: &'static str) {
        *self.0.entry(what).or_default() += 1;
    }
}

/// Something that the server was asked to do.
#[derive(Clone, Debug)]
pub enum Call {
    /// One of the engine's scripts.
    Script(Request),
    /// A plain command, of the Redisson client's or a fault's.
    Command(Vec<String>),
}

/// All that happened in a run.
#[derive(Default)]
pub struct Recording {
    /// A line for each step. The first describes the run.
    pub trace: Vec<String>,
    /// What the server ran, and when. Every key has the seed in it, so runs can share a server.
    pub calls: Vec<(Time, Call)>,
}

/// Runs one seed.
pub fn run(seed: u64, tally: &mut Tally) -> Checked {
    run_world(&mut World::new(seed, tally, None))
}

/// Runs one seed just as [`run`] does, keeping a record.
pub fn replay(seed: u64) -> (Checked, Recording) {
    let mut tally = Tally::default();
    let mut world = World::new(seed, &mut tally, Some(Recording::default()));
    (run_world(&mut world), world.recording.unwrap_or_default())
}

fn run_world(world: &mut World<'_>) -> Checked {
    catch_unwind(AssertUnwindSafe(|| world.run()))
        .unwrap_or_else(|_| Err(Violation { promise: Promise::NoCrash, detail: "a panic".into() }))
}
