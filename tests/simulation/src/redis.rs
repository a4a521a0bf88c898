//! The primary and its replica.

use watchlock_core::{Era, Failure, Reply};
use watchlock_model::{Message, Server, Value};

use crate::check::Run;
use crate::faults::Fault;
use crate::network::Flight;
use crate::plan::{Draw, Plan, Theme};
use crate::world::{Event, World};
use crate::{Call, Checked, MS, Time, scripts};

/// The server's clock at the start of a run.
const ORIGIN: u64 = 1_800_000_000_000_000;

pub fn era(generation: u64) -> Era {
    Era(generation as u32)
}

pub struct Redis {
    pub primary: Server,
    /// Goes up whenever the primary is replaced, by a restart or a failover.
    pub generation: u64,
    pub down_until: Time,
    /// How far the clock has been set back, in all.
    pub set_back: Time,
    pub replica: Option<Replica>,
    /// What it would restart with.
    pub snapshot: Server,
    pub is_evicting: bool,
    waits: Vec<Wait>,
}

#[derive(Default)]
pub struct Replica {
    /// The primary as it was when the replica last caught up.
    pub server: Server,
    pub stalled_until: Time,
    is_catching_up: bool,
}

/// A reply that `WAIT` is holding back.
struct Wait {
    serial: u64,
    flight: Flight,
    text: String,
}

impl Redis {
    pub fn new(plan: &Plan) -> Self {
        Self {
            primary: Server::default(),
            generation: 0,
            down_until: 0,
            set_back: 0,
            replica: plan.has_replica.then(Replica::default),
            snapshot: Server::default(),
            is_evicting: false,
            waits: Vec::new(),
        }
    }
}

