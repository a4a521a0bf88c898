//! Which of the requests on a connection [share a script](crate::protocol::sharing).
//!
//! A proxy may run a script on the server of its first key, where the other names would seem to be free. So several
//! names share one only within a Cluster's slot, or once the address has been proved to lead to a single server.

use rustc_hash::FxHashMap;

use super::config::Discovery;
use super::connection::{Awaited, Job, Question};
use super::driver::{ConnectionId, Driver, Value};
use super::errors::Refusal;
use super::state::Router;
use super::topology::ServerId;
use crate::protocol::scripts;
use crate::{Failure, Lane, Request, slot_of};

/// A proxy that sends a tenth of all keys to other servers escapes this many probes once in 700,000 tries.
const PROBES: u32 = 128;

/// What jobs must have in common to share a script: its name, their arguments, and their key or slot.
type Group<'a> = ((&'static str, usize, Option<&'a str>), Option<&'a str>, u16);

impl<D: Driver> Router<D> {
    /// Whether every key is known to lead to the same process. Asking for the first time sets the proof going.
    pub(super) fn is_one_server(&mut self, id: ServerId) -> bool {
        let server = &self.servers[id];
        let may_be = server.info.as_ref().is_some_and(|info| info.run_id.is_some() && info.allows_wait);
        if !may_be || self.topology.is_cluster() || self.target.discovery == Discovery::Proxy {
            return false;
        }
        server.is_one_server.unwrap_or_else(|| {
            self.ask(id, Question::Probes);
            false
        })
    }

    /// Each probe asks which process it runs on. It has two keys, so a proxy that checks slots refuses it.
    pub(super) fn send_probes(&mut self, id: ConnectionId) {
        let Some(connection) = self.connections.get_mut(&id) else { return };
        for number in 1..=PROBES {
            let mut probe = Request::new(scripts::PROBE, Lane::Watchdog);
            for key in [number, 0] {
                // Some proxies' hashes barely change with the last digit of a key.
                let spread = key.wrapping_mul(2_654_435_761);
                probe.push_key(&[
                    &self.config.prefix,
                    itoa::Buffer::new().format(spread),
                    ":watchlock:probe",
                ]);
            }
            self.driver.send_script(id, &probe, true);
            let awaited =
                if number < PROBES { Awaited::Part } else { Awaited::Answer(Question::Probes, self.now) };
            connection.expect(awaited, self.now);
        }
    }

    pub(super) fn on_probes(&mut self, id: ServerId, answers: &[Value]) {
        let server = &mut self.servers[id];
        if let Some(run_id) = server.info.as_ref().and_then(|info| info.run_id.as_deref()) {
            server.is_one_server = Some(answers.iter().all(|answer| answer.text() == Some(run_id)));
        }
    }

    /// Takes the jobs that can share scripts out of `jobs`, in groups.
    pub(super) fn take_groups(&mut self, server: ServerId, jobs: &mut Vec<Box<Job>>) -> Vec<Vec<Box<Job>>> {
        let sharing_of = |job: &Job| job.request.sharing.filter(|_| job.server.is_none());
        if jobs.iter().filter_map(|job| sharing_of(job)).nth(1).is_none() {
            return Vec::new();
        }
        let has_several_names =
            jobs.iter().filter_map(|job| sharing_of(job)).any(|sharing| !sharing.is_for_one_name());
        let (is_one_server, is_cluster) =
            (has_several_names && self.is_one_server(server), self.topology.is_cluster());
        let mut groups = group(jobs, is_one_server, is_cluster);
        let mut has_other_way = false;
        for job in jobs.iter_mut() {
            job.request.sharing = job.request.sharing.and_then(|sharing| sharing.otherwise);
            has_other_way |= job.request.sharing.is_some();
        }
        if has_other_way {
            groups.append(&mut self.take_groups(server, jobs));
        }
        groups
    }

    /// Takes the reply to a script that the next `count` jobs on a connection shared.
    pub(super) fn on_shared_reply(
        &mut self,
        id: ConnectionId,
        server: ServerId,
        count: usize,
        value: &Value,
    ) {
        let sharing = self.connections.get(&id).and_then(|connection| match connection.awaited.front() {
            Some(Awaited::Script { job, .. }) => job.request.sharing,
            _ => None,
        });
        let mut replies = sharing.zip(value.text()).and_then(|(sharing, text)| sharing.split(text, count));
        let error = value.error().unwrap_or("ERR unexpected reply to a shared script");
        for _ in 0..count {
            let Some(connection) = self.connections.get_mut(&id) else { return };
            let Some(Awaited::Script { mut job, has_wait }) = connection.awaited.pop_front() else { return };
            connection.unanswered -= 1;
            match replies.as_mut().and_then(Iterator::next) {
                Some(Some(text)) => self.on_script_reply(id, server, job, has_wait, text.into()),
                Some(None) => {
                    job.request.sharing = None;
                    self.incoming.push(job);
                }
                None if matches!(Refusal::of(error), Refusal::NoScript | Refusal::Moved | Refusal::Ask) => {
                    self.on_script_error(id, server, job, error);
                }
                // The error may be another request's, so it is not final. The engine asks again, alone.
                None => self.fail([job], &Failure { is_final: false, ..Failure::from_server(error) }),
            }
        }
    }
}

/// Takes the groups of two or more out of `jobs`.
fn group(jobs: &mut Vec<Box<Job>>, is_one_server: bool, is_cluster: bool) -> Vec<Vec<Box<Job>>> {
    // Each job's group by its number, and the size of each.
    let (mut numbers, mut sizes) = (Vec::with_capacity(jobs.len()), Vec::<usize>::new());
    let mut open = FxHashMap::<Group<'_>, usize>::default();
    for job in jobs.iter() {
        let sharing = job.request.sharing.filter(|_| job.server.is_none());
        numbers.push(sharing.zip(group_of(&job.request, is_one_server, is_cluster)).map(
            |(sharing, group)| {
                let number = open.entry(group).or_insert(sizes.len());
                if sizes.get(*number).is_none_or(|size| *size == sharing.limit) {
                    *number = sizes.len();
                    sizes.push(0);
                }
                sizes[*number] += 1;
                *number
            },
        ));
    }
    let mut groups: Vec<_> =
        sizes.iter().map(|&size| Vec::with_capacity(if size > 1 { size } else { 0 })).collect();
    let is_shared = |number: &usize| sizes[*number] > 1;
    let mut are_shared = numbers.iter().map(|number| number.as_ref().is_some_and(is_shared));
    let shared = jobs.extract_if(.., |_| are_shared.next() == Some(true));
    for (job, number) in shared.zip(numbers.iter().copied().flatten().filter(is_shared)) {
        groups[number].push(job);
    }
    groups.retain(|group| !group.is_empty());
    groups
}

fn group_of(request: &Request, is_one_server: bool, is_cluster: bool) -> Option<Group<'_>> {
    let sharing = request.sharing?;
    let (name, slot) = match () {
        () if sharing.is_for_one_name() => (Some(request.key()), 0),
        () if is_one_server => (None, 0),
        () if is_cluster => (None, slot_of(request.key())),
        () => return None,
    };
    Some((sharing.likeness(request), name, slot))
}
