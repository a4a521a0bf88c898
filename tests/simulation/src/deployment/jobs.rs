//! The application: each job acquires a name, works and releases. Jobs gather around the faults.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use watchlock_core::{
    Command, Context, Ending, Id, Kind, LockOptions, LockSpec, Notice, OnceOptions, Outcome,
};

use super::client::CALLERS;
use super::faults::Fault;
use super::plan::Episode;
use super::{Event, SECOND, World};
use crate::plan::Draw;
use crate::{Checked, MS, Time};

pub const PERMITS: u32 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Primitive {
    Lock,
    ReadWrite,
    Semaphore,
    Once,
}

pub struct Name {
    text: String,
    pub key: String,
    pub primitive: Primitive,
    /// When a call on it last began or ended.
    pub changed_at: Time,
    pub is_watched: bool,
    /// When its key was evicted or deleted.
    pub removed_at: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    New,
    Acquiring,
    Holding,
    Releasing,
    Ended,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Step {
    Start,
    Take,
    Release,
}

pub struct Job {
    pub client: usize,
    caller: usize,
    pub name: usize,
    /// A `once` excludes others as a lock does.
    pub kind: Kind,
    pub wait: Option<Time>,
    work: Time,
    /// For how long its thread stops once it has asked.
    stall: Time,
    /// Nothing but its own stall stands between it and the lock.
    pub must_succeed: bool,
    /// The job that its caller goes on to.
    next: Option<usize>,
    mailbox: VecDeque<Notice>,

    pub state: State,
    /// Of its acquire call, and so of its hold.
    pub id: Id,
    pub started_at: Time,
    pub token: Option<u64>,
    pub held_from: Time,
    pub released_at: Time,
    pub ended_at: Time,
    pub raises: bool,
}

impl Job {
    pub fn has_ended(&self) -> bool {
        self.state == State::Ended
    }
}

impl World<'_> {
    pub(super) fn plan_jobs(&mut self, Episode { fault, at, length }: Episode) {
        if fault == Fault::CallerStalls {
            let last = self.add_busy_caller(at);
            let job = &mut self.jobs[last];
            (job.wait, job.stall, job.must_succeed) = (Some(self.random.u64(..300 * MS)), length, true);
            return;
        }
        // Several want one name as the fault strikes.
        let name = self.add_name();
        let (from, to) =
            self.random.pick(&[(at - 300 * MS, at), (at - SECOND, at + SECOND), (at, at + length + SECOND)]);
        for _ in 0..self.random.usize(2..=3) {
            let (start, work) =
                (self.random.u64(from..to), self.random.span(SECOND) + self.random.u64(..300 * MS));
            self.add_job(name, work, Some(start));
        }
        // One takes a name, and works for longer than the pause or ends just before; the others come when Redis is back.
        if Fault::FORGETTING.contains(&fault) {
            let (name, lead) = (self.add_name(), self.random.u64(50 * MS..2 * SECOND));
            let work = self.random.pick(&[lead / 2, lead + length, lead + length + 5 * SECOND]);
            self.add_job(name, work, Some(at - lead));
            for _ in 0..2 {
                let (start, work) =
                    (at - lead + self.random.u64(..lead + length + SECOND), self.random.span(SECOND));
                self.add_job(name, work, Some(start));
            }
        }
        // A key has run, and is asked for again by a client that may have been idle since.
        if self.plan.is_only_forgetful && self.random.percent(30) {
            let (name, again) =
                (self.add_name_of(Primitive::Once), at + length + self.random.u64(..8 * SECOND));
            [at - SECOND, again].into_iter().for_each(|start| self.add_job(name, MS, Some(start)));
        }
        // One caller asks for that name and another in the same instant, so that its requests share scripts.
        if self.random.percent(15) {
            let (start, work, other) = (self.random.u64(from..to), self.random.span(SECOND), self.add_name());
            let first = self.jobs.len();
            for name in [name, name, other, other] {
                self.add_job(name, work, Some(start));
                let (&Job { client, caller, .. }, job) = (&self.jobs[first], self.jobs.len() - 1);
                (self.jobs[job].client, self.jobs[job].caller) = (client, caller);
            }
        }
        // One works right through it.
        if self.random.percent(30) || self.plan.is_late_failover || fault == Fault::DialsAreRefused {
            let longest_lead = if self.plan.is_late_failover { 11 * SECOND } else { 2 * SECOND };
            let (name, lead) = (self.add_name(), self.random.u64(..longest_lead));
            self.add_job(name, lead + length + SECOND / 2, Some(at - lead));
        }
        // One comes when the fault has set in or has just ended, perhaps on a client that has been idle.
        if self.random.percent(50) {
            let (start, work) = (at + self.random.u64(..length + 3 * SECOND), self.random.span(SECOND));
            if self.random.percent(20) {
                self.add_busy_caller(start);
            } else {
                let name = self.add_name();
                self.add_job(name, work, Some(start));
            }
        }
    }

    /// Takes enough free locks in a row to get connections of its own. Gives the last job.
    fn add_busy_caller(&mut self, at: Time) -> usize {
        let first = self.jobs.len();
        for job in first..first + 3 {
            let name = self.add_name();
            self.add_job(name, 4 * self.plan.latency, (job == first).then_some(at));
            let Job { client, caller, .. } = self.jobs[first];
            let next = (job < first + 2).then_some(job + 1);
            let job = &mut self.jobs[job];
            (job.client, job.caller, job.next, job.stall) = (client, caller, next, 0);
        }
        first + 2
    }

    fn add_name(&mut self) -> usize {
        use Primitive::{Lock, Once, ReadWrite, Semaphore};

        let primitive = self.random.pick(&[Lock, Lock, Lock, ReadWrite, Semaphore, Once]);
        self.add_name_of(primitive)
    }