impl World<'_> {
    pub fn server_time(&self) -> u64 {
        ORIGIN + self.now - self.redis.set_back
    }

    /// Runs a command that only looks.
    pub fn read(&mut self, command: &[&str]) -> Value {
        self.redis.primary.call(self.server_time(), command).unwrap_or(Value::Nil)
    }

    pub fn read_text(&mut self, command: &[&str]) -> Option<String> {
        if let Value::Text(text) = self.read(command) { Some(text) } else { None }
    }

    pub fn read_number(&mut self, command: &[&str]) -> i64 {
        match self.read(command) {
            Value::Integer(number) => number,
            Value::Text(text) => text.parse().unwrap_or(0),
            _ => 0,
        }
    }

    pub fn read_list(&mut self, command: &[&str]) -> Vec<String> {
        let Value::List(items) = self.read(command) else { return Vec::new() };
        items
            .into_iter()
            .filter_map(|item| if let Value::Text(text) = item { Some(text) } else { None })
            .collect()
    }

    pub fn write(&mut self, command: &[&str]) {
        note!(self, "redis runs {}", command.join(" "));
        if let Some(recording) = &mut self.recording {
            recording
                .calls
                .push((self.now, Call::Command(command.iter().map(|&word| word.into()).collect())));
        }
        self.read(command);
        let messages = self.redis.primary.take_messages();
        self.spread(messages);
    }

    pub fn arrive(&mut self, mut flight: Flight) -> Checked {
        if flight.generation < self.redis.generation {
            self.answer(&flight, Err(Failure::unsent("connection refused")));
            return Ok(());
        }
        flight.request.tell_of_eviction(false, self.redis.is_evicting);
        let (request, now) = (&flight.request, self.server_time());
        if request.script.name() == "lock renew" && request.key_count() > 1 {
            self.tally.count("shared renewals");
            require!(!self.plan.is_cluster, Contract, "a script crosses slots");
        }
        let (script, primary) = (request.script, &mut self.redis.primary);
        let eval =
            |server: &mut Server| server.eval(now, script.sha1(), request.key_count(), request.words());
        let mut result = eval(primary);
        if result.as_ref().is_err_and(|error| error.starts_with("NOSCRIPT")) {
            if self.random.percent(50) {
                // The transport's second try takes a round trip, in which others may overtake it.
                let delay = self.latency() + self.latency();
                self.after(delay, Event::Arrive(Box::new(flight)));
                scripts::load(&mut self.redis.primary, script);
                return Ok(());
            }
            scripts::load(primary, script);
            result = eval(primary);
        }
        let words: Vec<_> = request.words().collect();
        let (keys, arguments) = words.split_at(request.key_count());
        note!(self, "redis runs #{} {script:?} {} {arguments:?}: {result:?}", request.id, keys[0]);
        if let Some(recording) = &mut self.recording {
            recording.calls.push((self.now, Call::Script(request.clone())));
        }
        self.tally.count("scripts run");
        require!(matches!(result, Ok(Value::Text(_))), NoCrash, "{script:?} gave {result:?}");
        let Ok(Value::Text(text)) = result else { return Ok(()) };

        let ack = request.ack.filter(|_| self.redis.replica.is_some());
        let run = Run::new(&flight, &self.keys, keys, arguments, &text, ack.is_some());
        let messages = self.redis.primary.take_messages();
        self.check_run(&run, &messages)?;
        self.spread(messages);
        match ack {
            None => self.answer(&flight, Ok(self.reply(text))),
            Some(ack) => {
                let serial = self.next_serial();
                self.after(ack.timeout.as_micros() as Time, Event::WaitEnds(serial));
                self.redis.waits.push(Wait { serial, flight, text });
            }
        }
        Ok(())
    }

    /// Sends what the primary has just done to its subscribers and its replica.
    fn spread(&mut self, messages: Vec<Message>) {
        self.broadcast(messages);
        if self
            .redis
            .replica
            .as_mut()
            .is_some_and(|replica| !std::mem::replace(&mut replica.is_catching_up, true))
        {
            let lag = self.random.u64(50..2 * MS);
            self.after(lag, Event::Replicate);
        }
    }

    pub fn replicate(&mut self) {
        let Some(replica) = &mut self.redis.replica else { return };
        if self.now < replica.stalled_until {
            let delay = replica.stalled_until - self.now;
            return self.after(delay, Event::Replicate);
        }
        replica.server = self.redis.primary.clone();
        replica.is_catching_up = false;
        for wait in std::mem::take(&mut self.redis.waits) {
            self.acknowledge(wait, None);
        }
    }

    pub fn end_wait(&mut self, serial: u64) {
        if let Some(index) = self.redis.waits.iter().position(|wait| wait.serial == serial) {
            self.tally.count("replica: no acknowledgement in time");
            let wait = self.redis.waits.remove(index);
            self.acknowledge(wait, Some(Failure::from_server("no replica acknowledged the write")));
        }
    }

    fn acknowledge(&mut self, Wait { flight, text, .. }: Wait, shortfall: Option<Failure>) {
        self.answer(&flight, Ok(Reply { has_replicas: true, shortfall, ..self.reply(text) }));
    }

    fn reply(&self, text: String) -> Reply {
        Reply {
            era: era(self.redis.generation),
            may_evict: self.plan.faults.contains(&Fault::Evict),
            ..text.into()
        }
    }

    /// Puts `server` in the primary's place after an outage, with a new replica that has yet to connect.
    pub fn replace_primary(&mut self, mut server: Server) {
        server.flush_scripts();
        // A run goes on though its lease is over, and still has to keep out a retry.
        let outage = if self.plan.theme == Theme::Once {
            self.long_outage()
        } else {
            self.random.span(self.plan.timeout)
        };
        let down_until = self.redis.down_until.max(self.now + MS + outage);
        let stalled_until = down_until + self.outage();
        if let Some(replica) = &mut self.redis.replica {
            *replica = Replica { server: server.clone(), stalled_until, is_catching_up: false };
        }
        self.redis.primary = server;
        self.redis.generation += 1;
        self.redis.down_until = down_until;
        for wait in std::mem::take(&mut self.redis.waits) {
            self.answer(&wait.flight, Err(Failure::unanswered("connection reset")));
        }
        for client in 0..self.clients.len() {
            self.disconnect(client, down_until);
            self.clients[client].trouble(if self.plan.has_replica { stalled_until } else { 0 });
        }
    }
}
