//! What one script has said of a name or a `once` key.

use std::time::Duration;

use rustc_hash::FxHashMap as Map;

use crate::inspection::note::{Note, Subject};
use crate::inspection::sorting::sorted;
use crate::inspection::status::parse_ttl;
use crate::protocol::holder::{LABEL_CELL, LABEL_LINE};
use crate::{Holder, HolderStatus, Kind, LockKind, OnceState, OnceStatus, Status, Waiter};

pub(crate) struct Snapshot {
    pub(super) subject: Subject,
    /// Whether the caller has asked about it. Others are read only to find deadlocks.
    pub(super) is_wanted: bool,
    /// As yet without its waiters.
    pub(super) state: State,
    pub(super) holders: Vec<Share>,
    /// In order.
    pub(super) queue: Vec<Queued>,
}

pub(super) enum State {
    Lock(Status),
    Once(Option<OnceStatus>),
}

/// What one holder takes up.
pub(super) struct Share {
    pub id: String,
    /// Of a semaphore.
    pub permits: u64,
    pub is_writer: bool,
}

pub(super) struct Queued {
    pub id: String,
    /// `None` for a `once` key.
    pub want: Option<Kind>,
    pub process: Holder,
    pub waited: Option<Duration>,
    /// What its note says that it holds, and under which owner ids. Some may have ended since.
    pub holds: Vec<(Subject, String)>,
}

impl Snapshot {
    /// Reads the reply of `status.lua` or of `once/status.lua`.
    pub fn parse(subject: Subject, reply: &str) -> Option<Self> {
        let (state, reply) = (State::Once(None), reply.replace(LABEL_LINE, LABEL_CELL));
        let mut it = Self { subject, is_wanted: false, state, holders: Vec::new(), queue: Vec::new() };
        if it.subject.is_once { it.read_once(&reply) } else { it.read_lock(&reply) }?;
        Some(it)
    }

    fn read_lock(&mut self, reply: &str) -> Option<()> {
        use LockKind::{Foreign, Lock, Read, Semaphore, Write};

        let mut lines = reply.split('\n');
        let mut words = lines.next()?.split(' ');
        let word = words.next()?;
        let kind = [Lock, Read, Write, Semaphore, Foreign].into_iter().find(|kind| kind.as_str() == word);
        let time_left = parse_ttl(words.next()?);
        let waiters = words.next()?.parse().ok()?;
        let permits = words.next()?.parse().ok();
        let now_micros: u64 = words.next()?.parse().ok()?;

        let (mut holders, mut positions) = (Vec::new(), Map::<&str, usize>::default());
        for line in lines {
            match line.split_once(' ')? {
                ("waiter", rest) => {
                    positions.insert(rest.split(' ').nth(1)?, self.queue.len());
                    self.queue.push(Queued::parse(rest)?);
                }
                ("note", rest) => {
                    if let Some(note) = Note::parse(rest)
                        && let Some(position) = positions.get(note.owner)
                    {
                        self.queue[*position].holds = note.holds;
                    }
                }
                _ => holders.extend(parse_holder(line)),
            }
        }
        let shares = holders.iter().enumerate().map(|(index, held)| Share {
            id: held.id.clone(),
            permits: held.count,
            is_writer: kind == Some(Write) && index == 0,
        });
        self.holders = shares.collect();
        let token = holders.first().and_then(|first| first.token);
        let status = Status {
            name: self.subject.name.clone(),
            locked: kind.is_some(),
            kind,
            holder: holders.first().and_then(|first| first.holder.clone()),
            hold_count: (holders.iter()).fold(0, |sum, holder| holder.count.saturating_add(sum)),
            token,
            time_left,
            age: token.map(|token| Duration::from_micros(now_micros.saturating_sub(token))),
            waiters,
            permits,
            holders,
            ..Status::default()
        };
        self.state = State::Lock(status);
        Some(())
    }

