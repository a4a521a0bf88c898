//! The keys and arguments of each script.

use std::time::Duration;

use super::grant::Grant;
use super::ids::OwnerId;
use super::name::Name;
use super::operation::Force;
use super::release::{Detach, Granted, Release, Way};
use crate::host::time::millis;
use crate::inspection::note;
use crate::options::Entry;
use crate::primitives::ticket::ID_SUFFIX;
use crate::primitives::{HolderField, Primitive, Renew};
use crate::protocol::scripts;
use crate::{Ack, ClientConfig, Ending, Guard, Instant, Lane, Request, Script};

/// How long a late acquire is kept out.
const TOMBSTONE: Duration = Duration::from_secs(10);
/// Replicas have no less time to acknowledge for a lease that is shorter than this.
const SHORT_LEASE: Duration = Duration::from_secs(1);
/// A release with a larger result gains nothing from sharing a script, and would be copied once more.
const LARGEST_SHARED_RELEASE: usize = 4608;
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
        let spec = &self.grant.name().spec;
        spec.limit.is_none() && spec.min_hold.is_zero() && self.grant.holds().len() == 1
    }
}

pub(crate) struct RequestBuilder {
    /// Until it is known not to be one, the server is taken for a Cluster.
    pub is_cluster: bool,
    broadcasts_releases: bool,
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
            broadcasts_releases: config.broadcast_releases,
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
        under: Option<OwnerId>,
    ) -> Request {
        let spec = &name.spec;
        let lane = if claims { Lane::Caller } else { Lane::Watchdog };
        let mut request = self.with_all_keys(spec.acquire_script(), lane, spec.primitive, name);
        self.push_owner(&mut request, owner);
        self.push_details(&mut request, &spec.label_line, &spec.want, place);
        request.push_number(if claims { millis(spec.ttl.max(spec.min_hold)) } else { 0 });
        let under = under.map(|under| self.owner_id(under));
        match (&spec.entry, &spec.record, &spec.claim_argument) {
            (Entry::Ticket(id), ..) => _ = request.push(id),
            (Entry::Owner(named), ..) => {
                request.push(&under.unwrap_or_default()).push(&named.id).push(named.if_holding.as_str());
            }
            (_, Some(record), _) => record.push_for_acquire(&mut request),
            (.., Some(argument)) if claims => _ = request.push(&under.unwrap_or_default()).push(argument),
            _ => under.into_iter().for_each(|under| _ = request.push(&under)),
        }
        request
    }

    /// There may be more than one only if they [share a script](Grant::shared_renewal).
    pub fn renew(&self, renewals: &[Renewal<'_>]) -> Option<Request> {
        let first = renewals.first()?;
        let (name, is_alike) = (first.grant.name(), |it: &Renewal<'_>| it.is_plain() && it.ttl == first.ttl);
        let (script, are_alike) = match name.spec.renew_script() {
            Renew::Alone(script) => return Some(self.renew_alone(script, first)),
            Renew::Together { alike, .. } if renewals.len() > 1 && renewals.iter().all(is_alike) => {
                (alike, true)
            }
            Renew::Together { any, .. } => (any, false),
        };
        let mut request = Request::new(script, Lane::Watchdog);
        for renewal in renewals {
            request.push_key(&[&renewal.grant.name().target().key]);
        }
        if are_alike {
            request.push_number(millis(first.ttl));
        }
        for &Renewal { grant, owner, ttl } in renewals {
            self.push_owner(&mut request, owner);
            request.push_number(grant.won().token);
            if !are_alike {
                request.push_number(millis(ttl)).push_number(grant.holds().len() as u64);
            }
        }
        Some(request)
    }

    fn renew_alone(&self, script: &'static Script, &Renewal { grant, owner, ttl }: &Renewal<'_>) -> Request {
        let (name, spec) = (grant.name(), &grant.name().spec);
        let mut request = self.with_held_keys(script, Lane::Watchdog, spec.primitive, name);
        if spec.has_owner() {
            self.push_queue_keys(&mut request, spec.primitive, name);
        }
        request.push(&self.holder_id(name, owner));
        self.push_details(&mut request, "", &spec.want, Duration::ZERO);
        request
            .push_number(grant.won().token)
            .push_number(millis(ttl))
            .push_number(grant.holds().len() as u64);
        request
    }

    pub fn release(&self, release: &Release, lane: Lane, now: Instant) -> Request {
        if let Some(granted) = release.granted.filter(|_| !matches!(release.way, Way::Usual)) {
            return self.restore_ending(release, granted, lane, now);
        }
        let (spec, keep) = (&release.name.spec, release.min_hold_left(now));
        let mut request = self.with_all_keys(spec.release_script(), lane, spec.primitive, &release.name);
        match release.is_ticket {
            true => self.push_ticket(&mut request, release.owner),
            false => self.push_owner(&mut request, release.owner),
        }
        self.push_details(&mut request, &spec.label_line, &spec.want, Duration::ZERO);
        // Without these arguments a hold takes its short path.
        let is_usual =
            !(release.needs_tombstone || release.is_old(now) || spec.has_owner()) && keep.is_zero();
        if !is_usual || spec.record.is_some() {
            request
                .push_number(millis(keep))
                .push_number(millis(TOMBSTONE * u32::from(release.needs_tombstone)));
        }
        if let Some(named) = spec.owner() {
            request.push(&named.id).push(&release.used().map(|it| it.token.to_string()).unwrap_or_default());
        }
        if let Some(record) = &spec.record {
            record.push_for_release(&mut request, release.ending.as_ref().unwrap_or(&Ending::Unused));
        }
        if (is_usual || spec.record.is_some()) && request.size() <= LARGEST_SHARED_RELEASE {
            request.sharing = spec.primitive.shared_scripts.releases;
        }
        match release.stores_result() {
            true => request.ack = self.ack(spec.ttl),
            false => request.repeat_for = release.ttl.max(spec.place()),
        }
        request
    }

    /// Puts back a grant that is held.
    pub fn restore(
        &self,
        &Renewal { grant, owner, ttl }: &Renewal<'_>,
        under: Option<OwnerId>,
        now: Instant,
    ) -> Request {
        let (name, won) = (grant.name(), grant.won());
        let ttl = ttl.max(grant.since() + name.spec.min_hold - now);
        let mut request = self.restoring(name, owner, ttl, under, Lane::Watchdog);
        request.push_number(won.token).push_number(won.attempt).push("0").push("0").push("0");
        name.spec.record.as_ref().inspect(|record| record.push_for_acquire(&mut request));
        request.guard = Guard::Restores(grant.era());
        request
    }

    /// Puts back how a grant has ended.
    fn restore_ending(&self, release: &Release, granted: Granted, lane: Lane, now: Instant) -> Request {
        let spec = &release.name.spec;
        let (guard, age) = match release.way {
            Way::Usual | Way::Paused => (Guard::None, Duration::ZERO),
            Way::Missing => (Guard::Restores(granted.era), Duration::ZERO),
            Way::Lapsed => (Guard::Repeats(granted.era), Duration::ZERO),
            Way::Repeat { era, ended_at, .. } => (Guard::Repeats(era), now - ended_at),
        };
        let ttl = if release.ends_grant() { Duration::ZERO } else { Duration::from_millis(1) };
        let mut request = self.restoring(&release.name, release.owner, ttl, None, lane);
        request.push_number(granted.token).push_number(granted.attempt);
        for time in [release.min_hold_left(now), TOMBSTONE * u32::from(release.needs_tombstone), age] {
            request.push_number(millis(time));
        }
        if let Some(record) = &spec.record {
            record.push_for_acquire(&mut request);
            record.push_for_release(&mut request, release.ending.as_ref().unwrap_or(&Ending::Unused));
        }
        request.sharing =
            spec.primitive.shared_scripts.restores.filter(|_| request.size() <= LARGEST_SHARED_RELEASE);
        (request.guard, request.ack) = (guard, self.ack(spec.ttl).filter(|_| release.owes_result()));
        request
    }

    /// The first arguments of `restoring.lua`.
    fn restoring(
        &self,
        name: &Name,
        owner: OwnerId,
        ttl: Duration,
        under: Option<OwnerId>,
        lane: Lane,
    ) -> Request {
        let spec = &name.spec;
        let mut request = self.with_all_keys(spec.primitive.scripts.restore, lane, spec.primitive, name);
        self.push_owner(&mut request, owner);
        self.push_details(&mut request, &spec.label_line, &spec.want, Duration::ZERO);
        request.push_number(millis(ttl)).push(&under.map(|under| self.owner_id(under)).unwrap_or_default());
        request.push(spec.claim_argument.as_deref().unwrap_or_default()).push(&self.holder_id(name, owner));
        request
    }

    pub fn detach(&self, detach: &Detach) -> Option<Request> {
        let Release { name, owner, needs_tombstone, .. } = detach.current();
        let (spec, script) = (&name.spec, name.spec.primitive.scripts.transfers?.detach);
        let mut request = self.with_all_keys(script, Lane::Caller, spec.primitive, name);
        self.push_owner(&mut request, *owner);
        self.push_details(&mut request, &spec.label_line, &spec.want, Duration::ZERO);
        request.push_number(millis(detach.keep)).push_number(millis(TOMBSTONE * u32::from(*needs_tombstone)));
        self.push_ticket(&mut request, detach.ticket);
        (request.ack, request.guard) = (self.ack(spec.watchdog_timeout), Guard::None);
        Some(request)
    }

    pub fn question(&self, name: &Name, script: &'static Script, lane: Lane) -> Request {
        let mut request = Request::new(script, lane);
        request.push_key(&[&name.target().key]);
        request
    }

    /// Looks for the field that shows a hold.
    pub fn check(&self, name: &Name, owner: OwnerId) -> Request {
        let (mut request, id) =
            (self.question(name, scripts::CHECK, Lane::Watchdog), self.holder_id(name, owner));
        match name.spec.primitive.keys.holder_field {
            HolderField::IdThen(suffix) => request.push_joined(&[&id, suffix]).push(""),
            HolderField::ValueOf(field) => request.push(field).push(&id),
        };
        request.sharing = Some(scripts::CHECK_EACH);
        request
    }

    pub fn force(&self, Force { name, primitive, owner, options, result, .. }: &Force) -> Request {
        let mut request = self.with_all_keys(primitive.scripts.force, Lane::Caller, primitive, name);
        self.push_owner(&mut request, *owner);
        self.push_details(&mut request, "", "-", Duration::ZERO);
        request.push_number(millis(FORCE_RETRIES * 2));
        request.push(&options.token.map(|token| token.to_string()).unwrap_or_default());
        request.push(options.holder_id.as_deref().unwrap_or("")).push_number(options.foreign);
        if let Some(result) = result {
            request.push(result).ack = self.ack(name.spec.ttl);
        }
        request
    }

    pub fn status(&self, name: &Name, primitive: &Primitive) -> Request {
        let mut request = self.with_held_keys(primitive.scripts.status, Lane::Caller, primitive, name);
        request.push_key(&name.target().companion(&self.prefix, NOTES));
        self.push_queue_keys(&mut request, primitive, name);
        self.push_owner(&mut request, OwnerId(0));
        self.push_details(&mut request, "", "-", Duration::ZERO);
        request
    }

    pub fn note(&self, name: &Name, old: &str, new: &str) -> Request {
        let mut request = self.question(name, scripts::NOTE, Lane::Watchdog);
        request.push_key(&name.target().companion(&self.prefix, NOTES));
        request.push(old).push(new).push_number(millis(note::LIFETIME));
        request
    }

    pub fn ping(&self) -> Request {
        let mut request = Request::new(scripts::PING, Lane::Caller);
        request.push_key(&[&self.prefix, "watchlock:ping"]);
        request
    }

    /// The keys that a hold always has.
    fn with_held_keys(
        &self,
        script: &'static Script,
        lane: Lane,
        primitive: &Primitive,
        name: &Name,
    ) -> Request {
        let mut request = self.question(name, script, lane);
        request.is_for_record = name.spec.record.is_some();
        for role in primitive.keys.roles {
            request.push_key(&name.target().companion(&self.prefix, [primitive.keys.role_prefix, role]));
        }
        request
    }

    /// Those, and then the keys of the queue and the token, with which a script may grant.
    fn with_all_keys(
        &self,
        script: &'static Script,
        lane: Lane,
        primitive: &Primitive,
        name: &Name,
    ) -> Request {
        let mut request = self.with_held_keys(script, lane, primitive, name);
        self.push_queue_keys(&mut request, primitive, name);
        request.guard = Guard::MayGrant;
        request
    }

    fn push_queue_keys(&self, request: &mut Request, primitive: &Primitive, name: &Name) {
        let own = primitive.keys.role_prefix;
        for role in [[own, "queue"], [own, "deadlines"], ["", "token"]] {
            request.push_key(&name.target().companion(&self.prefix, role));
        }
    }

    /// The arguments that `common.lua` reads after the owner id.
    fn push_details(&self, request: &mut Request, label_line: &str, want: &str, place: Duration) {
        let flags = match (self.is_cluster, self.broadcasts_releases) {
            (true, false) => "4 ",
            (true, true) if !request.is_for_record => "1 ",
            _ => "0 ",
        };
        let mut digits = itoa::Buffer::new();
        let details = [flags, digits.format(millis(place)), " ", want, " ", &self.prefix];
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

    /// The id under which Redis keeps a grant.
    pub fn holder_id(&self, name: &Name, owner: OwnerId) -> String {
        name.spec.owner().map_or_else(|| self.owner_id(owner), |named| named.id.to_string())
    }

    /// The number in an owner id, if it is one of this client's.
    pub fn own_id(&self, owner: &str) -> Option<OwnerId> {
        owner.strip_prefix(self.uuid.as_str())?.strip_prefix(':')?.parse().ok().map(OwnerId)
    }
}
