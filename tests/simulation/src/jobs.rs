//! The application: each job acquires, works, perhaps starts nested jobs, and releases; or is cancelled on the way.

use std::sync::Arc;
use std::time::Duration;

use watchlock_core::{
    Command, Context, Ending, Id, Kind, LockOptions, LockSpec, Notice, OnCrash, OnceOptions, Outcome,
};

use crate::client::Input;
use crate::plan::{Draw, NAMES, ONCE, Theme};
use crate::world::World;
use crate::{Checked, MS, Time};

/// Longer than any run.
pub const KEEP: Time = 3_600_000 * MS;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Want {
    Hold(Kind),
    Once { fingerprint: u8, on_crash: OnCrash, recovers: bool },
}

#[derive(Clone, Debug)]
pub struct Order {
    pub want: Want,
    /// In the caller's order, and perhaps with repeats.
    pub names: Vec<usize>,
    pub options: LockOptions,
    /// The job in whose scope it runs.
    pub parent: Option<usize>,
    /// Whether it calls `reenter` on its parent's hold.
    pub is_alias: bool,
    /// Whether it passes its parent's hold as `within`.
    pub is_within: bool,
    /// Whether it runs in its parent's task, rather than in one that has inherited the scope.
    pub shares_task: bool,
    /// The ticket that it races others for.
    pub ticket: Option<String>,
    /// Whether it only resumes its owner's hold.
    pub resumes: bool,
}

