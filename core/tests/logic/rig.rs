//! Three clients and a server. Requests take no time unless they are given some, and time passes only in `sleep`.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use watchlock_core::{
    ClientOptions, Command, Context, Ending, Engine, Era, Error, Event, Failure, Guard, Held, Id, Identity,
    Instant, Kind, LockOptions, LockSpec, LossReason, Notice, Outcome, Reply, Request, Status, Transport,
};
use watchlock_model::{Server, Value};

pub const A: usize = 0;
pub const B: usize = 1;
pub const C: usize = 2;

/// A client and the id of one of its calls, which for an acquire also names the hold.
pub type Call = (usize, Id);

pub type BeforeScript = Box<dyn FnMut(usize, &mut Server)>;

pub fn ms(millis: u64) -> Option<Duration> {
    Some(Duration::from_millis(millis))
}

#[derive(Default)]
pub struct Wire {
    now: Instant,
    alarm: Option<Instant>,
    pub is_backed_up: bool,
    pub is_one_server: bool,
    requests: Vec<Request>,
    channels: HashSet<String>,
    joined: Vec<String>,
    notices: Vec<Notice>,
    events: Vec<Event>,
}

impl Transport for Wire {
    type Mailbox = ();

    const HAS_OWN_THREAD: bool = true;

    fn now(&self) -> Instant {
        self.now
    }

    fn send(&mut self, request: Request) {
        self.requests.push(request);
    }

    fn backlog(&self, unanswered: usize) -> usize {
        if self.is_backed_up { usize::MAX } else { unanswered }
    }

    fn is_one_server(&mut self) -> bool {
        self.is_one_server
    }

    fn subscribe(&mut self, channel: &str, _: bool) {
        self.channels.insert(channel.into());
        self.joined.push(channel.into());
    }

    fn unsubscribe(&mut self, channel: &str) {
        self.channels.remove(channel);
    }

    fn wake_at(&mut self, at: Instant) {
        self.alarm = Some(at);
    }

    fn deliver(&mut self, (): &(), notice: Notice) {
        self.notices.push(notice);
    }

