use std::ops::{Add, Sub};
use std::time::Duration;

/// A point on the transport's monotonic clock, in microseconds from any origin.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Instant(pub u64);

impl Instant {
    /// Later than every other instant.
    pub const NEVER: Self = Self(u64::MAX);

    /// The instant that much earlier, or the origin.
    pub(crate) fn before(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(micros(duration)))
    }

    /// Rounds down to a multiple of `step`, so that timers that are close fire together.
    pub(crate) fn floor(self, step: Duration) -> Self {
        Self(self.0 - self.0 % micros(step).max(1))
    }
}

impl Add<Duration> for Instant {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(micros(duration)))
    }
}

/// The time from `earlier` to `self`, or zero if that is negative.
impl Sub for Instant {
    type Output = Duration;

    fn sub(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0))
    }
}

fn micros(duration: Duration) -> u64 {
    u64::try_from(duration.as_micros()).unwrap_or(u64::MAX)
}

/// Whole milliseconds for Redis, rounded up so that a key never expires before the client expects.
pub(crate) fn millis(duration: Duration) -> u64 {
    micros(duration).div_ceil(1000)
}

/// How much of a lease the client may rely on: all but 2% and 2 ms, which cover clock drift and rounding.
pub(crate) fn validity(lease: Duration) -> Duration {
    lease.saturating_sub(lease / 50 + Duration::from_millis(2))
}
