use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use watchlock_core::{Aim, Command, Context, Ending, Held, Id, LockSpec, LossReason, Outcome};
use watchlock_runtime::{ClientHandle, Mailbox, Nobody};

use crate::Error;
use crate::call::{Call, Slot, unexpected};
use crate::spans::{HoldSpan, WaitSpan};

tokio::task_local! {
    static SCOPES: Vec<Hold>;
}

/// A hold of one client, whose scope a future may be in.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Scope {
    client: u64,
    hold: Id,
}

impl Scope {
    /// The innermost of this client's holds that the running future is inside, and that has not been released.
    pub fn innermost(handle: &ClientHandle) -> Option<Hold> {
        Self::innermost_where(handle, |_| true)
    }

    /// Likewise, among those with this name. A lock goes before a `once` key that is spelt alike.
    pub fn innermost_named(handle: &ClientHandle, name: &str) -> Option<Hold> {
        let is_named = |state: &State| state.spec.names().any(|other| other == name);
        Self::innermost_where(handle, |state| !state.is_once && is_named(state))
            .or_else(|| Self::innermost_where(handle, is_named))
    }

    fn innermost_where(handle: &ClientHandle, fits: impl Fn(&State) -> bool) -> Option<Hold> {
        let is_open =
            |hold: &Hold| hold.scope().id_in(handle).is_some() && !hold.0.is_released.load(Ordering::Acquire);
        SCOPES.try_with(|scopes| scopes.iter().rfind(|hold| is_open(hold) && fits(&hold.0)).cloned()).ok()?
    }

    /// This client's holds that the running future is inside.
    pub fn current(handle: &ClientHandle) -> Vec<Id> {
        SCOPES
            .try_with(|scopes| scopes.iter().filter_map(|hold| hold.scope().id_in(handle)).collect())
            .unwrap_or_default()
    }

    /// The hold's id, if it is that client's.
    pub fn id_in(self, handle: &ClientHandle) -> Option<Id> {
        (self.client == handle.serial()).then_some(self.hold)
    }
}

/// A lock that is held. Clones share it, so it can go to spawned work or into a request's extensions.
///
/// It ends when any clone is released, when the body of `run` that was given it ends, or else when the last clone
/// is dropped. The clones that remain then report it as lost. Dropping leaves a named
/// [owner](crate::Lock::owner)'s lock held.
///
/// ```no_run
/// # async fn work() {}
/// # async fn example(hold: watchlock::Hold) -> Result<(), watchlock::Error> {
/// tokio::select! {
///     () = work() => hold.release().await,
///     error = hold.lost() => Err(error),
/// }
/// # }
/// ```
#[derive(Clone)]
#[must_use = "dropping a hold releases the lock"]
pub struct Hold(Arc<State>);

struct State {
    handle: ClientHandle,
    id: Id,
    spec: Arc<LockSpec>,
    held: Held,
    slot: Arc<Slot>,
    is_once: bool,
    is_released: AtomicBool,
    span: Option<HoldSpan>,
}

impl State {
    /// Tells every clone, and says whether the caller is the first, who has to do the releasing.
    fn mark_released(&self) -> bool {
        let is_first = !self.is_released.swap(true, Ordering::AcqRel);
        if is_first {
            self.slot.note_release();
        }
        is_first
    }

    fn release_in_background(&self) {
        let is_first = self.mark_released();
        if let Some(span) = &self.span {
            let loss = self.handle.check(self.id).err().filter(|_| is_first);
            span.end(Aim::Released, loss.as_ref());
        }
        if is_first {
            self.handle.start(Command::Release(self.id, Ending::default()), Arc::new(Nobody));
        }
    }
}

impl Drop for State {
    fn drop(&mut self) {
        if !self.spec.has_owner() {
            self.release_in_background();
        } else if self.mark_released() {
            self.handle.mark_leaked(self.id);
            self.span.as_ref().inspect(|span| span.end(Aim::Detached, None));
        }
    }
}

/// The hold of a scope, which ends with it however many clones the body has given away.
pub(crate) struct Guard(pub Hold);

impl Guard {
    pub async fn run<F: Future>(&self, body: impl FnOnce(Hold) -> F) -> F::Output {
        self.0.clone().enter(async { body(self.0.clone()).await }).await
    }

    /// The body's own error comes before a loss.
    pub async fn run_and_release<T, E, F>(self, body: impl FnOnce(Hold) -> F) -> Result<T, E>
    where
        E: From<Error>,
        F: Future<Output = Result<T, E>>,
    {
        let result = self.run(body).await;
        let released = self.end(Ending::default()).await;
        result.and_then(|value| Ok(released.map(|()| value)?))
    }

    pub async fn end(self, ending: Ending) -> Result<(), Error> {
        self.0.end(ending).await
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        self.0.0.release_in_background();
    }
}

impl Hold {
    /// Makes a call that yields a hold.
    pub(crate) async fn take(
        handle: &ClientHandle,
        spec: Arc<LockSpec>,
        command: impl FnOnce(Mailbox) -> Command<Mailbox>,
    ) -> Result<Self, Error> {
        Self::take_or(handle, spec, false, command).await?.map_err(|other| unexpected(&other))
    }