    fn add_name_of(&mut self, primitive: Primitive) -> usize {
        let text = format!("{{{}}}{}", if self.random.percent(90) { 'a' } else { 'b' }, self.names.len());
        let key = if primitive == Primitive::Once { format!("watchlock:once:{text}") } else { text.clone() };
        self.names.push(Name { text, key, primitive, changed_at: 0, is_watched: false, removed_at: None });
        self.names.len() - 1
    }

    fn add_job(&mut self, name: usize, work: Time, start: Option<Time>) {
        if let Some(start) = start {
            self.at(start, Event::Job(self.jobs.len(), Step::Start));
        }
        let random = &mut self.random;
        self.jobs.push(Job {
            client: random.usize(..self.clients.len()),
            caller: random.usize(..CALLERS),
            name,
            kind: match self.names[name].primitive {
                Primitive::Lock | Primitive::Once => Kind::Lock,
                Primitive::ReadWrite => random.pick(&[Kind::Read, Kind::Write]),
                Primitive::Semaphore => Kind::Semaphore { permits: PERMITS, count: random.u32(1..=PERMITS) },
            },
            wait: random.percent(15).then(|| random.span(2 * SECOND)),
            work,
            stall: if self.plan.has_stalls && random.percent(30) { random.span(3 * SECOND) } else { 0 },
            must_succeed: false,
            next: None,
            mailbox: VecDeque::new(),
            state: State::New,
            id: Id::default(),
            started_at: Time::MAX,
            token: None,
            held_from: Time::MAX,
            released_at: Time::MAX,
            ended_at: Time::MAX,
            raises: random.percent(40),
        });
    }

    fn spec(&self, job: &Job) -> Arc<LockSpec> {
        let (config, name) = (self.clients[job.client].engine.config(), &self.names[job.name]);
        let wait = job.wait.map(|wait| Duration::from_millis(wait / MS));
        // Calls that share a script may differ in their labels.
        let label = wait.map(|wait| format!("{wait:?}"));
        let spec = if name.primitive == Primitive::Once {
            LockSpec::once(config, &name.text, &OnceOptions { wait, label, ..OnceOptions::default() })
        } else {
            LockSpec::new(
                config,
                job.kind,
                &[&name.text],
                &LockOptions { wait, label, ..LockOptions::default() },
            )
        };
        spec.expect("valid options")
    }

    pub(super) fn post(&mut self, job: usize, notice: Notice) -> Checked {
        note!(self, "job {job} is sent {notice:?}");
        if let Notice::Lost(_, error) = &notice {
            return self.check_loss(job, error);
        }
        self.jobs[job].mailbox.push_back(notice);
        self.within(MS / 2, Event::Job(job, Step::Take));
        Ok(())
    }

    pub(super) fn step_job(&mut self, job: usize, step: Step) -> Checked {
        let Job { client, caller, name, .. } = self.jobs[job];
        if self.is_put_off(client, caller, Event::Job(job, step)) {
            return Ok(());
        }
        self.note_change(name);
        match step {
            Step::Start => self.start(job),
            Step::Take => self.take(job),
            Step::Release => self.release(job),
        }
    }

    fn start(&mut self, job: usize) -> Checked {
        let Job { client, caller, name, kind, wait, stall, .. } = self.jobs[job];
        note!(
            self,
            "job {job} on c{client} wants {} as {kind:?}, wait {wait:?}, stall {stall}",
            self.names[name].key
        );
        let context = Context { task: job as u64 + 1, ..Context::new(Some((job, caller))) };
        let command = Command::Acquire(self.spec(&self.jobs[job]), context);
        (self.jobs[job].state, self.jobs[job].started_at) = (State::Acquiring, self.now);
        self.jobs[job].id =
            self.act(client, Some(caller), |engine| engine.start(command, Some((job, caller))))?;
        if stall > 0 {
            self.clients[client].stalled_until[caller] = self.now + stall;
            self.disturb(stall);
        }
        Ok(())
    }

    fn take(&mut self, job: usize) -> Checked {
        let Job { client, caller, state, work, next, .. } = self.jobs[job];
        let Some(notice) = self.jobs[job].mailbox.pop_front() else { return Ok(()) };
        let Some(Notice::Finished(_, result)) =
            self.act(client, Some(caller), |engine| engine.accept(notice))?
        else {
            return Ok(());
        };
        if let Ok(Outcome::Held(held)) = &result {
            (self.jobs[job].state, self.jobs[job].token) = (State::Holding, Some(held.tokens[0]));
            self.jobs[job].held_from = self.now;
            self.after(work, Event::Job(job, Step::Release));
            return self.check_new_hold(job);
        }
        (self.jobs[job].state, self.jobs[job].ended_at) = (State::Ended, self.now);
        if let Some(next) = next {
            self.after(0, Event::Job(next, Step::Start));
        }
        self.close_if_idle(client);
        self.check_end(job, state, &result)
    }

    fn release(&mut self, job: usize) -> Checked {
        let Job { client, caller, id, raises, .. } = self.jobs[job];
        note!(self, "job {job} releases");
        self.check_hold_is_stored(job)?;
        self.check_deletion_stays(job)?;
        let ending = if raises { Ending::Retryable } else { Ending::Returned(job.to_string()) };
        (self.jobs[job].state, self.jobs[job].released_at) = (State::Releasing, self.now);
        self.act(client, Some(caller), |engine| {
            _ = engine.start(Command::Release(id, ending), Some((job, caller)))
        })
    }

    pub(super) fn unfinished_jobs(&self) -> Vec<(usize, State)> {
        let unfinished = self.jobs.iter().enumerate().filter(|(_, job)| !job.has_ended());
        unfinished.map(|(index, job)| (index, job.state)).collect()
    }
}
