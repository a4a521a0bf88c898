//! What a seed decides before its run begins.

use fastrand::Rng;

use super::SECOND;
use super::failover::LONGEST_DEMOTION;
use super::faults::Fault;
use crate::plan::Draw;
use crate::{MS, Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// One name, which an operator points at whichever node is the primary.
    Address,
    Sentinel,
    Cluster,
}

/// How a managed service differs from Redis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quirk {
    /// `CLUSTER NODES` gives 0 for every pong.
    NoPongs,
    /// `INFO` gives the number of replicas, and no line for each.
    NoReplicaLines,
    /// `INFO` lists one replica with no address, however many there are.
    NamelessReplica,
    /// `WAIT` looks once, and then every 100 ms.
    SlowWait,
}

/// A fault, around which the jobs gather.
#[derive(Clone, Copy, Debug)]
pub struct Episode {
    pub fault: Fault,
    pub at: Time,
    pub length: Time,
}

#[derive(Debug)]
pub struct Plan {
    pub layout: Layout,
    /// For each primary.
    pub replicas: usize,
    pub clients: usize,
    /// Only maintenance, and one piece of it at a time: no hold may be lost and no call may be held up.
    pub is_routine: bool,
    /// The watchdog timeout.
    pub timeout: Time,
    /// Sentinel's `down-after-milliseconds`, and Cluster's node timeout.
    pub down_after: Time,
    /// The longest that a packet takes.
    pub latency: Time,
    /// The longest that a healthy replica lags.
    pub lag: Time,
    /// Before Redis 7.2, `WAIT` covers all that the server had written at the connection's last command.
    pub is_old_redis: bool,
    /// Whether the replicas call their primary `localhost`.
    pub has_other_spelling: bool,
    /// Whether the Sentinels announce host names.
    pub uses_names: bool,
    pub has_stalls: bool,
    pub quirk: Option<Quirk>,
    /// The only fault is a frozen primary whose address moves late, but within every lease: no hold may be lost.
    pub is_late_failover: bool,
    /// The only fault is that Redis forgets, and every client is there to put things back: nothing is excused.
    pub is_only_forgetful: bool,
    pub episodes: Vec<Episode>,
    /// When the last fault has ended and been repaired.
    pub calm_at: Time,
}

impl Plan {
    pub fn new(random: &mut Rng) -> Self {
        let layout = random.pick(&[Layout::Address, Layout::Sentinel, Layout::Cluster]);
        let is_routine = random.bool();
        let faults: Vec<_> = Fault::ALL.into_iter().filter(|fault| fault.suits(layout, is_routine)).collect();
        let (mut episodes, mut at, mut calm_at) = (Vec::new(), 5 * SECOND, 0);
        for _ in 0..random.pick(if is_routine { &[1, 1, 1, 2] } else { &[1, 2, 2, 3] }) {
            let fault = random.pick(&faults);
            let length = if fault == Fault::Migration { random.u64(..SECOND) } else { draw_length(random) };
            episodes.push(Episode { fault, at, length });
            calm_at = calm_at.max(at + length + LONGEST_DEMOTION + 5 * SECOND);
            at += match fault {
                _ if !is_routine => random.u64(..length + 3 * SECOND),
                Fault::Switchover => LONGEST_DEMOTION + 4 * SECOND + random.u64(..3 * SECOND),
                _ => length + SECOND + random.u64(..4 * SECOND),
            };
        }
        let quirks = [Quirk::NoPongs, Quirk::NoReplicaLines, Quirk::NamelessReplica, Quirk::SlowWait];
        let plan = Self {
            layout,
            replicas: if random.percent(25) && (layout == Layout::Sentinel || !is_routine) { 2 } else { 1 },
            clients: random.pick(&[2, 2, 3]),
            is_routine,
            timeout: random.pick(&[3, 3, 8, 30]) * SECOND,
            down_after: random.pick(&[1, 1, 2]) * SECOND,
            latency: random.pick(&[200, MS, MS, 10 * MS]),
            lag: random.pick(&[MS, MS, 20 * MS, 100 * MS]),
            is_old_redis: random.percent(25),
            has_other_spelling: random.bool(),
            uses_names: random.percent(30),
            has_stalls: random.percent(15),
            quirk: random.percent(25).then(|| random.pick(&quirks)),
            is_late_failover: false,
            is_only_forgetful: false,
            episodes,
            calm_at,
        };
        if layout == Layout::Address && !is_routine && random.percent(10) {
            plan.with_late_failover(random)
        } else if !is_routine && random.percent(40) {
            plan.with_forgetting_alone(random)
        } else {
            plan
        }
    }

    /// With the default timeout, the address moves up to 18 s after the primary has frozen.
    fn with_late_failover(self, random: &mut Rng) -> Self {
        let episode = Episode { fault: Fault::PrimaryFreezes, at: 12 * SECOND, length: 30 * SECOND };
        Self {
            timeout: 30 * SECOND,
            down_after: random.u64(13 * SECOND..15_500 * MS),
            is_late_failover: true,
            episodes: vec![episode],
            calm_at: episode.at + episode.length + LONGEST_DEMOTION + 5 * SECOND,
            ..self
        }
    }

    /// No lease runs out meanwhile. A second episode may begin as soon as the first has ended.
    fn with_forgetting_alone(self, random: &mut Rng) -> Self {
        let fault = random.pick(&Fault::FORGETTING);
        let (mut episodes, mut at) = (Vec::new(), 8 * SECOND);
        for _ in 0..if fault == Fault::PrimaryForgets { random.u32(1..=2) } else { 1 } {
            episodes.push(Episode { fault, at, length: random.u64(10 * MS..3 * SECOND) });
            at += episodes[episodes.len() - 1].length + random.span(4 * SECOND);
        }
        let replicas = match (fault, self.layout) {
            (Fault::LaggingFailover, Layout::Address | Layout::Cluster) => 2,
            (Fault::PrimaryForgets, Layout::Address) => random.usize(0..=1),
            _ => self.replicas,
        };
        let calm_at = at + LONGEST_DEMOTION + 5 * SECOND;
        Self { replicas, timeout: 30 * SECOND, is_only_forgetful: true, episodes, calm_at, ..self }
    }

    pub fn has(&self, fault: Fault) -> bool {
        self.episodes.iter().any(|episode| episode.fault == fault)
    }

    pub fn shards(&self) -> usize {
        if self.layout == Layout::Cluster { 3 } else { 1 }
    }
}

/// A hiccup, or long enough for a failover and for the shortest lease to run out.
fn draw_length(random: &mut Rng) -> Time {
    if random.percent(40) { random.u64(50 * MS..2 * SECOND) } else { random.u64(2 * SECOND..5 * SECOND) }
}
