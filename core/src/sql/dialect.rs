//! The SQL of each database.

use std::str::FromStr;

use self::Parameter::{Digest, Name, Token};
use crate::Error;

/// A database that a transaction can be fenced in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// PostgreSQL.
    Postgres,
    /// MySQL or MariaDB, with InnoDB.
    MySql,
    /// SQLite.
    Sqlite,
}

impl FromStr for Dialect {
    type Err = Error;

    /// Takes the names that the databases go by in the common drivers.
    fn from_str(name: &str) -> Result<Self, Error> {
        match name.to_ascii_lowercase().as_str() {
            "postgres" | "postgresql" => Ok(Self::Postgres),
            "mysql" | "mariadb" => Ok(Self::MySql),
            "sqlite" | "sqlite3" => Ok(Self::Sqlite),
            _ => Err(Error::InvalidArgument(format!("dialect ({name:?}) must be postgres, mysql or sqlite"))),
        }
    }
}

impl Dialect {
    /// The statement that makes the table unless it exists. Several processes may run it at once.
    pub fn create_table(self) -> &'static str {
        // These are files, since the npm package takes them at build time: it makes the table without a client.
        match self {
            Self::Postgres => include_str!("../../sql/table.postgres.sql"),
            Self::MySql => include_str!("../../sql/table.mysql.sql"),
            Self::Sqlite => include_str!("../../sql/table.sqlite.sql"),
        }
    }

    /// The plain `CREATE TABLE` within [`create_table`](Self::create_table), for a migration.
    pub fn table(self) -> &'static str {
        let statement = self.create_table();
        let rest = &statement[statement.find("CREATE").unwrap_or_default()..];
        rest.split_inclusive(';').next().unwrap_or(rest)
    }

    /// Each step is taken for all of a hold's names before the next.
    pub(super) fn steps(self) -> &'static [Step] {
        match self {
            Self::Postgres => POSTGRES,
            Self::MySql => MYSQL,
            Self::Sqlite => SQLITE,
        }
    }
}

#[derive(Clone, Copy)]
pub(super) enum Parameter {
    Digest,
    Name,
    Token,
}

pub(super) struct Step {
    /// With a `?` for each parameter. A step that has none is taken once.
    pub sql: &'static str,
    pub parameters: &'static [Parameter],
    /// Whether it gives a verdict.
    pub is_query: bool,
}

const POSTGRES: &[Step] = &[
    // The row is written even if its token stays. So above READ COMMITTED, a transaction whose snapshot lacks the last
    // holder's commit fails here.
    Step {
        sql: "INSERT INTO watchlock_fence AS fence (digest, name, token) VALUES (?, ?, ?) \
              ON CONFLICT (digest) DO UPDATE SET token = GREATEST(fence.token, excluded.token) \
              RETURNING CASE WHEN token = ? THEN 'held' ELSE 'lost' END AS verdict",
        parameters: &[Digest, Name, Token, Token],
        is_query: true,
    },
    // A transaction gets its id from its first write, so a statement that is on its own has none. This reads no table,
    // which at SERIALIZABLE would make the fences of different names conflict.
    Step {
        sql: "SELECT CASE WHEN txid_current_if_assigned() IS NULL THEN 'no transaction' ELSE 'held' END AS verdict",
        parameters: &[],
        is_query: true,
    },
];

// At REPEATABLE READ, InnoDB lets a transaction write a row that is newer than its snapshot, and go on reading the old
// state of the rest. So the row is locked first and left as it is, to compare it with what the snapshot has.
// `version` makes each transaction change the row, even the second of one holder.
const MYSQL: &[Step] = &[
    Step {
        sql: "INSERT INTO watchlock_fence (digest, name, token) VALUES (?, ?, ?) \
              ON DUPLICATE KEY UPDATE token = token",
        parameters: &[Digest, Name, Token],
        is_query: false,
    },
    // FOR UPDATE reads the latest row, and does not reach into the subquery, which reads the snapshot.
    Step {
        sql: "SELECT CASE WHEN token > ? THEN 'lost' \
              WHEN (token, version) = \
              (SELECT seen.token, seen.version FROM watchlock_fence AS seen WHERE seen.digest = ?) \
              THEN 'held' ELSE 'old snapshot' END AS verdict FROM watchlock_fence WHERE digest = ? FOR UPDATE",
        parameters: &[Token, Digest, Digest],
        is_query: true,
    },
    // Outside a transaction, which not every driver can tell, a later holder may have come since the verdict.
    Step {
        sql: "UPDATE watchlock_fence SET token = GREATEST(token, ?), version = version + 1 WHERE digest = ?",
        parameters: &[Token, Digest],
        is_query: false,
    },
];

// RETURNING needs version 3.35, which some supported systems lack.
const SQLITE: &[Step] = &[
    Step {
        sql: "INSERT INTO watchlock_fence (digest, name, token) VALUES (?, ?, ?) \
              ON CONFLICT (digest) DO UPDATE SET token = max(token, excluded.token)",
        parameters: &[Digest, Name, Token],
        is_query: false,
    },
    Step {
        sql: "SELECT CASE WHEN token = ? THEN 'held' ELSE 'lost' END AS verdict \
              FROM watchlock_fence WHERE digest = ?",
        parameters: &[Token, Digest],
        is_query: true,
    },
];
