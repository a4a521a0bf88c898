//! A status or a listing, which may take several rounds of requests.
//!
//! A listing first scans each primary. Both then read whatever the waiters that they have found say that they hold, and
//! so on, which leads round any deadlock. Names are read at different moments, so a cycle counts only if a second
//! reading finds the same waiters in it.

mod deadlock;
pub(crate) mod note;
mod report;
pub(crate) mod scan;
pub(crate) mod snapshot;
pub(crate) mod sorting;
pub(crate) mod status;

use rustc_hash::FxHashMap as Map;

use self::deadlock::{WaiterIndex, deadlocks};
use self::scan::Scan;
use self::snapshot::Snapshot;
use crate::inspection::note::Subject;
use crate::inspection::sorting::sorted;
use crate::{Cause, Error, Outcome};

/// How many names are read at a time, so that the client's other calls are not held up for long.
const MAX_READS: usize = 500;

#[derive(Default)]
pub(crate) struct Inspection {
    /// `None` for the status of one name.
    pattern: Option<String>,
    subjects: Map<Subject, Reading>,
    unread: Vec<Subject>,
    scans: Vec<Scan>,
    /// A slot of each primary whose scans have begun.
    scanned: Vec<u16>,
    /// The waiters that the first reading found in cycles.
    suspects: Vec<String>,
    /// How many operations of this round have yet to end.
    pub pending: usize,
}

#[derive(Default)]
struct Reading {
    /// Whether the caller is to be told of it. Others are read because a waiter has noted them.
    is_wanted: bool,
    snapshot: Option<Snapshot>,
}

/// What an inspection needs next.
pub(crate) enum Round {
    Read(Vec<Subject>),
    Scan(Vec<Scan>),
    End(Result<Outcome, Error>),
}

impl Inspection {
    /// The first round is to read the name.
    pub fn of_one(subject: Subject) -> Self {
        let mut inspection = Self::default();
        inspection.subjects.insert(subject, Reading { is_wanted: true, snapshot: None });
        inspection
    }

    /// The first round is any request, by which the transport finds the primaries.
    pub fn matching(pattern: String) -> Self {
        Self { pattern: Some(pattern), ..Self::default() }
    }

    pub fn is_listing(&self) -> bool {
        self.pattern.is_some()
    }

    pub fn take_snapshot(&mut self, snapshot: Snapshot) {
        if self.is_listing() && !snapshot.is_in_use() {
            self.subjects.remove(&snapshot.subject);
            return;
        }
        for queued in &snapshot.queue {
            queued.holds.iter().for_each(|(held, _)| self.add(held.clone(), false));
        }
        let reading = self.subjects.entry(snapshot.subject.clone()).or_default();
        reading.snapshot = Some(snapshot);
    }

    pub fn take_page(&mut self, scan: Scan, page: &str) {
        let (subjects, next) = scan.read(page);
        self.scans.extend(next);
        subjects.into_iter().for_each(|subject| self.add(subject, true));
    }

    fn add(&mut self, subject: Subject, is_wanted: bool) {
        if !self.subjects.contains_key(&subject) {
            self.unread.push(subject.clone());
        }
        self.subjects.entry(subject).or_default().is_wanted |= is_wanted;
    }

    /// Says whether it can do without a name that could not be read. Data, or a key that this user may not touch, is
    /// none of its locks.
    pub fn forgives(&mut self, subject: &Subject, error: &Error) -> bool {
        let is_no_lock =
            matches!(error, Error::InvalidArgument(_)) || error.unavailable_cause() == Some(Cause::KeyDenied);
        let is_needed = !self.is_listing() && self.subjects.get(subject).is_some_and(|it| it.is_wanted);
        self.subjects.remove(subject);
        is_no_lock && !is_needed
    }

    /// `slots` gives one of each primary. It is asked again after the last page, as the Cluster may have grown.
    pub fn next_round(&mut self, prefix: &str, slots: impl FnOnce() -> Vec<u16>) -> Round {
        if !self.unread.is_empty() {
            return Round::Read(self.unread.split_off(self.unread.len().saturating_sub(MAX_READS)));
        }
        if let Some(pattern) = self.pattern.as_ref().filter(|_| self.scans.is_empty()) {
            for slot in slots() {
                if !self.scanned.contains(&slot) {
                    self.scanned.push(slot);
                    self.scans.extend([false, true].map(|is_once| Scan::new(slot, is_once, prefix, pattern)));
                }
            }
            if self.scanned.is_empty() {
                let message =
                    "cannot list locks, as the Cluster has not named its primaries: allow CLUSTER SLOTS";
                return Round::End(Err(Error::unavailable(Cause::Denied, message)));
            }
        }
        if self.scans.is_empty() { self.conclude() } else { Round::Scan(std::mem::take(&mut self.scans)) }
    }

    /// Takes out the snapshots, in order, with only those of their waiters' holds that were found to be held.
    fn take_found(&mut self) -> Vec<Snapshot> {
        let (mut found, mut held) = (Vec::new(), Vec::new());
        for subject in sorted(self.subjects.keys().cloned().collect()) {
            if let Some(Reading { is_wanted, snapshot: Some(snapshot) }) = self.subjects.remove(&subject) {
                held.extend(snapshot.holders.iter().map(|share| share.id.clone()));
                found.push(Snapshot { is_wanted, ..snapshot });
            }
        }
        let held = sorted(held);
        for queued in found.iter_mut().flat_map(|snapshot| &mut snapshot.queue) {
            queued.holds.retain(|(_, id)| held.binary_search(id).is_ok());
        }
        found
    }

    fn conclude(&mut self) -> Round {
        let found = self.take_found();
        let mut cycles = deadlocks(&found);
        let id_of = |&(index, position): &WaiterIndex| &found[index].queue[position].id;
        if self.suspects.is_empty() && !cycles.is_empty() {
            let waits = cycles.concat();
            self.suspects = sorted(waits.iter().map(|wait| id_of(wait).clone()).collect());
            let mut subjects = sorted(waits.iter().map(|(index, _)| found[*index].subject.clone()).collect());
            subjects.dedup();
            for snapshot in found {
                let (subject, is_wanted) = (snapshot.subject.clone(), snapshot.is_wanted);
                self.subjects.insert(subject, Reading { is_wanted, snapshot: Some(snapshot) });
            }
            return Round::Read(subjects);
        }
        cycles.retain(|cycle| cycle.iter().all(|wait| self.suspects.binary_search(id_of(wait)).is_ok()));
        let mut listing = report::listing(&found, &cycles);
        Round::End(Ok(if self.is_listing() {
            Outcome::Listing(Box::new(listing))
        } else if let Some(status) = listing.locks.pop() {
            Outcome::Status(Box::new(status))
        } else {
            Outcome::OnceStatus(listing.once.pop().map(Box::new))
        }))
    }
}
