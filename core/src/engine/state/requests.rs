//! The keys and arguments of each script.

use std::time::Duration;

use super::grant::Grant;
use super::ids::{OwnerId, known};
use super::name::Name;
use crate::host::time::millis;
use crate::inspection::note;
use crate::options::{Access, Entry, Family};
use crate::protocol::scripts;
use crate::protocol::ticket::ID_SUFFIX;
use crate::{Ack, ClientConfig, Ending, ForceOptions, Kind, Lane, Request, Script};

/// How long a late acquire is kept out.
const TOMBSTONE: Duration = Duration::from_secs(10);
/// Replicas have no less time to acknowledge for a lease that is shorter than this.
const SHORT_LEASE: Duration = Duration::from_secs(1);
/// A larger result gains nothing from sharing a script, and would be copied once more.
const LARGEST_SHARED_RESULT: usize = 4096;
/// How long a forced release is retried at most, and half of how long Redis remembers having done it.
pub(crate) const FORCE_RETRIES: Duration = Duration::from_secs(10);

/// The role of the key that has waiters' [notes](note), which is the same for every primitive.
const NOTES: [&str; 2] = ["", "notes"];

/// With a `ttl` of zero it only verifies the hold and records its count.
pub(crate) struct Renewal<'a> {
    pub grant: &'a Grant,
    pub owner: OwnerId,
    pub ttl: Duration,
}

impl Renewal<'_> {
    /// Whether the hold is held once, and every request for it sets the same lease.
    fn is_plain(&self) -> bool {
        self.grant.is_plain && self.grant.holds.len() == 1
    }
}

/// What a release has to do besides freeing the lock.
pub(crate) struct ReleaseArguments<'a> {
    /// What is left of `min_hold`.
    pub keep: Duration,
    /// An attempt may still arrive.
    pub needs_tombstone: bool,
    /// The record of the token may have expired during the hold.
    pub is_old: bool,
    /// The owner's number is that of a ticket.
    pub is_ticket: bool,
    pub ending: &'a Ending,
}

pub(crate) struct RequestBuilder {
    /// Until it is known not to be one, the server is taken for a Cluster.
    pub is_cluster: bool,
    uuid: String,
    /// "<pid> <host>", as stored with a hold.
    holder: String,
    prefix: String,
    replicas: Option<u32>,
    replica_timeout: Duration,
}

impl RequestBuilder {
    pub fn new(config: &ClientConfig, uuid: String, pid: u32, host: &str) -> Self {
        Self {
            is_cluster: true,
            uuid,
            holder: format!("{pid} {}", host.replace(char::is_control, "?")),
            prefix: config.prefix.clone(),
            replicas: config.replicas,
            replica_timeout: config.replica_timeout,
        }
    }

    /// How to wait for replicas. A short `lease` has to leave time for two waits that come up short, and then for
    /// a witness.
    pub fn ack(&self, lease: Duration) -> Option<Ack> {
        let longest = if self.replicas.is_some() { Duration::MAX } else { lease.max(SHORT_LEASE) / 8 };
        (self.replicas != Some(0)).then_some(Ack { timeout: self.replica_timeout.min(longest) })
    }

    /// With `claims` unset this is a heartbeat. `place` is zero for a caller that will not wait.
    pub fn acquire(
        &self,
        name: &Name,
        owner: OwnerId,
        place: Duration,
        claims: bool,
        writer: Option<OwnerId>,
    ) -> Request {
        let spec = &name.spec;
        let lane = if claims { Lane::Caller } else { Lane::Watchdog };
        let scripts = spec.family().scripts();
        let script = match (&spec.entry, &scripts.tickets) {
            (Entry::Campaign(_), _) => &scripts::CAMPAIGN,
            (Entry::Ticket(_), Some([_, adopt])) => adopt,
            _ => &scripts.acquire,
        };
        let mut request = self.keys(script, lane, spec.family(), name, true);
        self.push_owner(&mut request, owner);
        self.push_details(&mut request, &spec.label_line, &spec.want, place);
        request.push_number(if claims { millis(spec.ttl.max(spec.min_hold)) } else { 0 });
        match (spec.access, writer) {
            (Access::Once(terms), _) => terms.push_for_acquire(&mut request, &spec.request_line),
            (_, Some(writer)) => self.push_owner(&mut request, writer),
            (_, None) => {}
        }
        match &spec.entry {
            Entry::Campaign(value) if claims => _ = request.push("").push(value),
            Entry::Ticket(id) => _ = request.push(id),
            Entry::Campaign(_) | Entry::Queue => {}
        }
        request
    }

