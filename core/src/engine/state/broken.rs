//! A look-up that can fail only through a bug in the engine.
//!
//! A panic would cost the client all its other holds. So the transition stops, and `Engine::repair` reports that and
//! fails the calls that it has left stuck. An id that comes from a host, a reply or a message may rightly be stale, and
//! is looked up without this.

use std::panic::Location;

/// Where the engine found its own tables wrong.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Broken(pub &'static Location<'static>);

pub(crate) type Checked<T = ()> = Result<T, Broken>;

pub(crate) trait Known<T> {
    fn known(self) -> Checked<T>;
}

impl<T> Known<T> for Option<T> {
    #[track_caller]
    fn known(self) -> Checked<T> {
        self.ok_or(Broken(Location::caller()))
    }
}
