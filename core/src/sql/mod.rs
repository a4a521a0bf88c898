//! Fencing a database transaction: the statements, and what their answers mean.
//!
//! One table has a row for each lock, with the largest token that has been there. A binding checks the hold, runs the
//! statements of [`fence`] in order, gives each answer to [`judge`], and checks the hold again. The rows then stay
//! locked until the transaction ends. The second check is what lets old rows be deleted: a holder that was paused for
//! longer than its row was kept finds no later token, but knows by then that its lease is over.

mod dialect;

use std::fmt::Write;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use sha2::{Digest, Sha256};

pub use self::dialect::Dialect;
use self::dialect::Parameter;
use crate::{Error, LockSpec, LossReason};

/// What is left means the same in every character set and SQL mode, even to a driver that pastes its parameters in.
const ESCAPED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b':').remove(b'/').remove(b'@');
const NAME_COLUMN_WIDTH: usize = 255;

/// How a driver wants a parameter to be marked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placeholders {
    /// The database's own way: `$1` in PostgreSQL, and otherwise `?`.
    Native,
    /// `?`
    Question,
    /// `%s`
    Format,
    /// `:p1`
    Named,
}

/// The value of a parameter.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(untagged))]
pub enum Value {
    /// ASCII, with no quote or backslash.
    Text(String),
    /// Below 2^53.
    Token(u64),
}

/// One statement of a fence.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct Statement {
    /// The same text for every name.
    pub sql: String,
    /// Its parameters.
    pub values: Vec<Value>,
    /// For a query, the name to [`judge`] its answer with.
    pub checks: Option<String>,
}

/// The statements that fence a transaction with a hold's tokens. Names go in sorted order, so two cannot deadlock.
pub fn fence(
    spec: &LockSpec,
    tokens: &[u64],
    dialect: Dialect,
    placeholders: Placeholders,
) -> Result<Vec<Statement>, Error> {
    if !spec.primitive.is_exclusive {
        return Err(Error::InvalidArgument(format!(
            "a {} hold of {:?} cannot fence: its holders overlap, so a lower token may still be a rightful one",
            spec.kind_name(),
            spec.name()
        )));
    }
    let mut statements = Vec::new();
    for step in dialect.steps() {
        let sql = with_placeholders(step.sql, dialect, placeholders);
        let count = if step.parameters.is_empty() { 1 } else { tokens.len() };
        for (target, &token) in spec.targets.iter().zip(tokens).take(count) {
            // The key in Redis is what makes a lock that lock. Its digest fits any index, and no collation folds it.
            let values = step.parameters.iter().map(|parameter| match parameter {
                Parameter::Digest => Value::Text(format!("{:x}", Sha256::digest(&*target.key))),
                Parameter::Name => Value::Text(readable(&target.key)),
                Parameter::Token => Value::Token(token),
            });
            let checks = step.is_query.then(|| target.name().into());
            statements.push(Statement { sql: sql.clone(), values: values.collect(), checks });
        }
    }
    Ok(statements)
}

/// Says whether a fence may go on after a query, whose answer is the one value of its one row.
///
/// `is_outside` is whether the driver knows that no transaction is open. It is asked only now, since many a driver
/// begins one with the first statement.
pub fn judge(name: &str, answer: Option<&str>, is_outside: bool) -> Result<(), Error> {
    let problem = match if is_outside { Some("no transaction") } else { answer } {
        Some("held") => return Ok(()),
        Some("lost") => {
            let message = format!("lock {name:?} was lost: a later holder has been to the database");
            return Err(Error::LockLost(LossReason::Removed, message));
        }
        Some("no transaction") => {
            "it is not in a transaction, so it would protect nothing; begin one, and give fence its connection"
        }
        Some("old snapshot") => {
            "the transaction has read before, and at REPEATABLE READ would not see the last holder's writes; \
             make fence its first statement, or use READ COMMITTED"
        }
        _ => "its query gave no verdict; the connection has to give the rows of a statement",
    };
    Err(Error::InvalidArgument(format!("cannot fence {name:?}: {problem}")))
}

/// For people who look into the table. No statement reads it.
fn readable(key: &str) -> String {
    utf8_percent_encode(key, ESCAPED).flat_map(str::chars).take(NAME_COLUMN_WIDTH).collect()
}

fn with_placeholders(sql: &str, dialect: Dialect, placeholders: Placeholders) -> String {
    let mut parts = sql.split('?');
    let mut marked = String::from(parts.next().unwrap_or_default());
    for (number, part) in (1usize..).zip(parts) {
        _ = match placeholders {
            Placeholders::Native if dialect == Dialect::Postgres => write!(marked, "${number}{part}"),
            Placeholders::Native | Placeholders::Question => write!(marked, "?{part}"),
            Placeholders::Format => write!(marked, "%s{part}"),
            Placeholders::Named => write!(marked, ":p{number}{part}"),
        };
    }
    marked
}
