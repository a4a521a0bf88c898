//! Fencing a transaction of sqlx, in PostgreSQL, MySQL or SQLite.

use std::fmt;

use sqlx::{AssertSqlSafe, Database, Encode, Executor, FromRow, IntoArguments, Transaction, Type};
use watchlock_core::sql::{self, Dialect, Placeholders, Value};

use crate::Hold;

/// Why a fence failed. Roll the transaction back in either case.
#[derive(Debug)]
pub enum Error {
    /// `LockLost` if the hold is lost or a later holder has been there, and otherwise `InvalidArgument`.
    Lock(crate::Error),
    /// The database's own error, such as a serialization failure.
    Database(sqlx::Error),
}

/// Shuts every earlier holder out of the database, and keeps later ones waiting until the transaction ends. Make it
/// the transaction's first statement.
///
/// It waits for the transaction of an earlier holder that is still open. A read hold and a semaphore's are refused.
/// If the future is dropped, the transaction is not fenced.
pub async fn fence<DB>(transaction: &mut Transaction<'_, DB>, hold: &Hold) -> Result<(), Error>
where
    DB: Database,
    for<'c> &'c mut DB::Connection: Executor<'c, Database = DB>,
    DB::Arguments: IntoArguments<DB>,
    String: for<'q> Encode<'q, DB> + Type<DB>,
    i64: for<'q> Encode<'q, DB> + Type<DB>,
    (String,): for<'r> FromRow<'r, DB::Row>,
{
    hold.check()?;
    let tokens: Vec<u64> = hold.tokens().map(|(_, token)| token).collect();
    for statement in sql::fence(hold.spec(), &tokens, DB::NAME.parse()?, Placeholders::Native)? {
        let mut query = sqlx::query(AssertSqlSafe(statement.sql));
        for value in statement.values {
            query = match value {
                Value::Text(text) => query.bind(text),
                Value::Token(token) => query.bind(token as i64),
            };
        }
        let rows = query.fetch_all(&mut **transaction).await?;
        if let Some(name) = statement.checks {
            let answer = rows.first().map(<(String,)>::from_row).transpose()?;
            sql::judge(&name, answer.as_ref().map(|(verdict,)| verdict.as_str()), false)?;
        }
    }
    Ok(hold.check()?)
}

/// Makes the table that [`fence`] needs, unless it exists. Several processes may call it at once.
pub async fn create_table<'c, E: Executor<'c>>(executor: E) -> Result<(), Error> {
    let dialect: Dialect = <E::Database as Database>::NAME.parse()?;
    executor.execute(sqlx::raw_sql(dialect.create_table())).await?;
    Ok(())
}

impl From<crate::Error> for Error {
    fn from(error: crate::Error) -> Self {
        Self::Lock(error)
    }
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        Self::Database(error)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Lock(error) => error.fmt(formatter),
            Self::Database(error) => error.fmt(formatter),
        }
    }
}

impl std::error::Error for Error {}
