//! The releases that have lately counted, for a server that turns out to lack them.
//!
//! Those that wrote a record are kept apart from the rest, which would otherwise crowd them out.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use super::ids::OwnerId;
use super::name::Name;
use super::release::{Granted, Release};
use crate::primitives::BareRecord;
use crate::{ClientConfig, Ending, Era, Instant};

/// How long a record is remembered.
pub(crate) const JOURNAL_LIFETIME: Duration = Duration::from_secs(600);
/// The memory for whole records. Of older ones only the key is kept.
const MAX_BYTES: usize = 8 * 1024 * 1024;
/// About what a whole record takes beside its result.
const RECORD_BYTES: usize = 1024;
const MAX_RECORDS: usize = 50_000;
/// A hold that comes back only makes others wait for its lease, so fewer releases are kept.
const MAX_RELEASES: usize = 4096;

#[derive(Default)]
pub(crate) struct Journal {
    records: Ring,
    releases: Ring,
    /// The number of the oldest record that is whole, and the size of those from there on.
    first_whole: u64,
    bytes: usize,
}

#[derive(Clone, Copy)]
pub(crate) enum EntryId {
    Record(u64),
    Release(u64),
}

/// Entries, oldest first, with numbers that stay.
#[derive(Default)]
struct Ring {
    entries: VecDeque<Entry>,
    first: u64,
    /// Those that have yet to be repeated.
    unrepeated: Range<u64>,
}

struct Entry {
    ended_at: Instant,
    until: Instant,
    /// The last in which it is known to have counted.
    era: Era,
    content: Content,
}

enum Content {
    Whole(Box<Release>),
    /// A run whose outcome is no longer known.
    Key(Box<(BareRecord, OwnerId, Granted)>),
    Nothing,
}

impl Ring {
    fn end(&self) -> u64 {
        self.first + self.entries.len() as u64
    }

    fn get_mut(&mut self, number: u64) -> Option<&mut Entry> {
        self.entries.get_mut(usize::try_from(number.checked_sub(self.first)?).ok()?)
    }

    /// Removes the oldest, if it is past its time or there are more than `most`.
    fn pop_old(&mut self, most: usize, now: Instant) -> Option<Entry> {
        self.entries.front().filter(|entry| entry.until <= now || self.entries.len() > most)?;
        self.first += 1;
        self.entries.pop_front()
    }
}

impl Content {
    fn bytes(&self) -> usize {
        let Self::Whole(release) = self else { return 0 };
        RECORD_BYTES + release.ending.as_ref().map_or(0, Ending::result_bytes)
    }

    fn into_key(self) -> Self {
        let Self::Whole(release) = self else { return self };
        let may_have_had_effect = !matches!(release.ending, None | Some(Ending::Retryable | Ending::Unused));
        match release.name.spec.record.as_ref().zip(release.granted).filter(|_| may_have_had_effect) {
            Some((record, granted)) => {
                Self::Key(Box::new((record.bare(&release.name.spec), release.owner, granted)))
            }
            None => Self::Nothing,
        }
    }
}

impl Journal {
    pub fn add(&mut self, release: Release, era: Era, now: Instant) {
        let (until, has_record) =
            (now + release.lifetime().min(JOURNAL_LIFETIME), release.name.spec.record.is_some());
        let entry = Entry { ended_at: now, until, era, content: Content::Whole(Box::new(release)) };
        if !has_record {
            self.releases.entries.push_back(entry);
            while self.releases.pop_old(MAX_RELEASES, now).is_some() {}
            return;
        }
        self.bytes += entry.content.bytes();
        self.records.entries.push_back(entry);
        while let Some(old) = self.records.pop_old(MAX_RECORDS, now) {
            self.bytes -= old.content.bytes();
        }
        self.first_whole = self.first_whole.max(self.records.first);
        while self.bytes > MAX_BYTES
            && let Some(oldest) = self.records.get_mut(self.first_whole)
        {
            self.bytes -= oldest.content.bytes();
            oldest.content = std::mem::replace(&mut oldest.content, Content::Nothing).into_key();
            self.first_whole += 1;
        }
    }

    /// Drops what it has of a record that has been removed on purpose.
    pub fn forget(&mut self, key: &str) {
        for entry in &mut self.records.entries {
            let is_its = match &entry.content {
                Content::Whole(release) => release.name.text() == key,
                Content::Key(bare) => bare.0.key() == key,
                Content::Nothing => false,
            };
            if is_its {
                self.bytes -= std::mem::replace(&mut entry.content, Content::Nothing).bytes();
            }
        }
    }

    /// Makes every entry due to be repeated.
    pub fn rewind(&mut self) {
        for ring in [&mut self.records, &mut self.releases] {
            ring.unrepeated = ring.first..ring.end();
        }
    }

    /// The next release to repeat. Records come first, and of those the newest, whose retries are likeliest.
    pub fn next(&mut self, config: &ClientConfig, now: Instant) -> Option<Release> {
        loop {
            let record = self.records.unrepeated.next_back().map(EntryId::Record);
            let id = record.or_else(|| self.releases.unrepeated.next_back().map(EntryId::Release))?;
            let Some(entry) = self.entry(id).filter(|entry| now < entry.until) else { continue };
            let release = match &entry.content {
                Content::Whole(release) => (**release).clone(),
                Content::Key(bare) => {
                    let Some(spec) = bare.0.spec(config) else { continue };
                    let release = Release::undoing(Name { spec, index: 0 }, bare.1, false);
                    Release { granted: Some(bare.2), ending: Some(Ending::Interrupted), ..release }
                }
                Content::Nothing => continue,
            };
            return Some(release.repeated(id, entry.era, entry.ended_at));
        }
    }

    /// A server of this era has it now.
    pub fn confirm(&mut self, id: EntryId, era: Era) {
        if let Some(entry) = self.entry(id) {
            entry.era = entry.era.max(era);
        }
    }

    fn entry(&mut self, id: EntryId) -> Option<&mut Entry> {
        match id {
            EntryId::Record(number) => self.records.get_mut(number),
            EntryId::Release(number) => self.releases.get_mut(number),
        }
    }
}