    fn report(&mut self, event: Event) {
        self.events.push(event);
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Link {
    #[default]
    Up,
    /// Requests wait, and go through when it is up again.
    Stalled,
    /// Requests run, and then the connection breaks.
    LosesReplies,
    LosesMessages,
    Refused,
    /// The login fails, which most calls take as final.
    Denied,
    /// Requests go through, but the application leaves its mailbox unread.
    Inattentive,
}

#[derive(Default)]
pub struct Rig {
    engines: Vec<Engine<Wire>>,
    pub server: Server,
    now: Instant,
    results: HashMap<Call, Result<Outcome, Error>>,
    losses: HashMap<Call, Error>,
    pub links: [Link; 3],
    /// The replicas that the primary knows of, and how many of them acknowledge.
    pub replicas: (u32, u32),
    /// Not counting the checks of long holds.
    pub scripts_run: usize,
    pub checks_run: usize,
    /// How long the server takes over each request.
    pub service_time: Duration,
    busy_until: Instant,
    /// Called before each script, with how many have run.
    pub before_script: Option<BeforeScript>,
    /// The client of each request that has failed.
    pub failed: Vec<usize>,
    pub published: Vec<String>,
    pub is_evicting: bool,
    era: Era,
    paused_until: Instant,
}

impl Rig {
    /// With the defaults: a watchdog timeout of 30 s, and `Unavailable` after 10 s.
    pub fn new() -> Self {
        Self::with(&ClientOptions::default())
    }

    pub fn with(options: &ClientOptions) -> Self {
        let engine = |index| {
            let identity = Identity { uuid: format!("c{index}-0-0-0-0"), host: "host".into(), pid: index };
            let options = ClientOptions { leaves_leases: true, ..options.clone() };
            Engine::new(Wire::default(), options.check().unwrap(), identity)
        };
        Self { engines: (0..3).map(engine).collect(), ..Self::default() }
    }

    pub fn engine(&mut self, client: usize) -> &mut Engine<Wire> {
        &mut self.engines[client]
    }

    pub fn channels(&mut self, client: usize) -> usize {
        self.engines[client].transport().channels.len()
    }

    /// Puts another server in the primary's place, which grants nothing for 2 s. The clients that are up learn of it.
    pub fn replace_server(&mut self, server: Server) {
        (self.server, self.paused_until) = (server, self.now + Duration::from_secs(2));
        self.era.0 += 1;
        self.engines.iter_mut().for_each(Engine::on_new_server);
        self.sleep(0);
    }

    /// The holds, results and releases that a client has reported as restored.
    pub fn restored(&mut self, client: usize) -> [u64; 3] {
        self.engines[client].transport().events.iter().fold([0; 3], |sum, event| match event {
            Event::Restored { counts, .. } => {
                [sum[0] + counts.holds, sum[1] + counts.results, sum[2] + counts.releases]
            }
            _ => sum,
        })
    }

    fn server_time(&self) -> u64 {
        1_800_000_000_000_000 + self.now.0
    }

    pub fn redis(&mut self, command: &[&str]) -> Value {
        self.server.call(self.server_time(), command).unwrap()
    }

    pub fn has_key(&mut self, key: &str) -> bool {
        self.keys().iter().any(|other| other == key)
    }

    pub fn keys(&mut self) -> Vec<String> {
        self.server.keys(self.server_time())
    }

    pub fn sleep(&mut self, millis: u64) {
        let end = self.now + Duration::from_millis(millis);
        loop {
            while (0..3).filter(|client| self.serve(*client)).count() > 0 {}
            if self.now == end {
                return self.engines.iter().for_each(|engine| engine.check_invariants().unwrap());
            }
            let alarms = self.engines.iter_mut().filter_map(|engine| engine.transport().alarm);
            self.now =
                alarms.chain(Some(self.busy_until).filter(|at| self.now < *at)).fold(end, Instant::min);
            self.engines.iter_mut().for_each(|engine| engine.transport().now = self.now);
        }
    }

    /// Does what a client has asked for, and says whether there was anything.
    fn serve(&mut self, client: usize) -> bool {
        let (link, engine) = (self.links[client], &mut self.engines[client]);
        let wire = engine.transport();
        if wire.alarm.take_if(|at| *at <= self.now).is_some() {
            engine.on_timer();
        } else if let Some(channel) = wire.joined.pop() {
            engine.on_subscribed(&channel);
        } else if link != Link::Stalled && !wire.requests.is_empty() && self.busy_until <= self.now {
            self.busy_until = self.now + self.service_time;
            let request = wire.requests.remove(0);
            let result = match link {
                Link::Refused => Err(Failure::unsent("connection refused")),
                Link::Denied => Err(Failure::unsent("wrong password").finally()),
                Link::LosesReplies => self.run(&request).and(Err(Failure::unanswered("connection reset"))),
                _ => self.run(&request),
            };
            self.failed.extend(result.is_err().then_some(client));
            self.engines[client].on_reply(request.id, result);
        } else if link != Link::Inattentive && !wire.notices.is_empty() {
            let notice = wire.notices.remove(0);
            match engine.accept(notice) {
                Some(Notice::Finished(id, result)) => {
                    assert!(self.results.insert((client, id), result).is_none())
                }
                Some(Notice::Lost(id, error)) => assert!(self.losses.insert((client, id), error).is_none()),
                None => {}
            }
        } else {
            return false;
        }
        true
    }

    fn run(&mut self, request: &Request) -> Result<Reply, Failure> {
        match request.guard {
            Guard::MayGrant if self.now < self.paused_until => {
                return Err(Failure::paused(self.paused_until));
            }
            Guard::Restores(era) if self.era <= era && !self.is_evicting => {
                return Ok(String::from("gone").into());
            }
            Guard::Repeats(era) if self.era <= era => return Ok(String::from("gone").into()),
            _ => {}
        }
        let script = request.script;
        if script.name() == "client check" {
            self.checks_run += 1;
        } else {
            self.before_script.iter_mut().for_each(|before| before(self.scripts_run, &mut self.server));
            self.scripts_run += 1;
        }
        self.server.load(script.sha1(), script.source());
        let reply = self.server.eval(self.server_time(), script.sha1(), request.key_count(), request.words());
        for message in self.server.take_messages() {
            for (engine, link) in self.engines.iter_mut().zip(self.links) {
                if link != Link::LosesMessages && engine.transport().channels.contains(&message.channel) {
                    engine.on_message(&message.channel, &message.payload);
                }
            }
            self.published.push(message.channel);
        }
        let is_planned = |error: &str| {
            ["cut short", "non local key", "TRYAGAIN", "ASK"].iter().any(|sign| error.contains(sign))
        };
        let text = match reply {
            Ok(Value::Text(text)) => text,
            Err(error) if is_planned(&error) => return Err(Failure::from_server(error)),
            _ => panic!("{script:?} gave {reply:?}"),
        };
        let (known, count) = self.replicas;
        let shortfall =
            request.ack.filter(|_| count < known).map(|_| Failure::from_server("no replica has it"));
        Ok(Reply { text, has_replicas: known > 0, shortfall, era: self.era, may_evict: self.is_evicting })
    }

    pub fn call(&mut self, client: usize, command: Command<()>) -> Call {
        let id = self.engines[client].start(command, ());
        self.sleep(0);
        (client, id)
    }

    pub fn spec(&self, kind: Kind, names: &[&str], options: LockOptions) -> Arc<LockSpec> {
        LockSpec::new(self.engines[A].config(), kind, names, &options).unwrap()
    }

    /// A bare hold on the name `a`.
    pub fn take(&mut self, client: usize, kind: Kind, options: LockOptions) -> Call {
        self.call(client, Command::Acquire(self.spec(kind, &["a"], options), Context::new(())))
    }

    pub fn lock(&mut self, client: usize) -> Call {
        self.take(client, Kind::Lock, LockOptions::default())
    }

    pub fn try_lock(&mut self, client: usize) -> Call {
        self.take(client, Kind::Lock, LockOptions { wait: ms(0), ..LockOptions::default() })
    }

    /// A scope on the name `a` with `reentrant` set, inside these others.
    pub fn scope(&mut self, client: usize, kind: Kind, task: u64, within: &[Call]) -> Call {
        let options = LockOptions { reentrant: Some(true), ..LockOptions::default() };
        self.enter(client, self.spec(kind, &["a"], options), task, within)
    }

    pub fn enter(&mut self, client: usize, spec: Arc<LockSpec>, task: u64, within: &[Call]) -> Call {
        let scopes = within.iter().map(|(_, id)| *id).collect();
        let context = Context { scopes, task, is_scope: true, ..Context::new(()) };
        self.call(client, Command::Acquire(spec, context))
    }

    pub fn end(&mut self, (client, id): Call, ending: Ending) -> Call {
        self.call(client, Command::Release(id, ending))
    }

    /// Releases, and gives the outcome as `code` does.
    pub fn release(&mut self, hold: Call) -> &'static str {
        let call = self.end(hold, Ending::Interrupted);
        self.code(call)
    }

    pub fn cancel(&mut self, (client, id): Call) {
        self.engines[client].cancel(id);
        self.sleep(0);
    }

    pub fn result(&self, call: Call) -> Result<Outcome, Error> {
        self.results.get(&call).expect("the call has not ended").clone()
    }

    /// `pending`, `ok` or the error's code.
    pub fn code(&self, call: Call) -> &'static str {
        self.results.get(&call).map_or("pending", |result| result.as_ref().map_or_else(Error::code, |_| "ok"))
    }

