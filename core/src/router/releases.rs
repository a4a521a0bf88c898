//! Releases wait for no replica, so a failover can undo them. Each is remembered until the replicas have it or what
//! it removed would have expired, and is repeated on a new primary.

use std::time::Duration;

use super::connection::{Job, Origin};
use super::discovery::PAUSE;
use super::driver::Driver;
use super::replicas::Release;
use super::state::Router;
use super::topology::ServerId;
use super::upkeep::BUSY_INTERVAL;
use crate::{Instant, Lane, Request};

/// Past this many for one server, later ones are not remembered. They only pile up while no replica acknowledges,
/// and then the replicas lack the later holds too.
const MAX_REMEMBERED: usize = 16 * 1024;
/// A busy client's next grant shows that the replicas have its releases. After this long, a barrier has to.
const UNCONFIRMED: Duration = Duration::from_millis(200);

impl<D: Driver> Router<D> {
    pub(super) fn remember_release(
        &mut self,
        server: ServerId,
        job: Box<Job>,
        sequence: u64,
        is_retired: bool,
    ) {
        let replicas = &mut self.servers[server].replicas;
        if job.request.repeat_for.is_zero() || !replicas.were_seen {
            return;
        }
        let until =
            if let Origin::Repeat(until) = job.origin { until } else { self.now + job.request.repeat_for };
        if is_retired {
            self.repeat_later(job.request, until);
        } else if replicas.releases.len() < MAX_REMEMBERED {
            replicas.releases.push_back(Release {
                request: job.request,
                sequence,
                answered_at: self.now,
                until,
            });
            self.look_within(BUSY_INTERVAL);
        }
    }

    pub(super) fn repeat_later(&mut self, request: Request, until: Instant) {
        // One that has only just lost its server goes at once; one that has failed again, after a pause.
        self.look_within(if request.lane == Lane::Caller { Duration::ZERO } else { PAUSE });
        self.repeats.push((request, until));
    }

    pub(super) fn send_repeats(&mut self) {
        for (mut request, until) in std::mem::take(&mut self.repeats) {
            if self.now < until {
                request.lane = Lane::Watchdog;
                self.incoming.push(Job::new(request, Origin::Repeat(until)));
            }
        }
    }

    /// Finds out whether the replicas have a server's releases, or whether it is still the primary.
    pub(super) fn confirm_releases(&mut self, server: ServerId) {
        let releases = &mut self.servers[server].replicas.releases;
        while releases.front().is_some_and(|release| release.until <= self.now) {
            releases.pop_front();
        }
        let (Some(oldest), Some(newest)) = (releases.front(), releases.back()) else { return };
        let (age, newest) = (self.now - oldest.answered_at, newest.request.clone());
        self.look_within(BUSY_INTERVAL);
        if age < UNCONFIRMED && !self.is_flushing {
            return;
        }
        self.send_barrier(server, &newest, if self.is_flushing { Duration::ZERO } else { UNCONFIRMED });
        self.refresh_info(server);
        let replicas = &self.servers[server].replicas;
        if age >= UNCONFIRMED * 2 || replicas.available() < self.expected_acks(server) {
            self.rediscover_if_older_than(UNCONFIRMED);
            self.consult(server, self.witness_for(server, false));
        }
    }

    /// Whether nothing more can be done for the releases: the replicas have them, or none can and no other server
    /// has become the primary.
    pub(super) fn are_releases_settled(&self) -> bool {
        let is_repeat = |job: &Job| matches!(job.origin, Origin::Repeat(_));
        let is_settled = |server: ServerId| {
            let replicas = &self.servers[server].replicas;
            let is_hopeless = replicas.available() < self.expected_acks(server)
                && self.is_witnessed(server, self.witness_for(server, false));
            (replicas.releases.is_empty() || is_hopeless)
                && !self.servers[server].waiting.iter().map(Box::as_ref).any(is_repeat)
        };
        self.repeats.is_empty()
            && !self.incoming.iter().chain(&self.unrouted).map(Box::as_ref).any(is_repeat)
            && !self.connections.values().any(|connection| connection.jobs().any(is_repeat))
            && self.server_ids().all(is_settled)
    }
}
