//! The checker. It keeps its own account of what Redis has granted, and never looks inside an engine.
//!
//! Two holders can only come to overlap when Redis grants or a caller accepts, so those steps are checked as they
//! happen. What time alone can break is checked by a probe every 25 ms.

mod calls;
mod forgetting;
mod grants;
mod once;
mod owners;
mod queue;
mod upkeep;

use std::time::Duration;

use watchlock_core::{Kind, Request};

use crate::Time;
use crate::network::Flight;
use crate::plan::{NAMES, ONCE};

#[derive(Default)]
pub struct Ledger {
    pub grants: Vec<Grant>,
    owners: Vec<Owner>,
    /// In order of arrival.
    waiters: Vec<queue::Waiter>,
    /// Redis has forgotten a hand-off or a place, so the account of the queue is no longer exact.
    pub is_order_unknown: bool,
    /// Redisson has cut a TTL short and told nobody, so a waiter can only find out by its heartbeat.
    pub is_expiry_unannounced: bool,
    /// The forced releases that have taken effect, each with the generation of its server.
    forced: Vec<(String, u64)>,
    /// The result of the `once` key, with the grant that stored it.
    stored: Option<(usize, String)>,
    /// The probes in a row at which a `once` waiter could have had its result.
    ignored_result: u32,
    /// The key that has each name's last token, once a script has named it.
    pub token_keys: [String; NAMES.len()],
    /// The generation of the server that last lost such a key.
    lost_tokens_on: Option<u64>,
    /// Each call of `close`: its client, and the earliest that its grace can end.
    grace_ends: Vec<(usize, Time)>,
}

pub struct Grant {
    pub name: usize,
    pub owner: String,
    pub token: u64,
    /// `None` for a `once`.
    kind: Option<Kind>,
    /// For a reader, the writer on whose strength it may have got in.
    writer: String,
    granted_at: Time,
    /// When Redis lost it past restoring. This is the stated limit: from then on it may overlap others until it finds out.
    forgotten_at: Option<Time>,
    /// Set once a server may have lacked it. Unless it is also forgotten, that excuses nothing.
    gap: Option<forgetting::Gap>,
    /// The generation of the server that granted it.
    generation: u64,
    /// That of the server on which it was removed on purpose, for good.
    removed_on: Option<u64>,
    /// It counted only once the replica had it, so a failover is no excuse.
    is_replicated: bool,
    /// Redis has told it to a request, and not only in a message.
    is_claimed: bool,
    /// The id of the ticket that it has been passed to.
    ticket: Option<String>,
    /// It was taken over from a ticket, and so needed no room of its own.
    is_adopted: bool,
    /// Until then it keeps others out with no hold on it: Redisson's lease, `min_hold`, or a ticket's `keep`.
    pub taken_until: Time,
    /// When its lease or `max_hold` ends at the latest. `None` until a caller has accepted it.
    ends_by: Option<Time>,
}

/// What is known of one owner id.
#[derive(Default)]
struct Owner {
    id: String,
    client: usize,
    kind: Option<Kind>,
    /// One of its attempts ran when there was no replica to wait for.
    needs_no_replica: bool,
    /// How many grants there had been, and on which generation of the server, when Redis first heard of it.
    first_seen: Option<(usize, u64)>,
    /// It has been given a hold or a place.
    owes_release: bool,
    has_sent_release: bool,
    /// The generation of the server that ran its release.
    released_on: Option<u64>,
    /// The network has repeated one of its attempts, which no engine can know to undo.
    is_duplicated: bool,
}

/// One run of a script.
pub struct Run<'a> {
    flight: &'a Flight,
    family: &'static str,
    verb: &'static str,
    name: usize,
    keys: &'a [&'a str],
    arguments: &'a [&'a str],
    reply: &'a str,
    awaits_replica: bool,
}

impl<'a> Run<'a> {
    pub fn new(
        flight: &'a Flight,
        known_keys: &[String],
        keys: &'a [&'a str],
        arguments: &'a [&'a str],
        reply: &'a str,
        awaits_replica: bool,
    ) -> Self {
        let (family, verb) = flight.request.script.name().split_once(' ').expect("a primitive and a verb");
        let name = known_keys.iter().position(|key| key == keys[0]).expect("a key of the plan's");
        Self { flight, family, verb, name, keys, arguments, reply, awaits_replica }
    }

    fn owner(&self) -> &str {
        self.arguments[0]
    }

    /// One of the words that share an argument.
    fn detail(&self, index: usize) -> &str {
        self.arguments[2].split(' ').nth(index).expect("a detail")
    }

    fn kind(&self) -> Option<Kind> {
        match self.detail(2) {
            "lock" => Some(Kind::Lock),
            "read" => Some(Kind::Read),
            "write" => Some(Kind::Write),
            share => {
                let (count, permits) = share.split_once('/')?;
                Some(Kind::Semaphore { permits: permits.parse().ok()?, count: count.parse().ok()? })
            }
        }
    }

    fn granted_token(&self) -> Option<u64> {
        self.reply.strip_prefix("granted ")?.split(' ').next()?.parse().ok()
    }
}

impl Ledger {
    fn owner(&mut self, id: &str) -> &mut Owner {
        let index = self.owners.iter().rposition(|owner| owner.id == id).unwrap_or_else(|| {
            self.owners.push(Owner { id: id.into(), ..Owner::default() });
            self.owners.len() - 1
        });
        &mut self.owners[index]
    }

    pub fn note_sent(&mut self, request: &Request) {
        let is_ending = || request.words().nth(request.key_count() + 3) == Some("0");
        let name = request.script.name();
        if name.ends_with("release") || name.ends_with("detach") || (name.ends_with("restore") && is_ending())
        {
            let owner = request.words().nth(request.key_count()).expect("an owner");
            self.owner(owner).has_sent_release = true;
        }
    }

    pub fn note_close(&mut self, client: usize, now: Time, grace: Duration) {
        self.grace_ends.push((client, now + calls::true_time(grace).0.saturating_sub(2)));
    }

    pub fn has_lost_tokens(&self) -> bool {
        self.lost_tokens_on.is_some()
    }

    fn is_past_grace(&self, client: usize, now: Time) -> bool {
        self.grace_ends.iter().any(|&(closing, end)| closing == client && end <= now)
    }

    pub fn forget(&mut self, now: Time, is_affected: impl Fn(&Grant) -> bool) {
        self.is_order_unknown = true;
        self.stored.take_if(|(grant, _)| is_affected(&self.grants[*grant]));
        for grant in self.grants.iter_mut().filter(|grant| is_affected(grant)) {
            // It may have been put back since it was last lost.
            grant.forgotten_at = Some(now);
        }
    }
}

impl Grant {
    fn is_once(&self) -> bool {
        self.name == ONCE
    }
}

/// The field of a lock's hash that stands for a holder.
fn field_of(owner: &str, kind: Option<Kind>) -> String {
    [owner, if kind == Some(Kind::Write) { ":write" } else { "" }].concat()
}
