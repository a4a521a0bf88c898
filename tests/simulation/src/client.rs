//! One process: an engine, a clock that drifts, and the ways in which it can be held up.

use std::time::Duration;

use fastrand::Rng;
use watchlock_core::{
    ClientOptions, Engine, Failure, Identity, Instant, Notice, Reply, Request, RequestId, Transport,
};

use crate::jobs::Step;
use crate::plan::{Draw, Plan};
use crate::redis::era;
use crate::watchers::{WATCHER, Watcher, WatcherStep};
use crate::world::{Event, World};
use crate::{Checked, MS, Time};

const MILLION: u64 = 1_000_000;

pub enum Input {
    Reply(RequestId, Result<Reply, Failure>),
    Alarm(Instant),
    Message(String, String),
    Subscribed(String),
    Reconnected,
    /// It has reached the primary of this generation.
    NewServer(u64),
    /// The application's turn, as opposed to the watchdog's.
    Job(usize, Step),
    Watcher(WatcherStep),
}

enum Effect {
    Send(Request),
    Subscribe(String),
    Unsubscribe(String),
    WakeAt(Instant),
    Deliver(usize, Notice),
}

/// A mailbox is the index of a job, or `None` for a call that nobody follows.
#[derive(Default)]
pub struct Outbox {
    now: Instant,
    effects: Vec<Effect>,
    /// Its server is backed up for 3 ms in every 7.
    has_backlogs: bool,
    is_cluster: bool,
}

impl Transport for Outbox {
    type Mailbox = Option<usize>;

    const HAS_OWN_THREAD: bool = true;

    fn now(&self) -> Instant {
        self.now
    }

    fn send(&mut self, request: Request) {
        self.effects.push(Effect::Send(request));
    }

    fn backlog(&self, unanswered: usize) -> usize {
        if self.has_backlogs && self.now.0 % (7 * MS) < 3 * MS { usize::MAX } else { unanswered }
    }

    fn is_one_server(&mut self) -> bool {
        !self.is_cluster
    }

    fn subscribe(&mut self, channel: &str, _sharded: bool) {
        self.effects.push(Effect::Subscribe(channel.into()));
    }

    fn unsubscribe(&mut self, channel: &str) {
        self.effects.push(Effect::Unsubscribe(channel.into()));
    }

    fn wake_at(&mut self, at: Instant) {
        self.effects.push(Effect::WakeAt(at));
    }

    fn deliver(&mut self, mailbox: &Option<usize>, notice: Notice) {
        self.effects.extend(mailbox.map(|job| Effect::Deliver(job, notice)));
    }

    fn report(&mut self, _: watchlock_core::Event) {}
}

pub struct Client {
    pub engine: Engine<Outbox>,
    pub timeout: Time,
    /// How many microseconds its clock counts in a true second.
    rate: u64,
    alarm: Instant,
    /// The channels that it wants, and whether the server has it listening.
    pub channels: Vec<(String, bool)>,
    pub watcher: Watcher,
    pub is_dead: bool,
    pub is_closing: bool,
    pub paused_until: Time,
    pub blocked_until: Time,
    pub cut_until: Time,
    /// Until then, what has been done to it may cost it a hold or a call.
    pub troubled_until: Time,
    pub last_dropped: Option<Time>,
    /// Until then, it may be unable to put back what Redis has forgotten.
    pub hindered_until: Time,
    /// That of the last primary that it has reached.
    pub generation: u64,
    /// Until then by its own clock, it sends nothing that may grant.
    pub grants_resume_at: Instant,
}

impl Client {
    pub fn new(index: usize, plan: &Plan, random: &mut Rng) -> Self {
        let timeout = if random.percent(15) { plan.timeout * 3 } else { plan.timeout };
        let options = ClientOptions {
            watchdog_timeout: Some(Duration::from_micros(timeout)),
            unavailable_after: Some(random.pick(&[Duration::MAX, Duration::from_micros(timeout * 2)])),
            check_interval: Some(random.pick(&[Duration::MAX, Duration::from_micros(timeout / 5)])),
            prefix: plan.prefix.clone(),
            replicas: (!plan.waits_for_replica).then_some(0),
            ..ClientOptions::default()
        };
        let identity = Identity { uuid: format!("c{index}-0-0-0-0"), host: "host".into(), pid: index as u32 };
        let outbox =
            Outbox { has_backlogs: random.percent(15), is_cluster: plan.is_cluster, ..Outbox::default() };
        let mut engine = Engine::new(outbox, options.check().expect("valid options"), identity);
        engine.set_cluster(plan.is_cluster);
        Self {
            engine,
            timeout,
            // The whole of the stated margin, either way.
            rate: random.pick(&[980_000, 999_900, MILLION, 1_020_000]),
            alarm: Instant::NEVER,
            channels: Vec::new(),
            watcher: Watcher::default(),
            is_dead: false,
            is_closing: false,
            paused_until: 0,
            blocked_until: 0,
            cut_until: 0,
            troubled_until: 0,
            last_dropped: None,
            hindered_until: 0,
            generation: 0,
            grants_resume_at: Instant::default(),
        }
    }