    fn read_once(&mut self, reply: &str) -> Option<()> {
        use OnceState::{Crashed, Done, Failed, Running, Unstorable};

        if reply == "none" {
            return Some(());
        }
        let mut lines = reply.split('\n');
        let mut words = lines.next()?.split(' ');
        let word = words.next()?;
        let state =
            [Running, Crashed, Failed, Done, Unstorable].into_iter().find(|it| it.as_str() == word)?;
        let (attempt, token) = (words.next()?.parse().ok()?, words.next()?.parse().ok()?);
        let time_left = parse_ttl(words.next()?);
        let age = words.next()?.parse::<u64>().ok()?.saturating_sub(token);
        let runner = Share { id: words.next()?.into(), permits: 1, is_writer: true };
        let (holder, error, request) = (lines.next()?, lines.next()?, lines.next()?.split_once(' '));
        let status = OnceStatus {
            key: self.subject.name.clone(),
            state,
            holder: Holder::parse(holder),
            error: (state == Failed).then(|| error.into()),
            method: request.map(|(method, _)| method.into()),
            path: request.map(|(_, path)| path.into()),
            token,
            attempt,
            age: Some(Duration::from_micros(age)),
            time_left,
            waiting: Vec::new(),
            deadlocks: Vec::new(),
        };
        self.state = State::Once(Some(status));
        if state == Running {
            self.holders.push(runner);
            self.queue_by_notes(lines);
        }
        Some(())
    }

    /// A `once` key has no queue, so its waiters are known only by their notes, of which the last counts.
    fn queue_by_notes<'a>(&mut self, lines: impl Iterator<Item = &'a str>) {
        let notes: Vec<_> = lines.filter_map(|line| Note::parse(line.strip_prefix("note ")?)).collect();
        let mut last = Map::<&str, usize>::default();
        for (index, note) in notes.iter().enumerate() {
            last.insert(note.owner, index);
        }
        for (waited, index) in
            sorted(last.values().map(|it| (notes[*it].waited, *it)).collect()).into_iter().rev()
        {
            let Note { owner, holds, waiter, .. } = &notes[index];
            let (id, process, holds) = ((*owner).into(), waiter.clone(), holds.clone());
            self.queue.push(Queued { id, want: None, process, waited: Some(waited), holds });
        }
    }

    pub(super) fn waiter(&self, position: usize) -> Waiter {
        let Queued { want, process, waited, holds, .. } = &self.queue[position];
        let Holder { host, pid, label } = process.clone();
        let kind = want.map(|want| match want {
            Kind::Lock => LockKind::Lock,
            Kind::Read => LockKind::Read,
            Kind::Write => LockKind::Write,
            Kind::Semaphore { .. } => LockKind::Semaphore,
        });
        let holds = holds.iter().map(|(held, _)| held.name.clone()).collect();
        Waiter { name: self.subject.name.clone(), kind, label, host, pid, waited: *waited, holds }
    }

    /// Whether it is held or waited for, or is a `once` key whose outcome is not known.
    pub(super) fn is_in_use(&self) -> bool {
        match &self.state {
            State::Lock(status) => status.locked || status.waiters > 0,
            State::Once(status) => {
                status.as_ref().is_some_and(|it| !matches!(it.state, OnceState::Done | OnceState::Unstorable))
            }
        }
    }
}

impl Queued {
    fn parse(line: &str) -> Option<Self> {
        let mut words = line.splitn(4, ' ');
        Some(Self {
            waited: words.next()?.parse().ok().map(Duration::from_micros),
            id: words.next()?.into(),
            want: Some(Kind::from_want(words.next()?)?),
            process: Holder::parse(words.next()?)?,
            holds: Vec::new(),
        })
    }
}

fn parse_holder(line: &str) -> Option<HolderStatus> {
    let mut words = line.splitn(5, ' ');
    Some(HolderStatus {
        id: words.next()?.into(),
        count: words.next()?.parse().ok()?,
        token: words.next()?.parse().ok(),
        time_left: parse_ttl(words.next()?),
        holder: words.next().and_then(Holder::parse),
    })
}
