//! The statements of `watchlock/sql`, and what their answers mean.

use watchlock_core::sql::{self, Placeholders};
use watchlock_core::{Error, LockSpec};

use crate::{error_json, to_json};

/// Writes the statements that fence a hold. With `wants_question`, each placeholder is a `?`.
pub fn fence(spec: &LockSpec, tokens: &[f64], dialect: &str, wants_question: bool) -> Result<String, Error> {
    let tokens: Vec<u64> = tokens.iter().map(|&token| token as u64).collect();
    let placeholders = if wants_question { Placeholders::Question } else { Placeholders::Native };
    sql::fence(spec, &tokens, dialect.parse()?, placeholders).map(|statements| to_json(&statements))
}

/// Writes the error that the answer to one of those statements means, if any.
pub fn judge(name: &str, answer: &str, is_outside: bool) -> Option<String> {
    sql::judge(name, Some(answer), is_outside).err().as_ref().map(error_json)
}
