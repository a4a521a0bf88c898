//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgGroup, Args, Parser, Subcommand};
use humantime::parse_duration;

/// Locks in Redis that are renewed while their holder lives.
#[derive(Parser)]
#[command(
    name = "watchlock",
    bin_name = "watchlock",
    version,
    after_help = "Durations are written like 500ms, 10s or 2m."
)]
pub struct Arguments {
    /// Where Redis is. Prefer the variable if the URL has a password, since other users can see arguments
    #[arg(
        long,
        global = true,
        env = "WATCHLOCK_URL",
        hide_env_values = true,
        default_value = "redis://127.0.0.1:6379"
    )]
    pub url: String,
    /// Put before every key
    #[arg(long, global = true, env = "WATCHLOCK_PREFIX", default_value = "", hide_default_value = true)]
    pub prefix: String,
    /// Print JSON, with durations in seconds
    #[arg(long, global = true)]
    pub json: bool,
    #[command(subcommand)]
    pub action: Action,
}

#[derive(Subcommand)]
pub enum Action {
    /// Run a command under a lock, and stop it if the lock is lost
    Run(Job),
    /// Show who holds a name and who waits for it, or how a once key stands
    Status {
        /// The lock's name, or the once key
        name: String,
    },
    /// List the locks that are held, the once keys that have not finished, and any deadlocks
    List {
        /// A Redis glob for the names
        #[arg(default_value = "*")]
        pattern: String,
        /// List again every second
        #[arg(long)]
        watch: bool,
    },
    /// Free a lock. Its holder is told, but may work on
    Unlock {
        /// The lock's name
        name: String,
        /// Free it whoever holds it, without asking
        #[arg(long, short)]
        force: bool,
        /// Free only the hold with this token, without asking
        #[arg(long)]
        token: Option<u64>,
        /// Delete a string at the key, which is how redis-py and redlock hold a lock. It may also be data
        #[arg(long, conflicts_with = "token")]
        foreign: bool,
    },
    /// Store what really became of a once key whose outcome is unknown
    Resolve {
        #[command(flatten)]
        record: Record,
        #[command(flatten)]
        resolution: Resolution,
    },
    /// Clear a once key whose outcome is unknown, so that it runs again
    Forget(Record),
    /// Check that Redis is fit for locks, and say what to change
    Doctor,
    /// Print the SQL that makes the table for fencing transactions, for a migration
    FenceTable {
        /// postgres, mysql or sqlite
        dialect: watchlock_runtime::core::sql::Dialect,
    },
    /// Print a completion script for a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

#[derive(Args)]
pub struct Record {
    /// The once key or, with --scope, the request's Idempotency-Key
    pub key: String,
    /// Whose HTTP request it is, as the adapter's scope gave it
    #[arg(long)]
    pub scope: Option<String>,
    /// Act only if the last run is still the one with this token, without asking
    #[arg(long)]
    pub token: Option<u64>,
    /// Act even if it is running or has finished, without asking
    #[arg(long, short)]
    pub force: bool,
}

#[derive(Args)]
#[command(group = ArgGroup::new("outcome").required(true).args(["result", "status"]))]
pub struct Resolution {
    /// The result that later callers get
    #[arg(long, value_name = "JSON", allow_negative_numbers = true)]
    pub result: Option<String>,
    /// For an HTTP request, the status of the response that retries get
    #[arg(long)]
    pub status: Option<u16>,
    /// A header of that response, such as 'Content-Type: application/json'. It may be repeated
    #[arg(long, short = 'H', conflicts_with = "result")]
    pub header: Vec<String>,
    /// Its body [default: empty]
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, conflicts_with = "result")]
    pub body: Option<String>,
    /// A file that has its body
    #[arg(long, value_name = "PATH", conflicts_with_all = ["result", "body"])]
    pub body_file: Option<PathBuf>,
}

#[derive(Args)]
pub struct Job {
    /// The lock's name
    pub name: String,
    /// Tell others who holds or waits, such as by a job id. Up to 256 bytes
    #[arg(long, short, value_name = "TEXT")]
    pub label: Option<String>,
    /// Give up after waiting this long [default: no limit]
    #[arg(long, short, value_name = "DURATION", value_parser = parse_duration)]
    pub wait: Option<Duration>,
    /// Give up at once if the lock is busy
    #[arg(long, short, conflicts_with = "wait")]
    pub nonblock: bool,
    /// Take the read side of a read/write lock
    #[arg(long, short, group = "kind")]
    pub shared: bool,
    /// Take the write side of a read/write lock, which keeps out jobs run with --shared
    #[arg(long, short = 'x', group = "kind")]
    pub exclusive: bool,
    /// Take one permit of a semaphore that has this many
    #[arg(long, group = "kind")]
    pub permits: Option<u32>,
    /// Keep the lock taken at least this long, even if the command ends sooner
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub min_hold: Option<Duration>,
    /// Lose the lock, and so stop the command, after this long
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub max_hold: Option<Duration>,
    /// How long the lock outlives a watchlock that is killed
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, default_value = "30s")]
    pub watchdog_timeout: Duration,
    /// After a loss, the time between SIGTERM and SIGKILL
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, default_value = "500ms")]
    pub kill_after: Duration,
    /// Release the lock when the command itself ends, and leave what it started running
    #[arg(long, short = 'o')]
    pub command_only: bool,
    /// The exit status when the lock is busy
    #[arg(long, short = 'E', value_name = "STATUS", default_value_t = 1)]
    pub conflict_exit_code: u8,
    /// The command and its arguments, which no shell interprets
    #[arg(last = true, required = true, value_name = "COMMAND")]
    pub command: Vec<OsString>,
}
