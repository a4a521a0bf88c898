//! The machines, their names, and which of them can hear each other.

use watchlock_core::router::Address;

use crate::Time;

/// The data nodes come first, then the Sentinels, then the clients.
pub type Host = usize;

pub const SENTINELS: [Host; 3] = [9, 10, 11];
/// Whoever fails a plain address over watches from here.
pub const OPERATOR: Host = SENTINELS[0];
pub const FIRST_CLIENT: Host = 12;
pub const HOSTS: usize = 15;

pub const PORT: u16 = 6379;
/// The name that leads to the primary of a plain address.
pub const SERVICE: &str = "redis.test";

const IPS: [&str; FIRST_CLIENT] = [
    "10.0.0.0",
    "10.0.0.1",
    "10.0.0.2",
    "10.0.0.3",
    "10.0.0.4",
    "10.0.0.5",
    "10.0.0.6",
    "10.0.0.7",
    "10.0.0.8",
    "10.0.0.9",
    "10.0.0.10",
    "10.0.0.11",
];
const NAMES: [&str; FIRST_CLIENT] = ["n0", "n1", "n2", "n3", "n4", "n5", "n6", "n7", "n8", "s0", "s1", "s2"];

pub fn spell(host: Host, by_name: bool) -> &'static str {
    if by_name { NAMES[host] } else { IPS[host] }
}

pub fn address(host: &str) -> Address {
    Address { host: host.into(), port: PORT }
}

pub fn look_up(host: &str) -> Option<Host> {
    IPS.iter().position(|ip| *ip == host).or_else(|| NAMES.iter().position(|name| *name == host))
}

/// The latest time for which something was wrong. Its end is known from the start.
#[derive(Clone, Copy, Default)]
pub struct Outage {
    since: Time,
    pub until: Time,
}

impl Outage {
    pub fn extend(&mut self, now: Time, until: Time) {
        if self.until < now {
            self.since = now;
        }
        self.until = self.until.max(until);
    }
}

#[derive(Default)]
pub struct Network {
    /// Packets between two hosts are held up, as TCP sends them again until they get through.
    cuts: [[Outage; HOSTS]; HOSTS],
    /// The process is stopped, but its kernel still accepts connections.
    pub frozen: [Outage; HOSTS],
    /// The process is gone.
    pub down: [Outage; HOSTS],
}

impl Network {
    pub fn cut(&mut self, one: Host, other: Host, now: Time, until: Time) {
        self.cuts[one][other].extend(now, until);
        self.cuts[other][one].extend(now, until);
    }

    /// Until when anything has last kept a host from another that was running.
    pub fn last_cut(&self, host: Host) -> Time {
        self.cuts[host].iter().fold(0, |latest, cut| latest.max(cut.until))
    }

    pub fn healed_at(&self, one: Host, other: Host) -> Time {
        self.cuts[one][other].until
    }

    fn outages(&self, one: Host, other: Host) -> [Outage; 5] {
        [self.cuts[one][other], self.frozen[one], self.frozen[other], self.down[one], self.down[other]]
    }

    /// From when the two processes can talk.
    pub fn open_at(&self, one: Host, other: Host) -> Time {
        self.outages(one, other).iter().fold(0, |latest, outage| latest.max(outage.until))
    }

    /// For how long they have been unable to.
    pub fn silence(&self, one: Host, other: Host, now: Time) -> Time {
        let current = self.outages(one, other).into_iter().filter(|outage| now < outage.until);
        current.map(|outage| now - outage.since).max().unwrap_or(0)
    }
}
