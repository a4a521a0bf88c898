//! What a seed decides before its run begins. Each run has only some of the faults, so that none drowns the rest.

use fastrand::Rng;

use crate::faults::Fault;
use crate::{MS, Time};

/// The lock names, and last the `once` key. Elsewhere a name is an index into this.
pub const NAMES: [&str; 4] = ["a", "b", "c", "k"];
pub const ONCE: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Theme {
    Lock,
    LockAll,
    ReadWrite,
    Semaphore,
    Once,
    Election,
    /// Callers name one of two owners, and some only resume.
    Owners,
    /// Locks, read/write locks and semaphores on one name, which is a mistake but must be a safe one.
    Mixed,
}

#[derive(Debug)]
pub struct Plan {
    pub prefix: String,
    pub theme: Theme,
    pub clients: usize,
    pub jobs: usize,
    /// The most that any caller asks for.
    pub permits: u32,
    /// Whether callers differ in their number of permits.
    pub is_resizing: bool,
    /// The watchdog timeout of most clients, and the scale of everything else.
    pub timeout: Time,
    /// Jobs begin within this time.
    pub rush: Time,
    /// When the faults stop.
    pub calm_at: Time,
    /// The percentage of requests and messages that meet with a mishap.
    pub mishaps: u32,
    pub faults: Vec<Fault>,
    /// Then no script may be about several names.
    pub is_cluster: bool,
    pub has_pubsub: bool,
    pub has_replica: bool,
    pub waits_for_replica: bool,
    pub has_redisson: bool,
    /// Whether it shows as a subscriber, for which hand-offs pause longer.
    pub redisson_listens: bool,
}

impl Plan {
    pub fn new(seed: u64, random: &mut Rng) -> Self {
        use Theme::{Election, Lock, LockAll, Mixed, Once, Owners, ReadWrite, Semaphore};

        let theme =
            random.pick(&[Lock, Lock, Lock, LockAll, ReadWrite, ReadWrite, Semaphore, Once, Mixed, Election]);
        let theme = if seed % 12 == 5 { Owners } else { theme };
        let timeout = random.pick(&[200, 300, 900, 3600]) * MS;
        let is_rough = random.percent(75);
        let mut faults: Vec<_> = Fault::ALL.into_iter().filter(|_| random.percent(25)).collect();
        faults.retain(|fault| is_rough || fault.is_gentle());
        // Any other fault tends to excuse what Redis has forgotten.
        let only_forgets = is_rough && random.percent(25);
        if only_forgets {
            faults = vec![random.pick(&[Fault::Restart, Fault::Restart, Fault::Failover, Fault::Evict])];
            faults.extend(random.percent(30).then(|| random.pick(&[Fault::Delete, Fault::ForceRelease])));
        }
        if faults.contains(&Fault::ClockBack) {
            // Tokens are promised to survive either, but not both together.
            faults.retain(|fault| !matches!(fault, Fault::Restart | Fault::Failover | Fault::Delete));
        }
        let has_replica = faults.contains(&Fault::Failover) || random.percent(20);
        faults.retain(|fault| has_replica || *fault != Fault::StallReplica);
        Self {
            prefix: format!("s{seed}:"),
            theme,
            clients: random.usize(2..=4),
            jobs: random.usize(3..=8),
            permits: random.u32(1..=4),
            is_resizing: random.percent(30),
            timeout,
            rush: random.pick(&[5 * MS, timeout / 3, timeout]),
            calm_at: timeout * random.u64(1..=3),
            mishaps: if is_rough && !only_forgets { random.pick(&[0, 0, 3, 10, 30]) } else { 0 },
            faults,
            has_pubsub: !is_rough || random.percent(90),
            has_replica,
            waits_for_replica: random.percent(80),
            has_redisson: !matches!(theme, Semaphore | Once | Election | Owners) && random.percent(30),
            redisson_listens: random.bool(),
            is_cluster: random.percent(30),
        }
    }

    /// Whether every message arrives promptly, so that nobody has reason to be late.
    pub fn is_gentle(&self) -> bool {
        self.mishaps == 0 && self.has_pubsub && self.faults.iter().all(|fault| fault.is_gentle())
    }

    /// How long a client holds back its grants on a new server: time for the others to try again, and to wait for the
    /// replica twice.
    pub fn pause(&self) -> Time {
        300 * MS + self.timeout * if self.has_replica { 5 } else { 2 } / 4
    }

    pub fn forgets(&self) -> bool {
        self.faults.iter().any(|fault| matches!(fault, Fault::Restart | Fault::Failover))
    }

    pub fn key(&self, name: usize) -> String {
        [self.prefix.as_str(), if name == ONCE { "watchlock:once:" } else { "" }, NAMES[name]].concat()
    }
}

pub trait Draw {
    fn percent(&mut self, chance: u32) -> bool;
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T;
    /// A time up to `longest`, as likely to be on the scale of a round trip as on that of a lease.
    fn span(&mut self, longest: Time) -> Time;
}

impl Draw for Rng {
    fn percent(&mut self, chance: u32) -> bool {
        self.u32(..100) < chance
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.u64(..choices.len() as u64) as usize]
    }

    fn span(&mut self, longest: Time) -> Time {
        let scale = self.pick(&[longest.min(4 * MS), longest / 8, longest]);
        self.u64(..=scale)
    }
}