    /// Like `take`, but gives any other outcome too.
    pub(crate) async fn take_or(
        handle: &ClientHandle,
        spec: Arc<LockSpec>,
        is_once: bool,
        command: impl FnOnce(Mailbox) -> Command<Mailbox>,
    ) -> Result<Result<Self, Outcome>, Error> {
        let wait = WaitSpan::begin(&spec);
        let finished = Call::start(handle, command).finish().await;
        let span = wait.and_then(|wait| wait.end(&spec, finished.as_ref().map(|(outcome, ..)| outcome)));
        let (held, id, slot) = match finished? {
            (Outcome::Held(held), id, slot) => (held, id, slot),
            (other, ..) => return Ok(Err(other)),
        };
        let (handle, is_released) = (handle.clone(), AtomicBool::new(false));
        Ok(Ok(Self(Arc::new(State { handle, id, spec, held, slot, is_once, is_released, span }))))
    }

    /// Runs `body` inside this hold's scope.
    pub(crate) async fn enter<T>(self, body: impl Future<Output = T>) -> T {
        let mut scopes = SCOPES.try_with(Vec::clone).unwrap_or_default();
        scopes.push(self);
        SCOPES.scope(scopes, body).await
    }

    pub(crate) fn scope(&self) -> Scope {
        Scope { client: self.0.handle.serial(), hold: self.0.id }
    }

    #[cfg(feature = "sqlx")]
    pub(crate) fn spec(&self) -> &LockSpec {
        &self.0.spec
    }

    pub(crate) fn is_released_by_drop(&self) -> bool {
        Arc::strong_count(&self.0) == 1
            && !self.0.is_released.load(Ordering::Acquire)
            && !self.0.spec.has_owner()
    }

    /// Whether it has been lost, as opposed to released.
    pub(crate) fn is_lost(&self) -> bool {
        self.check().is_err_and(|error| error.loss_reason() != Some(LossReason::Released))
    }

    /// The lock's name; of several, the first in sorted order.
    pub fn name(&self) -> &str {
        self.0.spec.name()
    }

    /// The fencing token of [`name`](Self::name): below 2^53, and larger than all earlier ones for that name.
    pub fn token(&self) -> u64 {
        self.0.held.tokens[0]
    }

    /// Each name with its token, in sorted order.
    pub fn tokens(&self) -> impl ExactSizeIterator<Item = (&str, u64)> {
        self.0.spec.names().zip(self.0.held.tokens.iter().copied())
    }

    /// Which run of a `once` key this is, from 1. Always 1 for a lock.
    pub fn attempt(&self) -> u32 {
        self.0.held.attempt
    }

    /// Whether the lock is still held, going by the clock at this moment. It asks nothing of Redis.
    pub fn held(&self) -> bool {
        self.check().is_ok()
    }

    /// Like [`held`](Self::held), but fails with `LockLost` and the reason.
    pub fn check(&self) -> Result<(), Error> {
        self.0.handle.check(self.0.id)
    }

    /// Completes when the lock is lost, or released through a clone, with the reason. Safe to drop and to call again.
    pub async fn lost(&self) -> Error {
        self.0.slot.loss().await
    }

    /// A nested hold with the same token and lease. Redis is released when the last of them ends.
    /// Dropping the future leaves the count as it was.
    pub async fn reenter(&self) -> Result<Self, Error> {
        let command = |watcher| Command::Reenter(self.0.id, Context::new(watcher));
        Self::take(&self.0.handle, self.0.spec.clone(), command).await
    }

    /// Makes a fixed lease or `max_hold` end no sooner than `duration` from now. It never shortens one, does nothing
    /// to a hold that has neither, and fails with `LockLost` if the hold is lost. If the future is dropped, the hold
    /// may or may not be extended.
    pub async fn extend(&self, duration: Duration) -> Result<(), Error> {
        Call::outcome(&self.0.handle, Command::Extend(self.0.id, duration)).await.map(drop)
    }

    /// Ends this hold without freeing the lock, and gives a ticket for [`Client::adopt`](crate::Client::adopt).
    /// Unless it is adopted within `keep` (`None` is a minute), the lock frees itself.
    ///
    /// A nested hold, and that of a `once` or an election, is refused as `InvalidArgument` and stays held. After any
    /// other error, or if the future is dropped, the lock is released.
    pub async fn detach(&self, keep: impl Into<Option<Duration>>) -> Result<String, Error> {
        let outcome = Call::outcome(&self.0.handle, Command::Detach(self.0.id, keep.into())).await;
        if !matches!(outcome, Err(Error::InvalidArgument(_))) {
            self.0.mark_released();
        }
        self.0.span.as_ref().inspect(|span| span.end(Aim::Detached, outcome.as_ref().err()));
        match outcome? {
            Outcome::Ticket(ticket) => Ok(ticket),
            other => Err(unexpected(&other)),
        }
    }

    /// Releases the lock, for every clone, and fails with `LockLost` if it had been lost. A second release does nothing.
    ///
    /// If Redis cannot be reached this still succeeds, and the release is retried in the background,
    /// as it is if the future is dropped. The hold of a `once` ends only with its operation, and refuses this.
    pub async fn release(self) -> Result<(), Error> {
        if self.0.is_once {
            let key = self.name();
            return Err(Error::InvalidArgument(format!(
                "key {key:?} is released by returning from its operation"
            )));
        }
        self.end(Ending::default()).await
    }

    async fn end(&self, ending: Ending) -> Result<(), Error> {
        if !self.0.mark_released() {
            return Ok(());
        }
        let aim = Aim::of(&ending);
        let result = Call::outcome(&self.0.handle, Command::Release(self.0.id, ending)).await;
        self.0.span.as_ref().inspect(|span| span.end(aim, result.as_ref().err()));
        result.map(drop)
    }
}

impl fmt::Debug for Hold {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Hold").field("name", &self.name()).field("token", &self.token()).finish()
    }
}
