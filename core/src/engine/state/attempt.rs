//! Asking Redis for one name, and waiting in its queue.
//!
//! ```text
//! Early --its name's turn--> Asking --refused, and the caller will wait--> Queued --heartbeat, wake-up--> Queued
//!                              |                                             |
//!                              +--granted, or failed-------------------------+--granted, handed the lock, or failed
//! ```

use std::time::Duration;

use super::grant::{Grant, Won};
use super::hand_off::{HandOff, HandOffState};
use super::hold::Wait;
use super::ids::OwnerId;
use super::in_flight::Sent;
use super::name::Name;
use super::requests::RequestBuilder;
use super::retry::{Retry, require_replicas};
use super::sighting::Sighting;
use crate::host::time::validity;
use crate::options::Entry;
use crate::primitives::{Purpose, Waiting};
use crate::protocol::reply::Verdict;
use crate::protocol::sharing::Sharing;
use crate::{ClientConfig, Era, Error, Failure, Id, Instant, Outcome, Reply, Request};

/// However short the wait, the first request has this long to be answered, so that a free lock is taken.
/// So has a second copy, if the first met with silence.
const FIRST_ANSWER: Duration = Duration::from_millis(200);

pub(crate) type KeptReply = Box<(Sent, Result<Reply, Failure>)>;

pub(crate) struct Attempt {
    hold: Id,
    name: Name,
    /// The grant on whose strength it may enter.
    under: Option<OwnerId>,
    started: Instant,
    wait: Wait,
    stage: Stage,
    next: Ask,
    retry: Retry,
    hand_off: HandOffState,
    last_word: LastWord,
    /// That of its last reply.
    era: Era,
    /// Until when it has been held back by a pause in grants, or else when it began.
    paused_until: Instant,
    sighting: Option<Sighting>,
    note: Option<Box<SentNote>>,
}

/// The last [note](crate::inspection::note) of what its caller holds.
pub(crate) struct SentNote {
    pub text: String,
    pub grants: Vec<OwnerId>,
    pub at: Instant,
}

enum Stage {
    /// Its hold has yet to get an earlier name. Until then it has no timer, and its one reply is kept unread.
    Early(Option<KeptReply>),
    /// It has not been refused. `repeated_at` is when its request was sent again for want of an answer.
    Asking { repeated_at: Option<Instant> },
    /// It has a place and listens for wake-ups. At `deadlock_at` it fails if it is waiting for a scope around it.
    Queued { deadlock_at: Instant },
}

/// What Redis has said of the owner.
#[derive(Clone, Copy, PartialEq, Eq)]
enum LastWord {
    None,
    /// It made a grant, which may not have counted. A refusal that comes later may be older, and changes nothing.
    Granted,
    /// It will not get the name.
    Refused,
}

/// What a request asks for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ask {
    /// The lock, or else a place.
    Claim,
    /// Only to keep the place.
    Heartbeat,
}

/// What a reply has done to an attempt.
pub(crate) enum Progress<'a> {
    /// Nothing yet, as it is early.
    Kept,
    /// It will ask again once grants go on.
    Paused,
    /// It will ask again.
    Retrying,
    /// It is in the queue, and this owner id has the name.
    Waiting {
        blocker: &'a str,
    },
    Granted(Box<Grant>),
    /// It was refused, and will not wait.
    Busy,
    /// It will not get the name, and this is its call's result.
    Ended(Result<Outcome, Error>),
}

/// Why an attempt's time is up.
pub(crate) enum Overdue {
    Busy,
    Unavailable(Error),
}

/// What is true of an attempt.
impl Attempt {
    pub fn hold(&self) -> Id {
        self.hold
    }

    pub fn name(&self) -> &Name {
        &self.name
    }

    pub fn under(&self) -> Option<OwnerId> {
        self.under
    }

    pub fn started(&self) -> Instant {
        self.started
    }

    pub fn sighting(&self) -> Option<&Sighting> {
        self.sighting.as_ref()
    }

    pub fn note(&self) -> Option<&SentNote> {
        self.note.as_deref()
    }

    pub fn is_early(&self) -> bool {
        matches!(self.stage, Stage::Early(_))
    }

    pub fn is_queued(&self) -> bool {
        matches!(self.stage, Stage::Queued { .. })
    }

    /// Whether a hand-off's message would only make it ask.
    pub fn must_claim(&self) -> bool {
        self.hand_off == HandOffState::MustClaim
    }