    /// Only plain locks may be more than one.
    pub fn renew(&self, renewals: &[Renewal<'_>]) -> Option<Request> {
        let (first, others) = renewals.split_first()?;
        let family = first.grant.name.spec.family();
        if !others.is_empty() && renewals.iter().all(|renewal| renewal.is_plain() && renewal.ttl == first.ttl)
        {
            return Some(self.renew_plain(renewals, first.ttl));
        }
        let mut request =
            self.keys(&family.scripts().renew, Lane::Watchdog, family, &first.grant.name, false);
        for other in others {
            request.push_key(&[&other.grant.name.target().key]);
        }
        for &Renewal { grant, owner, ttl } in renewals {
            if family == Family::Lock {
                self.push_owner(&mut request, owner);
            } else {
                self.push_caller(&mut request, owner, &grant.name.spec.want);
            }
            request.push_number(grant.token).push_number(millis(ttl)).push_number(grant.holds.len() as u64);
        }
        Some(request)
    }

    fn renew_plain(&self, renewals: &[Renewal<'_>], ttl: Duration) -> Request {
        let mut request = Request::new(&scripts::RENEW_MANY, Lane::Watchdog);
        for renewal in renewals {
            request.push_key(&[&renewal.grant.name.target().key]);
        }
        request.push_number(millis(ttl));
        for renewal in renewals {
            self.push_owner(&mut request, renewal.owner);
            request.push_number(renewal.grant.token);
        }
        request
    }

    pub fn release(
        &self,
        name: &Name,
        owner: OwnerId,
        lane: Lane,
        arguments: &ReleaseArguments<'_>,
    ) -> Request {
        let family = name.spec.family();
        let script = if name.spec.is_election() { &scripts::RESIGN } else { &family.scripts().release };
        let mut request = self.keys(script, lane, family, name, true);
        if arguments.is_ticket {
            self.push_ticket(&mut request, owner);
        } else {
            self.push_owner(&mut request, owner);
        }
        self.push_details(&mut request, &name.spec.label_line, &name.spec.want, Duration::ZERO);
        // Without these arguments a hold takes its short path.
        if family == Family::Once
            || arguments.needs_tombstone
            || arguments.is_old
            || !arguments.keep.is_zero()
        {
            let tombstone = TOMBSTONE * u32::from(arguments.needs_tombstone);
            request.push_number(millis(arguments.keep)).push_number(millis(tombstone));
        } else if !name.spec.is_election() {
            request.sharing = Some(family.sharing()[1]);
        }
        if let Access::Once(terms) = name.spec.access {
            let length = terms.push_for_release(&mut request, arguments.ending);
            request.sharing = Some(family.sharing()[1]).filter(|_| length <= LARGEST_SHARED_RESULT);
        }
        request
    }

    pub fn detach(
        &self,
        name: &Name,
        owner: OwnerId,
        ticket: OwnerId,
        keep: Duration,
        needs_tombstone: bool,
    ) -> Option<Request> {
        let family = name.spec.family();
        let [script, _] = known!(&family.scripts().tickets);
        let mut request = self.keys(script, Lane::Caller, family, name, true);
        self.push_owner(&mut request, owner);
        self.push_details(&mut request, &name.spec.label_line, &name.spec.want, Duration::ZERO);
        request.push_number(millis(keep)).push_number(millis(TOMBSTONE * u32::from(needs_tombstone)));
        self.push_ticket(&mut request, ticket);
        request.ack = self.ack(name.spec.watchdog_timeout);
        Some(request)
    }

    pub fn leader(&self, name: &Name, lane: Lane) -> Request {
        let mut request = Request::new(&scripts::LEADER, lane);
        request.push_key(&[&name.target().key]);
        request
    }

    /// Looks for the field that shows a hold.
    pub fn check(&self, name: &Name, owner: OwnerId) -> Request {
        let (mut request, owner) = (Request::new(&scripts::CHECK, Lane::Watchdog), self.owner_id(owner));
        request.push_key(&[&name.target().key]);
        match name.spec.access {
            Access::Once(_) => request.push("owner").push(&owner),
            Access::Hold(Kind::Write) => request.push_joined(&[&owner, ":write"]).push(""),
            Access::Hold(_) => request.push(&owner).push(""),
        };
        request.sharing = Some(&scripts::CHECK_EACH);
        request
    }

    /// `result` is what to resolve a `once` key with.
    pub fn force(
        &self,
        name: &Name,
        family: Family,
        owner: OwnerId,
        options: &ForceOptions,
        result: Option<&str>,
    ) -> Request {
        let mut request = self.keys(&family.scripts().force, Lane::Caller, family, name, true);
        self.push_caller(&mut request, owner, "-");
        request.push_number(millis(FORCE_RETRIES * 2));
        match options.token {
            Some(token) => request.push_number(token),
            None => request.push(""),
        };
        request.push(options.holder_id.as_deref().unwrap_or("")).push_number(options.foreign);
        if let Some(result) = result {
            request.push(result).ack = self.ack(name.spec.ttl);
        }
        request
    }

    pub fn status(&self, name: &Name, family: Family) -> Request {
        let mut request = self.keys(&family.scripts().status, Lane::Caller, family, name, false);
        request.push_key(&name.target().companion(&self.prefix, NOTES));
        self.push_queue_keys(&mut request, family, name);
        self.push_caller(&mut request, OwnerId(0), "-");
        request
    }

    pub fn note(&self, name: &Name, old: &str, new: &str) -> Request {
        let mut request = Request::new(&scripts::NOTE, Lane::Watchdog);
        request.push_key(&[&name.target().key]).push_key(&name.target().companion(&self.prefix, NOTES));
        request.push(old).push(new).push_number(millis(note::LIFETIME));
        request
    }

    pub fn ping(&self) -> Request {
        let mut request = Request::new(&scripts::PING, Lane::Caller);
        request.push_key(&[&self.prefix, "watchlock:ping"]);
        request
    }

    /// The keys that a hold always has and then, `with_queue`, those that come and go.
    fn keys(
        &self,
        script: &'static Script,
        lane: Lane,
        family: Family,
        name: &Name,
        with_queue: bool,
    ) -> Request {
        let (target, prefix) = (name.target(), &self.prefix);
        let kind = family.role_prefix();
        let mut request = Request::new(script, lane);
        request.push_key(&[&target.key]);
        if !kind.is_empty() {
            request.push_key(&target.companion(prefix, [kind, "leases"]));
            request.push_key(&target.companion(prefix, [kind, "holders"]));
        }
        if with_queue {
            self.push_queue_keys(&mut request, family, name);
        }
        request
    }

    fn push_queue_keys(&self, request: &mut Request, family: Family, name: &Name) {
        let kind = family.role_prefix();
        for role in [[kind, "queue"], [kind, "deadlines"], ["", "token"]] {
            request.push_key(&name.target().companion(&self.prefix, role));
        }
    }

    fn push_caller(&self, request: &mut Request, owner: OwnerId, want: &str) {
        self.push_owner(request, owner);
        self.push_details(request, "", want, Duration::ZERO);
    }

    /// The arguments that `common.lua` reads after the owner id.
    fn push_details(&self, request: &mut Request, label_line: &str, want: &str, place: Duration) {
        let (sharded, mut digits) = (if self.is_cluster { "1 " } else { "0 " }, itoa::Buffer::new());
        let details = [sharded, digits.format(millis(place)), " ", want, " ", &self.prefix];
        request.push_joined(&[&self.holder, label_line]).push_joined(&details);
    }

    fn push_owner(&self, request: &mut Request, owner: OwnerId) {
        request.push_joined(&[&self.uuid, ":", itoa::Buffer::new().format(owner.0)]);
    }

    fn push_ticket(&self, request: &mut Request, ticket: OwnerId) {
        request.push_joined(&[&self.owner_id(ticket), ID_SUFFIX]);
    }

    /// This process, as stored with a hold.
    pub fn process(&self) -> &str {
        &self.holder
    }

    pub fn owner_id(&self, owner: OwnerId) -> String {
        [self.uuid.as_str(), ":", itoa::Buffer::new().format(owner.0)].concat()
    }

    /// The number in an owner id, if it is one of this client's.
    pub fn own_id(&self, owner: &str) -> Option<OwnerId> {
        owner.strip_prefix(self.uuid.as_str())?.strip_prefix(':')?.parse().ok().map(OwnerId)
    }
}