    pub fn clock(&self, now: Time) -> Instant {
        Instant(now * self.rate / MILLION)
    }

    pub fn trouble(&mut self, until: Time) {
        self.troubled_until = self.troubled_until.max(until + 2 * self.timeout);
    }

    /// Whether a pause may be keeping it from a timer that is due.
    pub fn is_frozen(&self, now: Time) -> bool {
        self.paused_until > 0 && now <= self.paused_until + MS
    }
}

impl World<'_> {
    pub fn feed(&mut self, index: usize, input: Input) -> Checked {
        let client = &mut self.clients[index];
        if client.is_dead {
            return Ok(());
        }
        let blocked_until =
            if matches!(input, Input::Job(..) | Input::Watcher(_)) { client.blocked_until } else { 0 };
        let held_up_until = client.paused_until.max(blocked_until);
        if self.now < held_up_until {
            // Its threads resume in any order.
            let delay = held_up_until - self.now + self.random.u64(..200);
            self.tell(index, delay, input);
            return Ok(());
        }
        match input {
            Input::Reply(request, Ok(reply)) if reply.era < era(client.generation) => {
                self.feed(index, Input::Reply(request, Err(Failure::unanswered("connection closed"))))
            }
            Input::Reply(request, result) => {
                note!(self, "c{index} gets #{request}: {:?}", result.as_ref().map_err(Failure::cause));
                self.with_engine(index, |engine| engine.on_reply(request, result))
            }
            Input::Alarm(at) if at == client.alarm => {
                client.alarm = Instant::NEVER;
                self.with_engine(index, Engine::on_timer)
            }
            Input::Alarm(_) => Ok(()),
            Input::Message(channel, payload) => {
                note!(self, "c{index} hears {payload} on {channel}");
                self.with_engine(index, |engine| engine.on_message(&channel, &payload))
            }
            Input::Subscribed(channel) => self.with_engine(index, |engine| engine.on_subscribed(&channel)),
            Input::Reconnected => self.with_engine(index, Engine::on_reconnect),
            Input::NewServer(generation) if generation <= client.generation => Ok(()),
            Input::NewServer(generation) => {
                client.generation = generation;
                client.grants_resume_at = Instant(client.clock(self.now).0 + self.plan.pause());
                note!(self, "c{index} reaches the new server");
                self.with_engine(index, Engine::on_new_server)
            }
            Input::Watcher(step) => self.step_watcher(index, step),
            Input::Job(job, step) => self.step_job(job, step),
        }
    }

    /// Calls the engine, and carries out what it asks for.
    pub fn with_engine<R>(
        &mut self,
        index: usize,
        call: impl FnOnce(&mut Engine<Outbox>) -> R,
    ) -> Checked<R> {
        let client = &mut self.clients[index];
        client.engine.transport().now = client.clock(self.now);
        let result = call(&mut client.engine);
        let invariants = client.engine.check_invariants();
        require!(invariants.is_ok(), NoCrash, "c{index} breaks a rule of the engine: {invariants:?}");
        for effect in std::mem::take(&mut client.engine.transport().effects) {
            let client = &mut self.clients[index];
            match effect {
                Effect::Send(request) => self.send(index, request),
                Effect::Subscribe(channel) => {
                    client.channels.push((channel.clone(), false));
                    let delay = self.latency();
                    self.after(delay, Event::Subscribe(index, channel));
                }
                Effect::Unsubscribe(channel) => client.channels.retain(|(other, _)| *other != channel),
                Effect::WakeAt(at) => {
                    client.alarm = at;
                    let due = (at.0 * MILLION).div_ceil(client.rate);
                    self.tell(index, self.time_until(due), Input::Alarm(at));
                }
                Effect::Deliver(WATCHER.., notice) => self.tell_watcher(index, notice)?,
                Effect::Deliver(job, notice) => self.post(job, notice)?,
            }
        }
        Ok(result)
    }
}
