//! What lies between the clients and Redis. Nothing keeps its order, as if each request had its own connection.

use watchlock_core::{Failure, Guard, Reply, Request, RequestId};
use watchlock_model::Message;

use crate::client::Input;
use crate::plan::Draw;
use crate::redis::era;
use crate::world::{Event, World};
use crate::{MS, Time};

/// A request has to arrive within the 10 s of a tombstone.
const LONGEST_DELAY: Time = 4000 * MS;

#[derive(Clone)]
pub struct Flight {
    pub client: usize,
    pub request: Request,
    /// That of the server which its connection leads to.
    pub generation: u64,
    /// The network made this copy, so the engine does not know of it.
    pub is_duplicate: bool,
    /// Whether its connection still stands.
    pub is_awaited: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mishap {
    Lost,
    Delayed,
    Repeated,
    /// The sender is told that the connection broke, but the request gets there in the end.
    Orphaned,
}

impl World<'_> {
    pub fn latency(&mut self) -> Time {
        self.random.u64(20..MS)
    }

    pub fn outage(&mut self) -> Time {
        self.random.span((self.plan.timeout * 2).min(LONGEST_DELAY))
    }

    /// Half of these are about as long as a lease, or longer.
    pub fn long_outage(&mut self) -> Time {
        let timeout = self.plan.timeout;
        if self.random.bool() { self.outage() } else { self.random.u64(timeout / 2..timeout * 3 / 2) }
    }

    fn mishap(&mut self, client: usize) -> Option<Mishap> {
        use Mishap::{Delayed, Lost, Orphaned, Repeated};

        if self.now < self.clients[client].cut_until {
            return Some(self.random.pick(&[Lost, Delayed, Orphaned]));
        }
        let strikes = self.now < self.plan.calm_at && self.random.percent(self.plan.mishaps);
        strikes.then(|| self.random.pick(&[Lost, Lost, Delayed, Delayed, Repeated, Orphaned]))
    }

    /// How long a held-up packet takes.
    fn delay(&mut self, client: usize) -> Time {
        let delay = self.outage().max(self.time_until(self.clients[client].cut_until)) + self.latency();
        self.clients[client].trouble(self.now + delay);
        self.hinder(client, self.now + delay);
        delay
    }

    /// The answer to a request that must not run, which the router would give.
    fn guard(&self, index: usize, guard: Guard) -> Option<Result<Reply, Failure>> {
        let (client, own) = (&self.clients[index], era(self.clients[index].generation));
        let gone = || Some(Ok(Reply { era: own, ..String::from("gone").into() }));
        match guard {
            Guard::MayGrant if client.clock(self.now) < client.grants_resume_at => {
                Some(Err(Failure::paused(client.grants_resume_at)))
            }
            Guard::Restores(era) if own <= era && !self.redis.is_evicting => gone(),
            Guard::Repeats(era) if own <= era => gone(),
            _ => None,
        }
    }

    pub fn send(&mut self, client: usize, request: Request) {
        self.ledger.note_sent(&request);
        let generation = self.clients[client].generation;
        // A client that has lost its server sends nothing until it knows the next.
        let is_connected = generation == self.redis.generation;
        let refusal = (!is_connected).then(|| Err(Failure::unsent("connection refused")));
        if let Some(result) = refusal.or_else(|| self.guard(client, request.guard)) {
            return self.tell(client, 0, Input::Reply(request.id, result));
        }
        let mut flight = Flight { client, request, generation, is_duplicate: false, is_awaited: true };
        let (id, mut delay) = (flight.request.id, self.latency());
        note!(self, "c{client} sends #{id}: {:?}", flight.request.script);
        match self.mishap(client) {
            None => {}
            Some(Mishap::Lost) => {
                self.tally.count("network: request lost");
                return self.break_connection(client, id);
            }
            Some(Mishap::Delayed) => {
                self.tally.count("network: request delayed");
                delay = self.delay(client);
            }
            Some(Mishap::Repeated) => {
                self.tally.count("network: request repeated");
                let (copy, delay) = (Flight { is_duplicate: true, ..flight.clone() }, self.delay(client));
                self.after(delay, Event::Arrive(Box::new(Flight { is_awaited: false, ..copy })));
            }
            Some(Mishap::Orphaned) => {
                self.tally.count("network: request outlives its connection");
                self.break_connection(client, id);
                (flight.is_awaited, delay) = (false, self.delay(client));
            }
        }
        self.after(delay, Event::Arrive(Box::new(flight)));
    }

