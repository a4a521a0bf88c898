//! The second world: engines with the real router inside, on ordered connections to whole deployments.
//!
//! The first world gives the bare engine a hostile transport. This one asks what the router makes of replicas,
//! Sentinels, a Cluster, and the failovers between them. Servers do nothing on a schedule: what a Sentinel or a node
//! thinks of another is worked out when it is asked, from how long the link between them has been silent.

mod check;
mod client;
mod cluster;
mod connections;
mod excuses;
mod failover;
mod faults;
mod forgetting;
mod hosts;
mod jobs;
mod node;
mod plan;
mod replication;
mod sentinel;

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use fastrand::Rng;

use self::client::Client;
use self::cluster::Cluster;
use self::connections::Connection;
use self::excuses::Excuses;
use self::failover::Failover;
use self::hosts::{Host, Network};
use self::jobs::{Job, Name, Step};
use self::node::Node;
use self::plan::Plan;
use self::sentinel::Sentinel;
use crate::{Checked, MS, Recording, Tally, Time};

const SECOND: Time = 1000 * MS;
/// No run needs this long after its last fault.
const LONGEST_AFTERMATH: Time = 300 * SECOND;
const MAX_STEPS: usize = 500_000;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    /// Commands reach the server on this connection.
    Serve(usize),
    /// Replies reach the client on this connection.
    Read(usize),
    Alarm(usize),
    /// A client, and which of its callers is about to sleep.
    Flush(usize, usize),
    Close(usize),
    Job(usize, Step),
    /// Looks at whether this name has been stuck.
    Watch(usize),
    /// An index into the plan's episodes.
    Fault(usize),
    /// The primary saves the data that it will restart with.
    Snapshot,
    /// A replica stops hearing from its primary, before this episode.
    Lag(usize),
    /// Every client makes a first call.
    Ping,
    Replicate(Host),
    /// The primary of this shard may have been silent for long enough to be replaced.
    Detect(usize),
    Promote,
    Announce,
    EndFailover,
    /// A Sentinel or a node hears of the latest change.
    Learn(Host),
    Repoint,
    /// A node is made to follow the current primary.
    Reconfigure(Host),
    MoveKeys,
}

pub struct World<'a> {
    now: Time,
    random: Rng,
    plan: Plan,
    network: Network,
    nodes: Vec<Node>,
    /// For each shard, the node that was promoted last. Others may still take writes.
    primaries: Vec<Host>,
    /// Where the plain address leads.
    target: Host,
    sentinels: [Sentinel; 3],
    cluster: Cluster,
    failovers: Vec<Failover>,
    connections: Vec<Connection>,
    clients: Vec<Client>,
    names: Vec<Name>,
    jobs: Vec<Job>,
    excuses: Excuses,
    /// From when the deployment owes progress again.
    disturbed_at: Time,
    tally: &'a mut Tally,
    pub recording: Option<Recording>,
    events: BinaryHeap<Reverse<(Time, u64, Event)>>,
    serial: u64,
}

impl<'a> World<'a> {
    pub fn new(seed: u64, tally: &'a mut Tally, recording: Option<Recording>) -> Self {
        let mut random = Rng::with_seed(seed);
        let plan = Plan::new(&mut random);
        Self {
            now: 0,
            network: Network::default(),
            nodes: (0..plan.shards() * (1 + plan.replicas))
                .map(|at| Node::new(at, &plan, &mut random))
                .collect(),
            primaries: (0..plan.shards()).collect(),
            target: 0,
            sentinels: std::array::from_fn(|_| Sentinel::new(&plan, &mut random)),
            cluster: Cluster::default(),
            failovers: Vec::new(),
            connections: Vec::new(),
            clients: (0..plan.clients).map(|index| Client::new(index, &plan, &mut random)).collect(),
            names: Vec::new(),
            jobs: Vec::new(),
            excuses: Excuses::default(),
            disturbed_at: if plan.is_routine { 0 } else { plan.calm_at },
            random,
            plan,
            tally,
            recording,
            events: BinaryHeap::new(),
            serial: 0,
        }
    }

    pub fn run(&mut self) -> Checked {
        note!(self, "{:?}", self.plan);
        for (index, episode) in self.plan.episodes.clone().into_iter().enumerate() {
            self.plan_jobs(episode);
            self.prepare(index);
            self.at(episode.at, Event::Fault(index));
        }
        for steps in 0.. {
            let Some(Reverse((at, _, event))) = self.events.pop() else { break };
            self.now = at;
            let is_in_time = at < self.plan.calm_at + LONGEST_AFTERMATH && steps < MAX_STEPS;
            require!(is_in_time, Progress, "no end in sight: {:?}", self.unfinished_jobs());
            self.take_event(event)?;
        }
        self.check_aftermath()
    }

    fn take_event(&mut self, event: Event) -> Checked {
        match event {
            Event::Serve(connection) => self.serve(connection)?,
            Event::Read(connection) => self.read(connection)?,
            Event::Alarm(client) => self.ring(client)?,
            Event::Flush(client, caller) => self.flush(client, caller)?,
            Event::Close(client) => self.close(client)?,
            Event::Job(job, step) => self.step_job(job, step)?,
            Event::Watch(name) => self.watch(name)?,
            Event::Fault(episode) => self.inflict(self.plan.episodes[episode])?,
            Event::Snapshot => self.take_snapshot(),
            Event::Lag(episode) => self.begin_lag(self.plan.episodes[episode]),
            Event::Ping => self.ping()?,
            Event::Replicate(replica) => self.replicate(replica),
            Event::Detect(shard) => self.detect(shard)?,
            Event::Promote => self.promote_for_sentinel()?,
            Event::Announce => self.announce(),
            Event::EndFailover => self.end_failover(),
            Event::Learn(host) if host < self.nodes.len() => self.hear_gossip(host),
            Event::Learn(host) => self.hear_hello(host),
            Event::Repoint => self.repoint(),
            Event::Reconfigure(node) => self.reconfigure(node),
            Event::MoveKeys => self.move_keys(),
        }
        Ok(())
    }

    fn at(&mut self, at: Time, event: Event) {
        self.serial += 1;
        self.events.push(Reverse((at.max(self.now), self.serial, event)));
    }

    fn after(&mut self, delay: Time, event: Event) {
        self.at(self.now + delay, event);
    }

    /// After any time up to `longest`.
    fn within(&mut self, longest: Time, event: Event) {
        let delay = self.random.u64(..=longest);
        self.after(delay, event);
    }
}