impl Order {
    fn new(want: Want, names: Vec<usize>, options: LockOptions) -> Self {
        Self {
            want,
            names,
            options,
            parent: None,
            is_alias: false,
            is_within: false,
            shares_task: false,
            ticket: None,
            resumes: false,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    New,
    Acquiring,
    Holding,
    Releasing(Id),
    Ended,
}

pub struct Job {
    pub client: usize,
    pub order: Order,
    pub state: State,
    /// Of its acquire call, and so of its hold.
    pub id: Id,
    pub task: u64,
    pub started: Time,
    pub has_been_answered: bool,
    /// Indices into the ledger.
    pub grants: Vec<usize>,
    /// The loss signal has fired.
    pub is_told: bool,
    pub ending: Option<Ending>,
    pub was_held_to_the_end: bool,
    pub is_detached: bool,
}

pub enum Step {
    Start,
    Take(Notice),
    Cancel,
    Check,
    Release,
}

impl World<'_> {
    pub fn plan_jobs(&mut self) {
        for _ in 0..self.plan.jobs {
            let (client, order) = (self.random.u8(..self.clients.len() as u8).into(), self.draw_order());
            let at = self.random.u64(..self.plan.rush);
            self.add_job(client, order, at);
        }
    }

    fn draw_order(&mut self) -> Order {
        let (random, timeout, permits) = (&mut self.random, self.plan.timeout, self.plan.permits);
        let permits = if self.plan.is_resizing { random.u32(1..=permits) } else { permits };
        let semaphore =
            Kind::Semaphore { permits, count: random.u32(1..=permits).min(random.u32(1..=permits)) };
        let (mut names, mut options) = (vec![0], LockOptions::default());
        let want = match self.plan.theme {
            Theme::Lock => Want::Hold(Kind::Lock),
            Theme::Election => return Order::new(Want::Hold(Kind::Lock), names, options),
            Theme::Owners => return self.draw_owners_order(),
            Theme::LockAll => {
                names = (0..random.u32(1..=4)).map(|_| random.pick(&[0, 1, 2])).collect();
                Want::Hold(Kind::Lock)
            }
            Theme::ReadWrite => Want::Hold(random.pick(&[Kind::Read, Kind::Read, Kind::Write])),
            Theme::Semaphore => Want::Hold(semaphore),
            Theme::Mixed => Want::Hold(random.pick(&[Kind::Lock, Kind::Read, Kind::Write, semaphore])),
            Theme::Once => {
                names = vec![ONCE];
                let on_crash = random.pick(&[OnCrash::Fail, OnCrash::Retry]);
                Want::Once { fingerprint: random.percent(10).into(), on_crash, recovers: random.percent(35) }
            }
        };
        let mut sometimes = |chance, least: Time, span: Time| {
            random.percent(chance).then(|| Duration::from_millis((least + random.span(span)) / MS))
        };
        options.wait = sometimes(10, 0, 0).or(sometimes(20, MS, timeout));
        if names == [ONCE] {
            return Order::new(want, names, options);
        }
        options.lease = sometimes(20, 50 * MS, timeout);
        options.max_hold = sometimes(10, 50 * MS, 2 * timeout).filter(|_| options.lease.is_none());
        let limit = options.lease.or(options.max_hold).unwrap_or(Duration::MAX);
        options.min_hold = sometimes(10, MS, timeout).map(|time| time.min(limit));
        options.reentrant = random.pick(&[None, None, None, Some(true), Some(true), Some(false)]);
        Order::new(want, names, options)
    }

    fn draw_owners_order(&mut self) -> Order {
        let (random, permits) = (&mut self.random, self.plan.permits);
        let (kind, names) = match permits {
            1 => (Kind::Lock, vec![0]),
            2 => (Kind::Lock, (0..2).map(|_| random.pick(&[0, 1, 2])).collect()),
            _ => (Kind::Semaphore { permits, count: random.u32(1..=permits) }, vec![0]),
        };
        let resumes = random.percent(20);
        let options = LockOptions {
            owner: Some(random.pick(&["x", "y"]).into()),
            lease: Some(Duration::from_millis(50 + random.span(self.plan.timeout) / MS)),
            wait: (resumes || random.percent(10)).then_some(Duration::ZERO),
            reentrant: random.percent(20).then_some(false),
            ..LockOptions::default()
        };
        Order { resumes, ..Order::new(Want::Hold(kind), names, options) }
    }

    fn add_job(&mut self, client: usize, order: Order, delay: Time) {
        self.tell(client, delay, Input::Job(self.jobs.len(), Step::Start));
        let parent = order.parent.filter(|_| order.shares_task);
        self.jobs.push(Job {
            task: parent.map_or(self.jobs.len() as u64 + 1, |parent| self.jobs[parent].task),
            client,
            order,
            state: State::New,
            id: Id::default(),
            started: 0,
            has_been_answered: false,
            grants: Vec::new(),
            is_told: false,
            ending: None,
            was_held_to_the_end: false,
            is_detached: false,
        });
    }

    pub fn spec(&self, client: usize, order: &Order) -> Arc<LockSpec> {
        let config = self.clients[client].engine.config();
        let names: Vec<_> = order.names.iter().map(|name| NAMES[*name]).collect();
        // Some calls have labels, which become part of their entries in a queue.
        let label = order.options.wait.map(|wait| format!("{wait:?}\n"));
        let options = LockOptions { label, ..order.options.clone() };
        let spec = match order.want {
            _ if self.plan.theme == Theme::Election => {
                LockSpec::election(config, names[0], &format!("c{client}"), None, None)
            }
            Want::Hold(kind) => match &order.ticket {
                Some(ticket) => LockSpec::adopting(config, ticket, &options),
                None if order.resumes => {
                    LockSpec::new(config, kind, &names, &options).and_then(|it| it.resuming())
                }
                None => LockSpec::new(config, kind, &names, &options),
            },
            Want::Once { fingerprint, on_crash, recovers } => {
                let (fingerprint, keep) = (Some(vec![fingerprint]), Some(Duration::from_micros(KEEP)));
                let (wait, recovers) = (order.options.wait, Some(recovers));
                LockSpec::once(
                    config,
                    names[0],
                    &OnceOptions { fingerprint, keep, wait, on_crash, recovers, ..OnceOptions::default() },
                )
            }
        };
        spec.expect("valid options")
    }

    pub fn any_spec(&mut self, client: usize) -> Arc<LockSpec> {
        let order = self.draw_order();
        self.spec(client, &order)
    }

    pub fn ancestors(&self, job: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(self.jobs[job].order.parent, |parent| self.jobs[*parent].order.parent)
    }

    fn later(&mut self, job: usize, delay: Time, step: Step) {
        self.tell(self.jobs[job].client, delay, Input::Job(job, step));
    }

    /// The engine has put a notice in a job's mailbox, where it lies for a moment.
    pub fn post(&mut self, job: usize, notice: Notice) -> Checked {
        note!(self, "job {job} is sent {notice:?}");
        match &notice {
            Notice::Lost(_, error) => return self.check_loss(job, error),
            // A call that ends at once does so before its id is known.
            Notice::Finished(id, result) if [Id::default(), *id].contains(&self.jobs[job].id) => {
                self.check_answer(job, result)?
            }
            Notice::Finished(..) => {}
        }
        let delay = self.random.u64(..MS / 2);
        if self.random.percent(3) {
            self.later(job, 0, Step::Cancel);
        }
        self.later(job, delay, Step::Take(notice));
        Ok(())
    }

    pub fn step_job(&mut self, job: usize, step: Step) -> Checked {
        let Job { client, id, state, .. } = self.jobs[job];
        match (step, state) {
            (Step::Start, _) => self.start(job)?,
            (Step::Take(notice), State::Acquiring) => self.take(job, notice)?,
            (Step::Take(notice), State::Releasing(_)) => {
                let accepted = self.with_engine(client, |engine| engine.accept(notice))?;
                let Some(Notice::Finished(_, result)) = accepted else { return Ok(()) };
                self.jobs[job].state = State::Ended;
                self.check_released(job, &result)?;
                if let Ok(Outcome::Ticket(ticket)) = result {
                    self.race_for(job, ticket);
                }
            }
            (Step::Cancel, State::Acquiring) => self.cancel(job, id)?,
            (Step::Cancel, State::Releasing(call)) => self.cancel(job, call)?,
            (Step::Check, State::Holding) => {
                self.check_hold(job)?;
                if self.random.percent(30) {
                    let duration = Duration::from_millis(self.random.span(self.plan.timeout) / MS);
                    self.note_extension(job, duration);
                    self.with_engine(client, |engine| engine.start(Command::Extend(id, duration), None))?;
                }
                if self.plan.theme != Theme::Once && self.random.percent(15) {
                    let spec = self.any_spec(client);
                    self.with_engine(client, |engine| engine.start(Command::Status(spec), None))?;
                }
            }
            (Step::Release, State::Holding) => self.release(job)?,
            _ => {}
        }
        Ok(())
    }

    fn start(&mut self, job: usize) -> Checked {
        let Job { client, ref order, task, .. } = self.jobs[job];
        note!(self, "job {job} starts on c{client}: {order:?}");
        let mut scopes: Vec<_> = self.ancestors(job).map(|parent| self.jobs[parent].id).collect();
        scopes.reverse();
        let outer = scopes.last().copied().filter(|_| order.is_alias);
        let within = scopes.last().copied().filter(|_| order.is_within);
        let context =
            Context { scopes, within, task, is_scope: self.random.bool(), ..Context::new(Some(job)) };
        let command = match outer {
            Some(outer) => Command::Reenter(outer, context),
            None => Command::Acquire(self.spec(client, order), context),
        };
        (self.jobs[job].state, self.jobs[job].started) = (State::Acquiring, self.now);
        self.jobs[job].id = self.with_engine(client, |engine| engine.start(command, Some(job)))?;
        if self.random.percent(15) {
            let delay = self.random.span(self.plan.timeout);
            self.later(job, delay, Step::Cancel);
        }
        Ok(())
    }

    fn cancel(&mut self, job: usize, call: Id) -> Checked {
        note!(self, "job {job} is cancelled");
        self.tally.count("calls cancelled");
        self.jobs[job].state = State::Ended;
        self.with_engine(self.jobs[job].client, |engine| engine.cancel(call))
    }

    fn take(&mut self, job: usize, notice: Notice) -> Checked {
        match self.with_engine(self.jobs[job].client, |engine| engine.accept(notice))? {
            Some(Notice::Finished(_, Ok(Outcome::Held(held)))) => {
                note!(self, "job {job} holds {held:?}");
                self.jobs[job].state = State::Holding;
                self.check_new_hold(job, &held)?;
                self.work(job);
            }
            Some(Notice::Finished(_, result)) => {
                self.jobs[job].state = State::Ended;
                self.check_no_hold(job, &result)?;
            }
            _ => self.tally.count("holds that ran out in the mailbox"),
        }
        Ok(())
    }

    fn work(&mut self, job: usize) {
        let timeout = self.plan.timeout;
        let length = if self.plan.forgets() && self.random.percent(20) {
            self.plan.pause() + self.random.u64(..timeout * 3)
        } else if self.random.percent(20) {
            self.random.u64(timeout / 2..timeout * 2)
        } else {
            self.random.span(timeout / 3)
        };
        let check_at = self.random.u64(..=length);
        self.later(job, check_at, Step::Check);
        self.later(job, length, Step::Release);

        let Job { client, ref order, .. } = self.jobs[job];
        let order = order.clone();
        let Want::Hold(kind) = order.want else {
            if self.jobs.len() < 2 * self.plan.jobs && self.random.percent(10) {
                // An operation that asks for its own key.
                self.add_job(client, Order { parent: Some(job), ..order }, 0);
            }
            return;
        };
        // A task does one thing at a time, so no more than one child shares it.
        let mut is_task_free = true;
        while !matches!(self.plan.theme, Theme::Election | Theme::Owners)
            && !order.is_alias
            && self.jobs.len() < 2 * self.plan.jobs
            && self.random.percent(25)
        {
            let kind = if kind == Kind::Write && self.random.bool() { Kind::Read } else { kind };
            let is_alias = Want::Hold(kind) == order.want && self.random.percent(25);
            let options = if is_alias { order.options.clone() } else { self.draw_order().options };
            let wants_others = self.plan.theme == Theme::LockAll && !is_alias && self.random.bool();
            let names = if wants_others { self.draw_order().names } else { order.names.clone() };
            let shares_task = is_task_free && self.random.percent(40);
            is_task_free &= !shares_task;
            let child = Order {
                parent: Some(job),
                is_alias,
                is_within: self.random.percent(25),
                shares_task,
                ..Order::new(Want::Hold(kind), names, options)
            };
            // Some start just as the scope ends, or after it.
            let early = self.random.u64(..=length);
            let at = self.random.pick(&[0, early, length.saturating_sub(MS / 4), length + MS]);
            self.add_job(client, child, at);
        }
    }

    fn release(&mut self, job: usize) -> Checked {
        let Job { client, id, .. } = self.jobs[job];
        let ending = match self.random.u32(..14) {
            0..4 => Ending::Returned(job.to_string()),
            4..7 => Ending::Retryable,
            7 => Ending::Failed("Timeout".into()),
            8 => Ending::Unstorable("not JSON".into()),
            9 | 10 => Ending::Provisional { result: job.to_string(), error: "status 504".into() },
            11 | 12 => Ending::Unused,
            _ => Ending::Interrupted,
        };
        self.jobs[job].was_held_to_the_end = self.check_hold(job)?;
        note!(self, "job {job} releases: {ending:?}");
        self.jobs[job].ending = Some(ending.clone());
        if self.plan.theme == Theme::Owners {
            self.note_release_by_owner(job);
        }
        let command = if self.may_detach(job) && self.random.percent(25) {
            Command::Detach(id, Some(Duration::from_millis(10 + self.random.span(self.plan.timeout) / MS)))
        } else {
            Command::Release(id, ending)
        };
        self.jobs[job].is_detached = matches!(command, Command::Detach(..));
        let call = self.with_engine(client, |engine| engine.start(command, Some(job)))?;
        self.jobs[job].state = State::Releasing(call);
        if self.random.percent(5) {
            let delay = self.latency();
            self.later(job, delay, Step::Cancel);
        }
        Ok(())
    }

    fn may_detach(&self, job: usize) -> bool {
        let order = &self.jobs[job].order;
        let is_nested =
            order.parent.is_some() || self.jobs.iter().any(|other| other.order.parent == Some(job));
        let is_lock = !matches!(self.plan.theme, Theme::Once | Theme::Election | Theme::Owners);
        is_lock && !is_nested && order.options.min_hold.is_none() && self.jobs.len() < 3 * self.plan.jobs
    }

    /// Has up to three jobs adopt what one has detached, some of them too late.
    fn race_for(&mut self, job: usize, ticket: String) {
        self.tally.count("tickets");
        for _ in 0..self.random.u32(..=3) {
            let Order { want, ref names, .. } = self.jobs[job].order;
            let order = Order {
                ticket: Some(ticket.clone()),
                ..Order::new(want, names.clone(), LockOptions::default())
            };
            let (client, delay) =
                (self.random.usize(..self.clients.len()), self.random.span(self.plan.timeout / 4));
            self.add_job(client, order, delay);
        }
    }

    pub fn is_unfinished(&self, job: &Job) -> bool {
        job.state != State::Ended && !self.clients[job.client].is_dead
    }

    pub fn unfinished_jobs(&self) -> String {
        let unfinished = self.jobs.iter().enumerate().filter(|(_, job)| self.is_unfinished(job));
        format!("{:?}", unfinished.map(|(index, job)| (index, job.state)).collect::<Vec<_>>())
    }
}