    pub fn answer(&mut self, flight: &Flight, result: Result<Reply, Failure>) {
        if !flight.is_awaited {
            return;
        }
        let (client, id, mut delay) = (flight.client, flight.request.id, self.latency());
        match self.mishap(client) {
            None => {}
            Some(Mishap::Lost | Mishap::Orphaned) => {
                self.tally.count("network: reply lost");
                return self.break_connection(client, id);
            }
            Some(Mishap::Delayed) => {
                self.tally.count("network: reply delayed");
                delay = self.delay(client);
            }
            Some(Mishap::Repeated) => {
                self.tally.count("network: reply repeated");
                let later = delay + self.outage();
                self.tell(client, later, Input::Reply(id, result.clone()));
            }
        }
        self.tell(client, delay, Input::Reply(id, result));
    }

    /// The client learns, soon or after a long silence, that no reply will come.
    pub fn break_connection(&mut self, index: usize, request: RequestId) {
        let client = &mut self.clients[index];
        // One loss now and then is no excuse for anything.
        if client.last_dropped.replace(self.now).is_some_and(|last| self.now < last + 2 * client.timeout) {
            client.trouble(self.now);
        }
        let delay = self.outage();
        self.hinder(index, self.now + delay);
        self.tell(index, delay, Input::Reply(request, Err(Failure::unanswered("connection reset"))));
    }

    pub fn start_listening(&mut self, index: usize, channel: String) {
        let ready_at = self.clients[index].cut_until.max(self.redis.down_until);
        if self.now < ready_at {
            return self.after(ready_at - self.now, Event::Subscribe(index, channel));
        }
        let wanted = self.clients[index].channels.iter_mut().find(|(other, _)| *other == channel);
        if let Some((_, is_listening)) = wanted.filter(|_| self.plan.has_pubsub) {
            *is_listening = true;
            let delay = self.latency();
            self.tell(index, delay, Input::Subscribed(channel));
        }
    }

    /// Drops a client's connections until `until`, when it makes new ones.
    pub fn disconnect(&mut self, index: usize, until: Time) {
        self.clients[index].trouble(until);
        self.clients[index].channels.iter_mut().for_each(|(_, is_listening)| *is_listening = false);
        let delay = self.time_until(until) + self.latency();
        for (channel, _) in self.clients[index].channels.clone() {
            self.after(delay, Event::Subscribe(index, channel));
        }
        if self.clients[index].generation < self.redis.generation {
            let delay = delay.max(self.time_until(self.clients[index].cut_until.max(self.redis.down_until)));
            self.tell(index, delay, Input::NewServer(self.redis.generation));
        }
        self.tell(index, delay, Input::Reconnected);
    }

    pub fn broadcast(&mut self, messages: Vec<Message>) {
        for message in messages {
            for index in 0..self.clients.len() {
                let channels = &self.clients[index].channels;
                if !channels
                    .iter()
                    .any(|(channel, is_listening)| *is_listening && *channel == message.channel)
                {
                    continue;
                }
                let prompt = self.latency();
                let stale = self.time_until(self.clients[index].cut_until) + self.long_outage();
                let (what, delays) = match self.mishap(index) {
                    None => ("network: message", vec![prompt]),
                    Some(Mishap::Lost | Mishap::Orphaned) => ("network: message lost", vec![]),
                    Some(Mishap::Delayed) => ("network: message stale", vec![stale]),
                    Some(Mishap::Repeated) => ("network: message repeated", vec![prompt, stale]),
                };
                self.tally.count(what);
                for delay in delays {
                    self.tell(index, delay, Input::Message(message.channel.clone(), message.payload.clone()));
                }
            }
        }
    }
}