    pub fn facts(&self, hold: Call) -> Held {
        let Ok(Outcome::Held(held)) = self.result(hold) else { panic!("{:?}", self.result(hold)) };
        held
    }

    pub fn token(&self, hold: Call) -> u64 {
        self.facts(hold).tokens[0]
    }

    pub fn is_held(&mut self, hold: Call) -> bool {
        self.code(hold) == "ok" && self.engines[hold.0].check(hold.1).is_ok()
    }

    /// What the loss signal has said.
    pub fn loss(&self, hold: Call) -> Option<LossReason> {
        self.losses.get(&hold).and_then(Error::loss_reason)
    }

    pub fn status(&mut self) -> Status {
        let call = self.call(C, Command::Status(self.spec(Kind::Lock, &["a"], LockOptions::default())));
        let Ok(Outcome::Status(status)) = self.result(call) else { panic!("{:?}", self.result(call)) };
        *status
    }

    /// The requests that a stalled client has sent.
    pub fn requests(&mut self, client: usize) -> &[Request] {
        &self.engines[client].transport().requests
    }

    /// The requests that a stalled client has sent are never heard of again, as when they went to a frozen server.
    pub fn lose_requests(&mut self, client: usize) {
        self.engines[client].transport().requests.clear();
    }

    /// Makes the requests that a stalled client has sent arrive in the opposite order.
    pub fn reverse_requests(&mut self, client: usize) {
        self.engines[client].transport().requests.reverse();
    }

    pub fn unstored(&mut self, client: usize) -> usize {
        let events = self.engines[client].transport().events.iter();
        events.filter(|event| matches!(event, Event::Unstored { .. })).count()
    }

    pub fn warnings(&mut self, client: usize, about: &str) -> usize {
        let events = self.engines[client].transport().events.iter();
        events.filter(|event| matches!(event, Event::Warning(text) if text.contains(about))).count()
    }
}
