//! The statements of `watchlock/sql`, and what their answers mean.

use watchlock_core::sql::{self, Placeholders};
use watchlock_core::{Error, LockSpec};

use crate::input::parse;
use crate::{error_json, to_json};

/// Writes the statements that fence a hold. It reads the tokens, the dialect, and whether each placeholder is a `?`.
pub fn fence(spec: &LockSpec, json: &str) -> Result<String, Error> {
    let (tokens, dialect, wants_question): (Vec<u64>, String, bool) = parse(json)?;
    let placeholders = if wants_question { Placeholders::Question } else { Placeholders::Native };
    sql::fence(spec, &tokens, dialect.parse()?, placeholders).map(|statements| to_json(&statements))
}

/// Writes the error that the answer to one of those statements means, if any.
pub fn judge(name: &str, answer: &str, is_outside: bool) -> Option<String> {
    sql::judge(name, Some(answer), is_outside).err().as_ref().map(error_json)
}
