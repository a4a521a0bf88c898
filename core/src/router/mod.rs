//! Which connection a request takes, and whether its reply counts: Cluster, Sentinel, replicas, redirections,
//! script loading, subscriptions and reconnects. Like the engine it does no I/O, so the native builds, the
//! WebAssembly build and the simulation all run it, each with a [`Driver`] of its own.

#![allow(clippy::vec_box, reason = "a job keeps its box from queue to queue")]

mod cluster;
mod config;
mod connecting;
mod connection;
mod discovery;
mod driver;
mod errors;
mod forgetting;
mod info;
mod pool;
mod releases;
mod replicas;
mod replies;
mod requests;
mod sentinel;
mod sharing;
mod state;
mod subscriptions;
mod topology;
mod upkeep;
mod waits;
mod witness;
mod writes;

use std::time::{Duration, SystemTime};

pub use config::{Discovery, Login, Servers};
pub use discovery::Arrangement;
pub use driver::{Address, ConnectionId, Driver, Role, Value};
pub use info::is_too_old;
pub use state::Router;

use self::connection::{Job, Origin};
use self::state::News;
use crate::{CallerId, Engine, Event, Instant, Notice, Request, Transport};

impl<D: Driver> Transport for Router<D> {
    type Mailbox = D::Mailbox;

    const HAS_OWN_THREAD: bool = D::HAS_OWN_THREAD;

    fn now(&self) -> Instant {
        self.driver.now()
    }

    fn system_time(&self) -> SystemTime {
        self.driver.system_time()
    }

    fn send(&mut self, request: Request) {
        self.incoming.push(Job::new(request, Origin::Engine));
    }

    fn caller_of(mailbox: &Self::Mailbox) -> Option<CallerId> {
        D::caller_of(mailbox)
    }

    fn backlog(&self, unanswered: usize) -> usize {
        unanswered.min(self.longest_queue())
    }

    fn is_one_server(&mut self) -> bool {
        self.topology.primaries().first().copied().is_some_and(|primary| Router::is_one_server(self, primary))
    }

    fn primary_slots(&mut self) -> Vec<u16> {
        self.now = self.driver.now();
        self.slot_of_each_primary()
    }

    fn flush(&mut self) -> bool {
        self.now = self.driver.now();
        let is_settled = self.are_releases_settled();
        if !is_settled && !std::mem::replace(&mut self.is_flushing, true) {
            self.look_within(Duration::ZERO);
        }
        is_settled
    }

    fn subscribe(&mut self, channel: &str, sharded: bool) {
        self.now = self.driver.now();
        self.add_channel(channel, sharded);
    }

    fn unsubscribe(&mut self, channel: &str) {
        self.now = self.driver.now();
        self.remove_channel(channel);
    }

    fn wake_at(&mut self, at: Instant) {
        self.timers.engine = at;
    }

    fn deliver(&mut self, mailbox: &Self::Mailbox, notice: Notice) {
        self.driver.deliver(mailbox, notice);
    }

    fn report(&mut self, event: Event) {
        self.driver.report(event);
    }
}

impl<D: Driver> Engine<Router<D>> {
    /// The driver.
    pub fn driver(&mut self) -> &mut D {
        &mut self.transport().driver
    }

    /// Does all that is due. Calling it early is harmless.
    pub fn on_alarm(&mut self) {
        let router = self.transport();
        router.now = router.driver.now();
        router.timers.armed = Instant::NEVER;
        router.ready.append(&mut router.gathering);
        if router.timers.upkeep <= router.now {
            router.do_upkeep();
        }
        if router.timers.engine <= router.now {
            router.timers.engine = Instant::NEVER;
            self.on_timer();
        }
    }

    /// Passes replies to the engine and requests to the driver, until neither has more.
    ///
    /// `caller` is the thread or event loop that this runs on. The requests that name it may take connections that it
    /// reads itself, and some may then wait for [`Router::flush_caller`], to share a write.
    pub fn dispatch(&mut self, caller: Option<CallerId>) {
        loop {
            while let Some(news) = self.transport().news.pop_front() {
                self.take(news);
            }
            if self.is_closed() {
                return self.transport().shut_down();
            }
            let router = self.transport();
            if !router.incoming.is_empty() {
                router.now = router.driver.now();
            }
            router.route_incoming(caller);
            router.send_ready(caller);
            if router.news.is_empty() && router.incoming.is_empty() && router.undialled.is_empty() {
                return router.arm();
            }
        }
    }

    fn take(&mut self, news: News) {
        match news {
            News::Reply(request, result) => self.on_reply(request, result),
            News::Subscribed(channel) => self.on_subscribed(&channel),
            News::Message(channel, payload) => self.on_message(&channel, &payload),
            News::Reconnected => self.on_reconnect(),
            News::NewServer => self.on_new_server(),
            News::IsCluster(is_cluster) => self.set_cluster(is_cluster),
            News::Flushed => self.on_timer(),
        }
    }
}

impl<D: Driver> Router<D> {
    /// Only ever moves the alarm forward: an early one is harmless, and setting it may wake a thread.
    fn arm(&mut self) {
        let at =
            if self.gathering.is_empty() { self.timers.engine.min(self.timers.upkeep) } else { self.now };
        if at < self.timers.armed {
            self.timers.armed = at;
            self.driver.wake_at(at);
        }
    }

    fn shut_down(&mut self) {
        for (id, _) in self.connections.drain() {
            self.driver.close(id);
        }
        self.incoming.clear();
        self.timers.upkeep = Instant::NEVER;
    }
}