    /// How many of its requests may still reach Redis.
    pub fn unanswered(&self) -> u32 {
        self.retry.unanswered()
    }

    /// Whether Redis may have a place or a grant for it, or may yet make one.
    pub fn needs_undoing(&self) -> bool {
        let has_place = self.is_queued() && self.name.spec.primitive.waiting != Waiting::OnChannel;
        match self.last_word {
            LastWord::Refused => self.unanswered() > 0 || has_place,
            LastWord::None | LastWord::Granted => self.retry.runs() > 0,
        }
    }

    /// When the engine next has to look at it.
    pub fn alarm(&self, config: &ClientConfig) -> Instant {
        let deadlock_at =
            if let Stage::Queued { deadlock_at } = self.stage { deadlock_at } else { Instant::NEVER };
        self.retry.due().min(self.give_up_at(config)).min(deadlock_at)
    }

    /// Whether a refusal puts it in the queue.
    fn waits(&self) -> bool {
        self.wait.allows_waiting(self.started)
    }

    /// When Redis will have gone without an answer for too long.
    fn overdue_at(&self, config: &ClientConfig) -> Instant {
        self.retry.overdue_at(
            config.unavailable_after.filter(|_| self.name.spec.primitive.purpose == Purpose::Work),
        )
    }

    fn give_up_at(&self, config: &ClientConfig) -> Instant {
        let (deadline, overdue_at) = (self.wait.deadline(), self.overdue_at(config));
        match self.stage {
            Stage::Early(_) | Stage::Asking { repeated_at: None } => {
                deadline.max(self.paused_until + FIRST_ANSWER).min(overdue_at)
            }
            Stage::Asking { repeated_at: Some(at) } => deadline.min(overdue_at).max(at + FIRST_ANSWER),
            Stage::Queued { .. } => deadline.min(overdue_at),
        }
    }

    fn heartbeat(&self) -> Duration {
        self.name.spec.place() / 3
    }

    /// A shared script serves only the usual case, and an error may be its doing.
    fn sharing(&self) -> Option<&'static Sharing> {
        let (spec, shared) = (&self.name.spec, &self.name.spec.primitive.shared_scripts);
        match self.next {
            _ if self.retry.failures() > 0 || self.under.is_some() || spec.entry != Entry::Queue => None,
            Ask::Claim if self.retry.runs() == 0 => shared.first_claims,
            Ask::Claim => shared.later_claims,
            Ask::Heartbeat => shared.heartbeats,
        }
    }

    fn won(&self, token: u64, attempt: u32, successor: Option<OwnerId>) -> Won {
        let successor = successor.filter(|_| self.is_queued());
        Won {
            name: self.name.clone(),
            token,
            attempt,
            late_attempts: self.unanswered(),
            under: self.under,
            era: self.era,
            successor,
        }
    }

    /// The grant that a message hands it, and from when that counts, if it need not be claimed.
    pub fn take_hand_off(&self, hand_off: HandOff, now: Instant) -> Option<(Box<Grant>, Instant)> {
        // A request that may still run would have to be kept out by a tombstone.
        if self.unanswered() > 0 {
            return None;
        }
        let start = self.hand_off.start_of(hand_off, self.name.spec.place(), now)?;
        Some((Box::new(Grant::handed(self.won(hand_off.token, 1, None), self.hold, start, now)), start))
    }
}

/// How an attempt changes.
impl Attempt {
    pub fn new(
        hold: Id,
        name: Name,
        under: Option<OwnerId>,
        wait: Wait,
        has_own_thread: bool,
        now: Instant,
    ) -> Self {
        Self {
            hand_off: HandOffState::new(&name.spec, has_own_thread),
            hold,
            name,
            under,
            started: now,
            wait,
            stage: Stage::Asking { repeated_at: None },
            next: Ask::Claim,
            retry: Retry::default(),
            last_word: LastWord::None,
            era: Era::default(),
            paused_until: now,
            sighting: None,
            note: None,
        }
    }

    pub fn mark_early(&mut self) {
        self.stage = Stage::Early(None);
    }

    /// Its name's turn has come. Gives the reply that it has kept, which has yet to be taken.
    pub fn end_early(&mut self) -> Option<KeptReply> {
        let Stage::Early(kept) = &mut self.stage else { return None };
        let reply = kept.take();
        self.stage = Stage::Asking { repeated_at: None };
        reply
    }

