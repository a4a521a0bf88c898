//! The channels that waiters, holders and watches listen on.

use std::collections::BTreeSet;
use std::time::Duration;

use rustc_hash::FxHashMap as Map;

use super::ids::{OperationId, OwnerId};
use super::name::Name;
use crate::primitives::Waiting;
use crate::{Instant, Transport};

/// How long a channel stays subscribed after its last waiter, for reuse.
const LINGER: Duration = Duration::from_secs(1);

/// How long the client's own channel stays subscribed, at least, once a holder has wanted it. Each subscribing costs
/// the holders a renewal.
const LINGER_FOR_HOLDERS: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Listener {
    Attempt(OwnerId),
    Watch(OperationId),
}

pub(crate) struct Channels {
    prefix: String,
    /// This client's own, on which hand-offs and forced releases are announced.
    wake: String,
    /// How the ids of this client's owners begin.
    owner_prefix: String,
    open: Map<String, Channel>,
    /// Whether `wake` stays subscribed for as long as there is any grant.
    serves_holders: bool,
}

/// What a message on a channel means.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Role {
    /// It concerns every waiter.
    #[default]
    Own,
    /// The lock is free, which concerns the first waiter.
    Redissons,
    /// It begins with the id of the one waiter that it concerns, whose own channel the script could not reach.
    /// A script also counts the listeners here, to tell how many of those on Redisson's channel are not ours.
    Queue,
}

#[derive(Default)]
struct Channel {
    /// Oldest first.
    waiters: BTreeSet<Listener>,
    role: Role,
    /// When it last woke its waiters.
    heard_at: Option<Instant>,
    /// It stays subscribed until then, even with no waiter.
    wanted_until: Instant,
}

impl Channels {
    pub fn new(prefix: &str, uuid: &str) -> Self {
        Self {
            prefix: prefix.into(),
            wake: [prefix, "watchlock:wake:", uuid].concat(),
            owner_prefix: [uuid, ":"].concat(),
            open: Map::default(),
            serves_holders: false,
        }
    }

    pub fn is_own(&self, channel: &str) -> bool {
        channel == self.wake
    }

    /// The wake-up in a message: all of one on the client's own channel, or on a queue's what follows the client's id.
    pub fn wake_up_in<'a>(&self, channel: &str, payload: &'a str) -> Option<&'a str> {
        if self.is_own(channel) {
            return Some(payload);
        }
        let is_queue = || self.open.get(channel).is_some_and(|channel| channel.role == Role::Queue);
        payload.strip_prefix(&self.owner_prefix).filter(|_| is_queue())
    }

    pub fn serves_holders(&self) -> bool {
        self.serves_holders
    }

    /// Subscribes to the client's own channel for all its holders. The first time, gives the time for a sweep.
    pub fn listen_for_holders(&mut self, transport: &mut impl Transport, now: Instant) -> Option<Instant> {
        if std::mem::replace(&mut self.serves_holders, true) {
            return None;
        }
        let channel = self.open(transport, self.wake.clone(), Role::Own);
        channel.wanted_until = now + LINGER_FOR_HOLDERS;
        Some(channel.wanted_until)
    }

    fn open(&mut self, transport: &mut impl Transport, channel: String, role: Role) -> &mut Channel {
        self.open.entry(channel).or_insert_with_key(|channel| {
            transport.subscribe(channel, role == Role::Redissons);
            Channel { role, ..Channel::default() }
        })
    }

    /// Adds a waiter, and gives the last time at which it would have been woken.
    pub fn listen(
        &mut self,
        transport: &mut impl Transport,
        listener: Listener,
        name: &Name,
    ) -> Option<Instant> {
        let mut heard_at = None;
        for (channel, role) in self.of(listener, name) {
            let channel = self.open(transport, channel, role);
            channel.waiters.insert(listener);
            heard_at = heard_at.max(channel.heard_at);
        }
        heard_at
    }

    /// Removes a waiter, and gives the time for a [`sweep`](Self::sweep).
    pub fn leave(&mut self, listener: Listener, name: &Name, now: Instant) -> Instant {
        for (channel, _) in self.of(listener, name) {
            self.open.entry(channel).and_modify(|channel| {
                channel.waiters.remove(&listener);
                channel.wanted_until = channel.wanted_until.max(now + LINGER);
            });
        }
        now + LINGER
    }

    /// Unsubscribes from the channels that have lingered long enough, and gives the time for the next sweep.
    pub fn sweep(
        &mut self,
        transport: &mut impl Transport,
        has_holders: bool,
        now: Instant,
    ) -> Option<Instant> {
        if let Some(own) =
            self.open.get_mut(&self.wake).filter(|own| self.serves_holders && own.wanted_until <= now)
        {
            self.serves_holders = has_holders;
            own.wanted_until = if has_holders { now + LINGER_FOR_HOLDERS } else { now };
        }
        self.open.retain(|name, channel| {
            let is_wanted = !channel.waiters.is_empty() || now < channel.wanted_until;
            if !is_wanted {
                transport.unsubscribe(name);
            }
            is_wanted
        });
        let ends = self.open.values().map(|channel| channel.wanted_until).filter(|until| now < *until);
        // Not too soon, since each sweep reads every channel.
        ends.min().map(|until| until.max(now + LINGER / 4))
    }

    /// Takes note that something has happened on a channel, and gives the waiters whom that concerns.
    pub fn hear(&mut self, channel: &str, now: Instant) -> Vec<Listener> {
        // A message may cross the request to unsubscribe.
        let Some(channel) = self.open.get_mut(channel) else { return Vec::new() };
        let count = match channel.role {
            Role::Own => usize::MAX,
            // Any attempt that finds the lock free serves the whole queue, so one is enough.
            Role::Redissons => 1,
            Role::Queue => return Vec::new(),
        };
        channel.heard_at = Some(now);
        channel.waiters.iter().copied().take(count).collect()
    }

    /// Every waiter, once for each of its channels.
    pub fn waiters(&self) -> impl Iterator<Item = Listener> {
        self.open.values().flat_map(|channel| channel.waiters.iter().copied())
    }

    /// The channels of a listener to a name.
    fn of(&self, listener: Listener, name: &Name) -> impl Iterator<Item = (String, Role)> + use<> {
        let (target, primitive) = (name.target(), name.spec.primitive);
        let channels = match (listener, primitive.waiting) {
            (Listener::Attempt(_), Waiting::InQueue { redisson_channel, .. }) => [
                Some((self.wake.clone(), Role::Own)),
                Some((
                    target.companion(&self.prefix, [primitive.keys.role_prefix, "queue"]).concat(),
                    Role::Queue,
                )),
                redisson_channel.map(|stem| (target.redisson_channel(stem), Role::Redissons)),
            ],
            _ => [Some((target.key.to_string(), Role::Own)), None, None],
        };
        channels.into_iter().flatten()
    }
}
