//! One process: an engine and a router, on a driver that only notes what it is asked to do.

use std::time::Duration;

use fastrand::Rng;
use watchlock_core::router::{Address, ConnectionId, Discovery, Driver, Login, Role, Router, Servers};
use watchlock_core::{CallerId, ClientOptions, Identity, Instant, Notice, Request};

use super::connections::Command;
use super::hosts::{SENTINELS, SERVICE, address, spell};
use super::jobs::Job;
use super::plan::{Layout, Plan};
use super::{Event, SECOND, World};
use crate::plan::Draw;
use crate::{Checked, Time};

pub const CALLERS: usize = 2;

pub type Engine = watchlock_core::Engine<Router<Outbox>>;

enum Effect {
    Connect(ConnectionId, Address),
    Send(ConnectionId, Command),
    HandOver(ConnectionId, CallerId),
    Close(ConnectionId),
    WakeAt(Instant),
    Deliver(usize, Notice),
}

/// The index of a job and of its caller, or `None` for a call that nobody follows.
pub type Mailbox = Option<(usize, usize)>;

#[derive(Default)]
pub struct Outbox {
    now: Instant,
    effects: Vec<Effect>,
}

impl Driver for Outbox {
    type Mailbox = Mailbox;

    const HAS_OWN_THREAD: bool = true;

    fn now(&self) -> Instant {
        self.now
    }

    fn caller_of(mailbox: &Mailbox) -> Option<CallerId> {
        mailbox.map(|(_, caller)| CallerId(caller as u64))
    }

    fn connect(&mut self, connection: ConnectionId, address: &Address, _: Role) {
        self.effects.push(Effect::Connect(connection, address.clone()));
    }

    fn send(&mut self, connection: ConnectionId, command: &[&str]) {
        self.effects.push(Effect::Send(connection, Command::parse(command)));
    }

    fn send_script(&mut self, connection: ConnectionId, request: &Request, with_source: bool) {
        self.effects.push(Effect::Send(connection, Command::Script(Box::new(request.clone()), with_source)));
    }

    fn hand_over(&mut self, connection: ConnectionId, caller: CallerId) {
        self.effects.push(Effect::HandOver(connection, caller));
    }

    fn close(&mut self, connection: ConnectionId) {
        self.effects.push(Effect::Close(connection));
    }

    fn wake_at(&mut self, at: Instant) {
        self.effects.push(Effect::WakeAt(at));
    }

    fn deliver(&mut self, mailbox: &Mailbox, notice: Notice) {
        self.effects.extend(mailbox.map(|(job, _)| Effect::Deliver(job, notice)));
    }

    fn report(&mut self, _: watchlock_core::Event) {}
}

pub struct Client {
    pub engine: Engine,
    /// When its clock read zero, which is when it is first used.
    pub origin: Option<Time>,
    alarm: Time,
    /// Those that it has not closed, each with its index in the world.
    connections: Vec<(ConnectionId, usize)>,
    /// Until when each caller's thread does nothing.
    pub stalled_until: [Time; CALLERS],
    /// A server has listed a replica to it.
    pub has_seen_replica: bool,
    pub closed_at: Time,
}

impl Client {
    pub fn new(index: usize, plan: &Plan, random: &mut Rng) -> Self {
        let options = ClientOptions {
            watchdog_timeout: Some(Duration::from_micros(plan.timeout)),
            keep_alive: if random.percent(10) { None } else { Some(Duration::MAX) },
            ..ClientOptions::default()
        };
        let config = options.check().expect("valid options");
        let identity = Identity { uuid: format!("c{index}-0-0-0-0"), host: "host".into(), pid: index as u32 };
        let router = Router::new(Outbox::default(), &config, draw_servers(plan, random));
        Self {
            engine: Engine::new(router, config, identity),
            origin: None,
            alarm: Time::MAX,
            connections: Vec::new(),
            stalled_until: [0; CALLERS],
            has_seen_replica: false,
            closed_at: Time::MAX,
        }
    }

    fn find(&self, id: ConnectionId) -> usize {
        self.connections.iter().find(|(other, _)| *other == id).expect("an open connection").1
    }
}

/// Maintenance leaves every client a seed that works.
fn draw_servers(plan: &Plan, random: &mut Rng) -> Servers {
    let by_name = random.bool();
    let (mut hosts, discovery) = match plan.layout {
        Layout::Address => (Vec::new(), random.pick(&[&Discovery::Automatic, &Discovery::Direct]).clone()),
        Layout::Sentinel => (SENTINELS.to_vec(), Discovery::Sentinel("main".into())),
        Layout::Cluster => (
            (0..3 * (1 + plan.replicas)).collect(),
            random.pick(&[&Discovery::Automatic, &Discovery::Cluster]).clone(),
        ),
    };
    random.shuffle(&mut hosts);
    hosts.truncate(random.usize(1 + usize::from(plan.is_routine)..=3));
    let mut seeds: Vec<_> = hosts.into_iter().map(|host| address(spell(host, by_name))).collect();
    seeds.extend(seeds.is_empty().then(|| address(SERVICE)));
    Servers { seeds, discovery, login: Some(Login::default()), ..Servers::default() }
}

