//! Noticing that a primary may lack writes that have counted: it has restarted, has replaced another, or is evicting.
//!
//! Each primary that has taken another's place begins an [`Era`], and the engine puts back what it had from an earlier
//! one. Meanwhile nothing is granted there, so that every client has time to do the same.

use std::time::Duration;

use super::connection::{Job, Origin, Question};
use super::discovery::OPINION_REFRESH;
use super::driver::{Driver, Value};
use super::info::field;
use super::state::{News, Router};
use super::topology::{INFO_REFRESH, ServerId};
use crate::engine::JOURNAL_LIFETIME;
use crate::{Era, Failure, Guard, Instant, Reply};

/// How often a primary that has gone is dialled. It has to be well within a newcomer's pause.
const REDIAL: Duration = Duration::from_millis(200);
/// For how long a write that no replica has acknowledged keeps an idle client looking for a failover.
const UNREPLICATED: Duration = Duration::from_secs(30);
/// A server that is nearly full counts as evicting for this long after it was last found to have.
const EVICTING: Duration = Duration::from_secs(60);
/// A Cluster's primary that has just started answers `INFO`, but refuses every key for this long.
const CLUSTER_START: Duration = Duration::from_secs(2);
const SECOND: Duration = Duration::from_secs(1);

/// What is known of the data at one address.
#[derive(Default)]
pub(super) struct History {
    pub era: Era,
    paused_until: Instant,
    /// `None` until it has been heard from, and again once it has been deposed.
    process: Option<Process>,
    /// What it was when it was deposed, and the last era that had begun by then.
    deposed: Option<(Process, Era)>,
    /// It was a primary when the client first learnt of the topology, and has been ever since.
    pub is_original: bool,
    /// It became a primary just as another ceased to be one. Once restarted, it could not tell that itself.
    pub has_replaced: bool,
    /// When a connection to it last failed.
    pub failed_at: Option<Instant>,
    /// When it last took a write that its replicas may lack.
    pub unreplicated_at: Option<Instant>,
    eviction: Eviction,
}

#[derive(PartialEq)]
struct Process {
    run_id: Option<String>,
    is_replica: bool,
    /// The replication id of the primary that it last took over from.
    predecessor: Option<String>,
}

#[derive(Default)]
struct Eviction {
    policy: Policy,
    count: u64,
    rose_at: Option<Instant>,
    has_room: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Policy {
    #[default]
    Never,
    /// Only keys that have a TTL.
    Volatile,
    AllKeys,
}

impl History {
    pub fn depose(&mut self, last_era: Era) {
        self.is_original = false;
        if let Some(process) = self.process.take() {
            self.deposed = Some((process, last_era));
        }
    }

    fn is_evicting(&self, now: Instant) -> bool {
        let Eviction { policy, rose_at, has_room, .. } = self.eviction;
        policy != Policy::Never && !has_room && rose_at.is_some_and(|at| now - at < EVICTING)
    }

    pub fn reply(&self, text: String) -> Reply {
        Reply { era: self.era, may_evict: self.eviction.policy != Policy::Never, ..text.into() }
    }
}

/// The least time for which a server has been up. It counts whole seconds of its clock.
fn uptime(answers: &[Value]) -> Option<Duration> {
    let seconds = Duration::from_secs(field(answers, "uptime_in_seconds")?.parse().ok()?);
    let micros = field(answers, "server_time_usec").and_then(|time| time.parse::<u64>().ok()).unwrap_or(0);
    Some((seconds + Duration::from_micros(micros % 1_000_000)).saturating_sub(SECOND))
}

impl<D: Driver> Router<D> {
    /// Takes the answers to `INFO`.
    pub(super) fn note_process(
        &mut self,
        id: ServerId,
        answers: &[Value],
        run_id: Option<String>,
        is_replica: bool,
    ) {
        let predecessor = field(answers, "master_replid2");
        let was_never_promoted = predecessor.is_some_and(|id| id.bytes().all(|digit| digit == b'0'));
        let predecessor = predecessor.filter(|_| !was_never_promoted).map(String::from);
        let process = Process { run_id, is_replica, predecessor };
        self.recognise(id, &process);
        let history = &mut self.servers[id].history;
        let is_successor = match &history.process {
            Some(old) => {
                old.run_id != process.run_id
                    || (old.is_replica && !is_replica)
                    || (process.predecessor.is_some() && old.predecessor != process.predecessor)
            }
            // A shard that is added to a Cluster takes nobody's place.
            None => {
                self.topology.is_known()
                    && !history.is_original
                    && !(self.topology.is_cluster() && was_never_promoted && !history.has_replaced)
            }
        };
        let (pause, uptime) = (self.config.restore_pause, uptime(answers));
        // Nothing can be put back until it takes writes, so it counts as up only from then.
        let start =
            if self.topology.is_cluster() && !pause.is_zero() { CLUSTER_START } else { Duration::ZERO };
        let closed_for = uptime.map_or(Duration::ZERO, |uptime| start.saturating_sub(uptime));
        let uptime = uptime.map(|uptime| uptime.saturating_sub(start));
        let pause = if is_successor {
            // One that has only restarted could be reached from the start, unless the client has just failed to.
            let was_reachable =
                was_never_promoted && history.failed_at.is_none_or(|at| self.now - at > SECOND);
            closed_for + pause.saturating_sub(uptime.filter(|_| was_reachable).unwrap_or_default())
        } else if history.process.is_none() {
            // A newcomer cannot tell a first start from a restart, and so gives others less time.
            let pause = pause - SECOND.min(pause / 2);
            closed_for + uptime.map_or(Duration::ZERO, |uptime| pause.saturating_sub(uptime))
        } else {
            Duration::ZERO
        };
        history.paused_until = history.paused_until.max(self.now + pause);
        history.process = Some(process);
        if is_successor {
            self.last_era.0 += 1;
            (history.era, history.eviction) = (self.last_era, Eviction::default());
            // One that has come back may have been replaced meanwhile, and what is put back there is on no replica.
            history.unreplicated_at = Some(self.now);
            self.news.push_back(News::NewServer);
        }
    }

