//! The clock, and the loop that takes one event after another.

use std::collections::BTreeMap;

use fastrand::Rng;

use crate::check::Ledger;
use crate::client::{Client, Input};
use crate::faults::Fault;
use crate::jobs::Job;
use crate::network::Flight;
use crate::plan::{NAMES, Plan};
use crate::redis::Redis;
use crate::redisson::Redisson;
use crate::{Checked, MS, Recording, Tally, Time};

pub const PROBE_INTERVAL: Time = 25 * MS;

pub enum Event {
    Client(usize, Input),
    Arrive(Box<Flight>),
    Subscribe(usize, String),
    Replicate,
    /// The `WAIT` with this serial number runs out.
    WaitEnds(u64),
    Fault(Fault),
    Snapshot,
    Redisson(Redisson),
    Probe,
}

pub struct World<'a> {
    pub now: Time,
    pub random: Rng,
    pub plan: Plan,
    pub keys: [String; NAMES.len()],
    pub clients: Vec<Client>,
    pub jobs: Vec<Job>,
    pub redis: Redis,
    pub ledger: Ledger,
    pub tally: &'a mut Tally,
    pub recording: Option<Recording>,
    events: BTreeMap<(Time, u64), Event>,
    serial: u64,
}

impl<'a> World<'a> {
    pub fn new(seed: u64, tally: &'a mut Tally, recording: Option<Recording>) -> Self {
        let mut random = Rng::with_seed(seed);
        let plan = Plan::new(seed, &mut random);
        Self {
            now: 0,
            keys: std::array::from_fn(|name| plan.key(name)),
            clients: (0..plan.clients).map(|index| Client::new(index, &plan, &mut random)).collect(),
            jobs: Vec::new(),
            redis: Redis::new(&plan),
            ledger: Ledger::default(),
            random,
            plan,
            tally,
            recording,
            events: BTreeMap::new(),
            serial: 0,
        }
    }

    pub fn run(&mut self) -> Checked {
        note!(self, "{:?}", self.plan);
        self.plan_jobs();
        self.start_watchers();
        self.plan_faults();
        self.plan_redisson();
        self.after(PROBE_INTERVAL, Event::Probe);

        // Time enough for all the work, one job after another, with a lease running out before each.
        let limit = self.plan.calm_at + 100 * self.plan.timeout + 30_000 * MS;
        for steps in 0.. {
            let Some(((at, _), event)) = self.events.pop_first() else { break };
            self.now = at;
            require!(at < limit && steps < 200_000, Progress, "no end in sight: {}", self.unfinished_jobs());
            match event {
                Event::Client(client, input) => self.feed(client, input)?,
                Event::Arrive(flight) => self.arrive(*flight)?,
                Event::Subscribe(client, channel) => self.start_listening(client, channel),
                Event::Replicate => self.replicate(),
                Event::WaitEnds(serial) => self.end_wait(serial),
                Event::Fault(fault) => self.inflict(fault)?,
                Event::Snapshot => self.redis.snapshot = self.redis.primary.clone(),
                Event::Redisson(thread) => self.step_redisson(thread)?,
                Event::Probe => self.probe()?,
            }
        }
        self.check_aftermath()
    }

    pub fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    pub fn after(&mut self, delay: Time, event: Event) {
        let serial = self.next_serial();
        self.events.insert((self.now + delay, serial), event);
    }

    pub fn tell(&mut self, client: usize, delay: Time, input: Input) {
        self.after(delay, Event::Client(client, input));
    }

    pub fn time_until(&self, at: Time) -> Time {
        at.saturating_sub(self.now)
    }
}