impl World<'_> {
    /// Calls the engine on a caller's thread or the watchdog's, and carries out what the router asks for.
    pub(super) fn act<R>(
        &mut self,
        index: usize,
        caller: Option<usize>,
        call: impl FnOnce(&mut Engine) -> R,
    ) -> Checked<R> {
        let client = &mut self.clients[index];
        let origin = *client.origin.get_or_insert(self.now);
        client.engine.driver().now = Instant(self.now - origin);
        let result = call(&mut client.engine);
        let invariants = client.engine.check_invariants();
        require!(invariants.is_ok(), NoCrash, "c{index} breaks a rule of the engine: {invariants:?}");
        client.engine.dispatch(caller.map(|caller| CallerId(caller as u64)));
        for effect in std::mem::take(&mut client.engine.driver().effects) {
            self.carry_out(index, origin, effect)?;
        }
        if let Some(caller) = caller {
            let Client { engine, connections, .. } = &mut self.clients[index];
            if connections.iter().any(|(id, _)| engine.transport().has_unsent(*id)) {
                self.within(200, Event::Flush(index, caller));
            }
        }
        Ok(result)
    }

    fn carry_out(&mut self, index: usize, origin: Time, effect: Effect) -> Checked {
        let client = &mut self.clients[index];
        match effect {
            Effect::Connect(id, address) => {
                client.connections.push((id, self.connections.len()));
                self.dial(index, id, &address);
            }
            Effect::Send(id, command) => {
                let connection = client.find(id);
                if let (Command::Script(request, _), Some(reader)) =
                    (&command, self.connections[connection].reader)
                {
                    let is_awaited = request.caller == Some(CallerId(reader as u64));
                    require!(
                        is_awaited,
                        Progress,
                        "c{index}'s caller {reader} has no reason to read {request:?}"
                    );
                }
                self.send(connection, command);
            }
            Effect::HandOver(id, caller) => {
                self.tally.count("router: connections read by callers");
                self.connections[client.find(id)].reader = Some(caller.0 as usize);
            }
            Effect::Close(id) => {
                if let Some(place) = client.connections.iter().position(|(other, _)| *other == id) {
                    let (_, connection) = client.connections.swap_remove(place);
                    self.hang_up(connection);
                }
            }
            Effect::WakeAt(at) => {
                client.alarm = (origin + at.0).max(self.now);
                self.at(origin + at.0, Event::Alarm(index));
            }
            Effect::Deliver(job, notice) => self.post(job, notice)?,
        }
        Ok(())
    }

    pub(super) fn ring(&mut self, index: usize) -> Checked {
        if self.clients[index].alarm != self.now {
            return Ok(());
        }
        self.clients[index].alarm = Time::MAX;
        self.act(index, None, Engine::on_alarm)
    }

    /// Puts an event off if the caller that would have to act on it has stalled, and says so.
    pub(super) fn is_put_off(&mut self, index: usize, caller: usize, event: Event) -> bool {
        let until = self.clients[index].stalled_until[caller];
        if self.now < until {
            let jitter = self.random.u64(..100);
            self.at(until + jitter, event);
        }
        self.now < until
    }

    pub(super) fn flush(&mut self, index: usize, caller: usize) -> Checked {
        if self.is_put_off(index, caller, Event::Flush(index, caller)) {
            return Ok(());
        }
        self.act(index, None, |engine| engine.transport().flush_caller(CallerId(caller as u64)))
    }

    /// A short program closes its client straight after its last release.
    pub(super) fn close_if_idle(&mut self, index: usize) {
        if self.plan.is_only_forgetful {
            if self.jobs.iter().all(Job::has_ended) {
                (0..self.clients.len()).for_each(|client| self.at(self.plan.calm_at, Event::Close(client)));
            }
        } else if self.jobs.iter().all(|job| job.client != index || job.has_ended()) {
            let delay = self.random.pick(&[0, 0, SECOND]);
            self.after(delay, Event::Close(index));
        }
    }

    pub(super) fn ping(&mut self) -> Checked {
        (0..self.clients.len()).try_for_each(|index| {
            self.act(index, None, |engine| _ = engine.start(watchlock_core::Command::Ping, None))
        })
    }

    pub(super) fn close(&mut self, index: usize) -> Checked {
        note!(self, "c{index} closes");
        self.clients[index].closed_at = self.clients[index].closed_at.min(self.now);
        let close = watchlock_core::Command::Close(Duration::ZERO);
        self.act(index, None, |engine| _ = engine.start(close, None))
    }
}