    /// Sentinels may spell one primary's address in several ways. Its history goes with it from one to the next.
    fn recognise(&mut self, id: ServerId, process: &Process) {
        let is_same =
            |(old, era): &(Process, Era)| old.run_id.is_some() && old == process && *era == self.last_era;
        let former = self
            .server_ids()
            .find(|other| self.servers[*other].history.deposed.as_ref().is_some_and(is_same));
        if let Some(former) = former {
            let mut history = std::mem::take(&mut self.servers[former].history);
            history.process = history.deposed.take().map(|(process, _)| process);
            self.servers[id].history = history;
        }
    }

    pub(super) fn note_eviction(&mut self, id: ServerId, answers: &[Value]) {
        let number = |name| field(answers, name).and_then(|text| text.parse::<u64>().ok());
        let (eviction, policy) = (&mut self.servers[id].history.eviction, field(answers, "maxmemory_policy"));
        let count = number("evicted_keys").unwrap_or(0);
        eviction.policy = match policy {
            Some("noeviction") => Policy::Never,
            Some(policy) if policy.starts_with("volatile") => Policy::Volatile,
            None if count == 0 => Policy::Never,
            _ => Policy::AllKeys,
        };
        let room = number("used_memory")
            .zip(number("maxmemory"))
            .map(|(used, most)| most == 0 || used < most / 10 * 9);
        // Where the memory is not reported, keys that were evicted before the first look say nothing of now.
        if count > eviction.count && (room.is_some() || self.servers[id].info.is_some()) {
            self.servers[id].history.eviction.rose_at = Some(self.now);
        }
        let eviction = &mut self.servers[id].history.eviction;
        (eviction.count, eviction.has_room) = (count, room == Some(true));
        if let Some(policy) = policy.filter(|policy| *policy != "noeviction") {
            self.warn_once(format!(
                "Redis has the eviction policy {policy:?}, so it may drop a held lock when memory runs short; \
                 set maxmemory-policy to noeviction"
            ));
        }
    }

    /// Gives a job back if it may run on a server now. Any other is answered here, or waits for news of the server.
    pub(super) fn admit(&mut self, id: ServerId, mut job: Box<Job>) -> Option<Box<Job>> {
        let server = &mut self.servers[id];
        let history = &server.history;
        let is_same_era = matches!(job.request.guard, Guard::Restores(era) if history.era <= era);
        let is_write = job.request.ack.is_some() || job.request.guard != Guard::None;
        let is_stale = server.info.as_ref().is_some_and(|info| self.now - info.asked_at >= INFO_REFRESH * 2);
        let may_begin_run = job.request.is_for_record && job.request.guard == Guard::MayGrant;
        // A replica may be promoted at any moment, and a server may have begun to evict with this very key.
        let needs_news = (is_write && history.process.as_ref().is_some_and(|process| process.is_replica))
            || ((is_same_era || (may_begin_run && is_stale))
                && history.eviction.policy != Policy::Never
                && !history.is_evicting(self.now));
        if needs_news
            && server
                .info
                .as_ref()
                .is_some_and(|info| info.asked_at < *job.held_since.get_or_insert(self.now))
        {
            server.waiting.push(job);
            self.ask(id, Question::Info);
            return None;
        }
        let is_evicting = history.is_evicting(self.now);
        let is_superfluous = match job.request.guard {
            Guard::Repeats(era) => history.era <= era,
            _ => is_same_era && !is_evicting,
        };
        if is_superfluous && job.origin == Origin::Engine {
            self.news.push_back(News::Reply(job.request.id, Ok(String::from("gone").into())));
        } else if job.request.guard == Guard::MayGrant && self.now < history.paused_until {
            let failure = Failure::paused(history.paused_until);
            self.fail([job], &failure);
        } else {
            let allows_eviction = self.config.allows_eviction || self.target.allows_eviction;
            job.request.tell_of_eviction(
                history.eviction.policy == Policy::Volatile,
                is_evicting && !allows_eviction,
            );
            return Some(job);
        }
        None
    }

    /// While the engine may have something to put back, a new primary has to be found at once, and not by the next call.
    pub(super) fn look_for_successors(&mut self) {
        if self.last_request_at.is_none_or(|at| self.now - at > JOURNAL_LIFETIME) {
            return;
        }
        for id in self.topology.primaries().to_vec() {
            let server = &self.servers[id];
            let is_unreplicated =
                server.history.unreplicated_at.is_some_and(|at| self.now - at < UNREPLICATED);
            if server.info.is_none() && (server.history.process.is_some() || !server.history.is_original) {
                self.refresh_info(id);
                self.look_within(REDIAL);
            } else if is_unreplicated {
                self.rediscover_if_older_than(OPINION_REFRESH);
                self.look_within(OPINION_REFRESH);
            }
        }
    }

    pub(super) fn note_failure(&mut self, id: ServerId) {
        self.servers[id].history.failed_at = Some(self.now);
        self.look_within(REDIAL);
    }
}