    /// Its name's turn will not come, so a reply only shows that its request is over.
    pub fn abandon_early(&mut self) {
        if let Some(reply) = self.end_early() {
            self.retry.receive(&reply.0, &reply.1);
        }
    }

    /// Goes by what another waiter for its name has seen since.
    pub fn update_sighting(&mut self, latest: &Sighting) {
        self.sighting.iter_mut().for_each(|own| own.clone_from(latest));
    }

    pub fn replace_note(&mut self, note: Option<Box<SentNote>>) -> Option<String> {
        std::mem::replace(&mut self.note, note).map(|old| old.text)
    }

    /// True once, when it is time to see whether the caller waits for a scope around it. Scopes only end, so a
    /// caller that is clear of them at that point stays so.
    pub fn take_deadlock_check(&mut self, now: Instant) -> bool {
        let is_due = matches!(self.stage, Stage::Queued { deadlock_at } if deadlock_at <= now);
        if is_due {
            self.stage = Stage::Queued { deadlock_at: Instant::NEVER };
        }
        is_due
    }

    /// Lets time pass. Says whether a request is due, and fails if the caller's time is up.
    pub fn poll(&mut self, now: Instant, was_paused: bool, config: &ClientConfig) -> Result<bool, Overdue> {
        if was_paused {
            self.retry.forgive_pause(now);
        }
        self.repeat_if_silent(now, config);
        if self.give_up_at(config) <= now {
            let is_busy = self.is_queued() && self.retry.failures() == 0 && self.wait.deadline() <= now;
            return Err(if is_busy { Overdue::Busy } else { Overdue::Unavailable(self.retry.unavailable()) });
        }
        self.retry.time_out(now);
        Ok(self.retry.is_due(now))
    }

    /// Silence may be the caller's doing: its request can lie on a socket that only its stalled loop or thread
    /// serves. So a call never fails on its first copy alone. The second is sent by the timer, and so by the watchdog.
    fn repeat_if_silent(&mut self, now: Instant, config: &ClientConfig) {
        let is_first_copy =
            matches!(self.stage, Stage::Asking { repeated_at: None }) && self.retry.is_waiting();
        if is_first_copy && (self.retry.is_due(now) || self.give_up_at(config) <= now) {
            self.stage = Stage::Asking { repeated_at: Some(now) };
            if !self.retry.is_due(now) {
                self.retry.repeat(now);
            }
        }
    }

    /// The request that is due, which it then waits for.
    pub fn request(
        &mut self,
        owner: OwnerId,
        sent: &Sent,
        requests: &RequestBuilder,
        config: &ClientConfig,
    ) -> Request {
        let (spec, claims) = (&self.name.spec, self.next == Ask::Claim);
        let place = if self.waits() { spec.place() } else { Duration::ZERO };
        let mut request = requests.acquire(&self.name, owner, place, claims, self.under);
        // A waiter that may take a hand-off has to learn, even from a heartbeat, whether there are replicas.
        request.ack = requests.ack(spec.ttl).filter(|_| claims || !self.must_claim());
        request.sharing = self.sharing();
        // A waiter has to be heard from before its place runs out.
        let longest = if self.is_queued() { self.heartbeat() } else { Duration::MAX };
        let deadline = self.overdue_at(config);
        request.unanswered_since = self.retry.await_reply(sent, config, request.ack, longest, deadline);
        request
    }

    /// Makes it ask again: now, or when the request that is out has been answered. Says whether that is now.
    pub fn wake(&mut self, ask: Ask, now: Instant) -> bool {
        if ask == Ask::Claim {
            self.next = ask;
        }
        self.retry.wake(now)
    }

