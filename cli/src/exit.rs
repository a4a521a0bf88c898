//! Exit statuses, and ending with a message.

use std::io::ErrorKind;

use watchlock::Error;

use crate::show;

pub const FAILURE: u8 = 1;
pub const USAGE: u8 = 2;
pub const UNAVAILABLE: u8 = 69;
pub const LOCK_LOST: u8 = 75;
pub const CANNOT_RUN: u8 = 126;
pub const NOT_FOUND: u8 = 127;

/// The status by which a shell reports death from a signal.
pub fn of_signal(number: i32) -> u8 {
    u8::try_from(128 + number).unwrap_or(FAILURE)
}

/// Why the command ends early.
pub struct Stop {
    status: u8,
    message: Option<String>,
}

impl Stop {
    pub fn new(status: u8, message: impl ToString) -> Self {
        Self { status, message: Some(message.to_string()) }
    }

    pub fn silently(status: u8) -> Self {
        Self { status, message: None }
    }

    pub fn report(self) -> u8 {
        self.message.as_deref().map(show::note);
        self.status
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::InvalidArgument(_) => USAGE,
            Error::Unavailable(_) => UNAVAILABLE,
            Error::LockLost(..) => LOCK_LOST,
            _ => FAILURE,
        };
        Self::new(status, error)
    }
}

impl From<std::io::Error> for Stop {
    fn from(error: std::io::Error) -> Self {
        match error.kind() {
            // The reader has seen enough, as `head` does.
            ErrorKind::BrokenPipe => Self::silently(0),
            _ => Self::new(FAILURE, error),
        }
    }
}
