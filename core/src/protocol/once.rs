//! What the scripts of `once` are told, beyond what every primitive's are.

use std::time::Duration;

use crate::host::time::millis;
use crate::{Ending, Error, MAX_RESULT_BYTES, Request};

/// An error's type is only shown in a message, so a longer one is cut.
const MAX_ERROR_TYPE_CHARS: usize = 200;

/// How a caller wants its record treated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Terms {
    pub keep: Duration,
    /// Never shorter than `keep`.
    pub keep_unknown: Duration,
    pub if_unknown: IfUnknown,
}

/// What a caller does when it finds an unknown outcome.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum IfUnknown {
    Fail,
    /// It runs again, unless there is a provisional result.
    Retry,
    /// It takes the key, to find out what happened.
    Recover,
}

impl Terms {
    /// `request_line` is an HTTP request's method and path, or empty.
    pub fn push_for_acquire(self, request: &mut Request, request_line: &str) {
        let if_unknown = match self.if_unknown {
            IfUnknown::Fail => "fail",
            IfUnknown::Retry => "retry",
            IfUnknown::Recover => "recover",
        };
        request.push_number(millis(self.keep)).push_number(millis(self.keep_unknown));
        request.push(if_unknown).push(request_line);
    }

    /// Gives the length of the result.
    pub fn push_for_release(self, request: &mut Request, ending: &Ending) -> usize {
        let [word, result, error] = match ending {
            Ending::Returned(json) => ["done", json, ""],
            Ending::Provisional { result, error } => ["provisional", result, error],
            Ending::Unstorable(_) => ["unstorable", "", ""],
            Ending::Failed(error) => ["failed", "", error],
            // The operation ran only because `recover` said that no earlier run had had its effect.
            Ending::Retryable if self.if_unknown == IfUnknown::Recover => ["undone", "", ""],
            Ending::Retryable | Ending::Unused => ["unused", "", ""],
            Ending::Interrupted => ["interrupted", "", ""],
        };
        request.push(word).push(result).push(error);
        result.len()
    }
}

/// How a run is recorded as having ended.
pub(crate) fn recorded_ending(ending: Ending, is_lost: bool) -> Ending {
    let cut = |error: String| error.chars().take(MAX_ERROR_TYPE_CHARS).collect();
    match ending {
        // The loss may be what made the work raise, half-way through its effect.
        Ending::Retryable if is_lost => Ending::Interrupted,
        Ending::Failed(error) => Ending::Failed(cut(error)),
        Ending::Provisional { result, error } => match check_size(&result) {
            Ok(()) => Ending::Provisional { result, error: cut(error) },
            Err(_) => Ending::Failed(cut(error)),
        },
        Ending::Returned(json) => {
            check_size(&json).map_or_else(Ending::Unstorable, |()| Ending::Returned(json))
        }
        other => other,
    }
}

/// Refuses a result that is too large to resolve a key with.
pub(crate) fn check_resolution(key: &str, json: &str) -> Result<(), Error> {
    check_size(json)
        .map_err(|why| Error::InvalidArgument(format!("the result for key {key:?} cannot be stored: {why}")))
}

fn check_size(json: &str) -> Result<(), String> {
    match json.len() {
        ..=MAX_RESULT_BYTES => Ok(()),
        bytes => Err(format!("it has {bytes} bytes, over the limit of {MAX_RESULT_BYTES} (1 MiB)")),
    }
}
