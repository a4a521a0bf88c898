//! Taking a lock that a release has handed over, on the word of its message.
//!
//! A hand-off lasts until the waiter's place would have ended, and its message names that deadline. The waiter
//! knows which of its requests set it, so it can count from that request's sending, however stale the message is.

use std::time::Duration;

use super::ids::OwnerId;
use crate::primitives::Waiting;
use crate::{Instant, LockSpec, Reply};

/// A message on a client's own channel.
pub(crate) struct WakeUp {
    pub owner: OwnerId,
    /// Without one, the message only says to ask again or, to a holder, to verify its hold.
    pub hand_off: Option<HandOff>,
}

#[derive(Clone, Copy)]
pub(crate) struct HandOff {
    pub token: u64,
    /// On the server's clock, so it is only ever compared for equality.
    deadline: u64,
}

impl WakeUp {
    pub fn parse(payload: &str) -> Option<Self> {
        let mut numbers = payload.split(' ').map(|word| word.parse().ok());
        let mut next = || numbers.next().flatten();
        let owner = OwnerId(next()?);
        let hand_off = next().zip(next()).map(|(token, deadline)| HandOff { token, deadline });
        Some(Self { owner, hand_off })
    }
}

/// Whether a waiter may begin its hold on a message alone.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum HandOffState {
    /// No: it has to claim the lock by a request.
    MustClaim,
    /// Not yet, as it has no place in the queue.
    NoPlace,
    /// Yes, if the message names the deadline that the request sent at this time has set.
    Place { deadline: u64, sent_at: Instant },
}

impl HandOffState {
    /// A hand-off is short, so it has to be renewed while its holder works, which takes a thread. A lease, `max_hold`
    /// and `min_hold` count from a claim, which sets the TTL exactly.
    pub fn new(spec: &LockSpec, has_own_thread: bool) -> Self {
        let has_time_limit = spec.limit.is_some() || !spec.min_hold.is_zero();
        let takes_hand_offs =
            matches!(spec.primitive.waiting, Waiting::InQueue { takes_hand_offs: true, .. });
        if has_own_thread && takes_hand_offs && !has_time_limit { Self::NoPlace } else { Self::MustClaim }
    }

    /// Takes a refusal. Where there are replicas, only a claim can wait for them.
    pub fn note_place(&mut self, deadline: Option<u64>, sent_at: Instant, reply: &Reply) {
        *self = match deadline {
            Some(deadline) if *self != Self::MustClaim && !reply.has_replicas => {
                Self::Place { deadline, sent_at }
            }
            _ => Self::MustClaim,
        };
    }

    /// From when a hand-off lasts for `place`, if that leaves time to renew it even after a lost request.
    pub fn start_of(self, hand_off: HandOff, place: Duration, now: Instant) -> Option<Instant> {
        let Self::Place { deadline, sent_at } = self else { return None };
        (deadline == hand_off.deadline && now < sent_at + place * 2 / 5).then_some(sent_at)
    }
}
