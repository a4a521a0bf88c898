//! What a unit test can make happen on a `memory://` server.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use watchlock_core::{ClientConfig, Error, Kind, LockOptions, LockSpec, OnceOptions};
use watchlock_model::Value;

use crate::memory::{Memory, TEST_OWNER};
use crate::mutex::Mutex;
use crate::shared::Shared;

/// Every renewal and heartbeat on the way is run, so the time that can be skipped has a limit.
const LONGEST_ADVANCE: Duration = Duration::from_secs(366 * 24 * 3600);

/// A century. A waiter would give a lock that has no TTL a short one.
const HOLD_MILLIS: &str = "3155760000000";

/// Makes things happen on a `memory://` server, for all the clients that share it.
#[derive(Clone)]
pub struct Testing {
    config: ClientConfig,
    memory: Arc<Mutex<Memory>>,
}

impl Testing {
    pub(crate) fn new(shared: &Shared) -> Result<Self, Error> {
        let memory = Memory::of(shared)
            .ok_or_else(|| Error::InvalidArgument("testing needs a client whose URL is memory://".into()))?;
        Ok(Self { config: shared.config.clone(), memory })
    }

    /// Makes a name busy for every primitive, `once` included, as if another process held it. That lasts until
    /// [`release`](Self::release), through any outage and any time. A name that is held already is `InvalidArgument`.
    pub fn hold(&self, name: &str) -> Result<(), Error> {
        let [lock, once] = self.keys_of(name)?;
        let mut memory = self.memory.lock();
        // A release may be on its way.
        memory.advance(Duration::ZERO);
        let now = memory.now();
        if memory.server.call(now, &["EXISTS", &lock]) != Ok(Value::Integer(0)) {
            return Err(Error::InvalidArgument(format!("name ({name:?}) is held already")));
        }
        let (token, holder) = (now.to_string(), format!("{} testing", std::process::id()));
        let fields =
            [TEST_OWNER, "1", "mode", "exclusive", "watchlock:token", &token, "watchlock:holder", &holder];
        _ = memory.server.call(now, &[&["HSET", &lock], &fields[..]].concat());
        _ = memory.server.call(now, &["PEXPIRE", &lock, HOLD_MILLIS]);
        memory.held.extend([(once, lock.clone()), (lock.clone(), lock)]);
        Ok(())
    }

    /// Ends a [`hold`](Self::hold), and lets waiters in. A name that has none is left as it is.
    pub fn release(&self, name: &str) -> Result<(), Error> {
        let [lock, _] = self.keys_of(name)?;
        let mut memory = self.memory.lock();
        if memory.is_held_by_test(&lock) {
            let now = memory.now();
            _ = memory.server.call(now, &["DEL", &lock]);
            wake_waiters(&mut memory);
        }
        Ok(())
    }

    /// Moves the time of the server and its clients ahead, by up to 366 days, without sleeping.
    ///
    /// All happens that would in that time: leases, waits and `keep` end, and the watchdog renews what it holds.
    /// The work is that of those renewals, and of a request each second for each name that is waited for.
    pub fn advance(&self, duration: Duration) -> Result<(), Error> {
        if duration > LONGEST_ADVANCE {
            return Err(Error::InvalidArgument("duration must be at most 366 days".into()));
        }
        self.memory.lock().advance(duration);
        Ok(())
    }

    /// Takes a name from all its holders, for good; a running `once` with this key counts as crashed.
    /// By the time this returns they no longer report `held`. Only a bad name is an error.
    pub fn lose(&self, name: &str) -> Result<(), Error> {
        let [lock, once] = self.keys_of(name)?;
        let mut memory = self.memory.lock();
        let now = memory.now();
        // The only error is a key of another type, which nobody holds.
        _ = memory.server.call(now, &["DEL", &lock]);
        if memory.server.call(now, &["HGET", &once, "state"]) == Ok(Value::Text("running".into())) {
            _ = memory.server.call(now, &["HSET", &once, "deadline", "0"]);
        }
        memory.tell_all(|engine, _| [&lock, &once].into_iter().for_each(|key| engine.on_removed(key)));
        wake_waiters(&mut memory);
        Ok(())
    }

    /// Begins or ends an outage, in which every request is refused while the data stays and its leases run on.
    pub fn set_outage(&self, is_down: bool) {
        let mut memory = self.memory.lock();
        if std::mem::replace(&mut memory.is_down, is_down) && !is_down {
            memory.tell_all(|engine, _| engine.on_reconnect());
            wake_waiters(&mut memory);
        }
    }

    /// The keys of the lock and of the `once` record with this name.
    fn keys_of(&self, name: &str) -> Result<[String; 2], Error> {
        let lock = LockSpec::new(&self.config, Kind::Lock, &[name], &LockOptions::default())?;
        let once = LockSpec::once(&self.config, name, &OnceOptions::default())?;
        Ok([lock.key().into(), once.key().into()])
    }
}

/// Every waiter has asked again by the time this returns.
fn wake_waiters(memory: &mut Memory) {
    memory.tell_all(|engine, channels| channels.iter().for_each(|channel| engine.on_subscribed(channel)));
    memory.advance(Duration::ZERO);
}

impl fmt::Debug for Testing {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Testing").finish_non_exhaustive()
    }
}
