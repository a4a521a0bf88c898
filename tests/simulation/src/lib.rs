//! Deterministic simulation: the real engine and the real Lua, on the model of Redis and a virtual clock.
//!
//! One seed picks the clients, their work and the faults. The promises are checked as the run goes; then the
//! faults stop, and every call has to end. Each seed runs two worlds, one for each [`Layer`].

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
mod deployment;
mod faults;
mod jobs;
mod network;
mod plan;
mod redis;
mod redisson;
mod scripts;
mod watchers;
mod world;

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use watchlock_core::Request;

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
    /// What the server of the engine's world ran, and when. Every key has the seed in it, so runs can share a server.
    pub calls: Vec<(Time, Call)>,
}

/// What a world puts to the test.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layer {
    /// The bare engine, on a transport that loses, repeats and reorders its requests.
    Engine,
    /// The engine with the router, on connections to replicas, Sentinels and Clusters that fail over.
    Router,
}

impl Layer {
    /// Both.
    pub const ALL: [Self; 2] = [Self::Engine, Self::Router];

    /// Its name on the command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::Engine => "engine",
            Self::Router => "router",
        }
    }
}

/// Runs one seed.
pub fn run(layer: Layer, seed: u64, tally: &mut Tally) -> Checked {
    run_world(layer, seed, tally, None).0
}

/// Runs one seed just as [`run`] does, keeping a record.
pub fn replay(layer: Layer, seed: u64) -> (Checked, Recording) {
    let (result, recording) = run_world(layer, seed, &mut Tally::default(), Some(Recording::default()));
    (result, recording.unwrap_or_default())
}

fn run_world(
    layer: Layer,
    seed: u64,
    tally: &mut Tally,
    recording: Option<Recording>,
) -> (Checked, Option<Recording>) {
    match layer {
        Layer::Engine => {
            let mut world = world::World::new(seed, tally, recording);
            (catch_panic(|| world.run()), world.recording)
        }
        Layer::Router => {
            let mut world = deployment::World::new(seed, tally, recording);
            (catch_panic(|| world.run()), world.recording)
        }
    }
}

fn catch_panic(run: impl FnOnce() -> Checked) -> Checked {
    catch_unwind(AssertUnwindSafe(run))
        .unwrap_or_else(|_| Err(Violation { promise: Promise::NoCrash, detail: "a panic".into() }))
}