    pub fn on_reply<'a>(
        &mut self,
        sent: &Sent,
        result: &'a Result<Reply, Failure>,
        requests: &RequestBuilder,
        now: Instant,
    ) -> Progress<'a> {
        if let Stage::Early(kept) = &mut self.stage {
            *kept = Some(Box::new((*sent, result.clone())));
            return Progress::Kept;
        }
        self.retry.receive(sent, result);
        if let Err(Failure { paused_until: Some(until), .. }) = result {
            self.pause(*until, now);
            return Progress::Paused;
        }
        let progress =
            result.as_ref().map_err(Failure::clone).and_then(|reply| self.read(sent, reply, requests, now));
        progress.unwrap_or_else(|failure| {
            let is_final = failure.is_final;
            self.retry.fail(now, failure, self.heartbeat());
            if is_final { Progress::Ended(Err(self.retry.unavailable())) } else { Progress::Retrying }
        })
    }

    /// Waits for grants to go on. That time is not the caller's, so the pause makes no call fail.
    fn pause(&mut self, until: Instant, now: Instant) {
        if let Wait::Until(deadline) = &mut self.wait
            && self.started < *deadline
        {
            *deadline = *deadline + (until - now.max(self.paused_until));
        }
        self.paused_until = self.paused_until.max(until);
        if let Stage::Asking { .. } = self.stage {
            self.stage = Stage::Asking { repeated_at: None };
        }
        // A place from before may be gone, with any hand-off of it.
        (self.next, self.hand_off) = (Ask::Claim, HandOffState::MustClaim);
        self.retry.succeed(until);
    }

    fn read<'a>(
        &mut self,
        sent: &Sent,
        reply: &'a Reply,
        requests: &RequestBuilder,
        now: Instant,
    ) -> Result<Progress<'a>, Failure> {
        self.era = reply.era;
        let verdict = Verdict::parse(&reply.text, &self.name.spec, self.name.text())?;
        // A heartbeat that was shared does not look at the name.
        if let Verdict::Refused { blocker, holder: Some(holder), .. } = verdict {
            self.sighting = Some(Sighting::new(now, holder, blocker, requests));
        }
        Ok(match verdict {
            Verdict::Granted { token, attempt, next, time_left } => {
                self.last_word = LastWord::Granted;
                self.hand_off = HandOffState::MustClaim;
                let sent = Sent { ttl: time_left.unwrap_or(sent.ttl), ..*sent };
                // A hold that was joined in its last moments is as good as over.
                if sent.ttl < self.name.spec.ttl && require_time_left(&sent, now).is_err() {
                    return Ok(Progress::Busy);
                }
                let confirmed = require_replicas(reply).and_then(|()| require_time_left(&sent, now));
                confirmed.map_err(|failure| if self.waits() { failure } else { failure.finally() })?;
                let mut grant =
                    Grant::claimed(self.won(token, attempt, requests.own_id(next)), self.hold, &sent, now);
                // The message that crossed this reply may have been of a forced release.
                if self.retry.is_woken() {
                    grant.suspect(now);
                }
                Progress::Granted(Box::new(grant))
            }
            Verdict::Handed => {
                // A message still on its way may be of an earlier hand-off, which was forced open.
                self.hand_off = HandOffState::MustClaim;
                self.next = Ask::Claim;
                self.retry.succeed(now);
                Progress::Retrying
            }
            Verdict::Refused { time_left, blocker, place_ends, .. } if self.waits() => {
                self.hand_off.note_place(place_ends, sent.at, reply);
                self.keep_waiting(sent, time_left, now);
                Progress::Waiting { blocker }
            }
            Verdict::Refused { .. } => self.refused(Progress::Busy),
            Verdict::Ended(result) => self.refused(Progress::Ended(result)),
        })
    }

    fn refused(&mut self, ending: Progress<'static>) -> Progress<'static> {
        if self.last_word == LastWord::None {
            self.last_word = LastWord::Refused;
        }
        ending
    }

    /// Sleeps until the next heartbeat, or claims the lock sooner if its holder expires within `time_left`.
    fn keep_waiting(&mut self, sent: &Sent, time_left: Option<Duration>, now: Instant) {
        // Rounded, so that the waiters of one client ask together and can share a script.
        let heartbeat = (sent.at + self.heartbeat()).floor(self.heartbeat() / 10);
        let expiry = time_left.map_or(Instant::NEVER, |left| now + left + Duration::from_millis(1));
        if !self.retry.is_waiting() && !self.retry.is_woken() {
            self.next = if expiry < heartbeat { Ask::Claim } else { Ask::Heartbeat };
        }
        if !self.is_queued() {
            // A caller that has a `wait` of its own cannot be stuck for ever.
            let spec = &self.name.spec;
            let deadlock_at =
                if spec.wait.is_none() { self.started + spec.long_wait() } else { Instant::NEVER };
            self.stage = Stage::Queued { deadlock_at };
        }
        self.retry.succeed(heartbeat.min(expiry));
    }
}

/// Validity counts from the sending of the request, so a slow reply can bring a grant that is already over.
fn require_time_left(sent: &Sent, now: Instant) -> Result<(), Failure> {
    if now < sent.at + validity(sent.ttl) {
        return Ok(());
    }
    Err(Failure::answered(format!("its reply took longer than the lease ({:?})", sent.ttl)))
}
