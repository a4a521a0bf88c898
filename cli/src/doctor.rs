//! `doctor`: whether Redis is fit for locks.

use std::time::{Duration, Instant};

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, InfoDict, RedisResult};
use serde_json::{Value, json};
use watchlock::{Cause, Client, Error, Lock};
use watchlock_runtime::core::router::{Arrangement, is_too_old};
use watchlock_runtime::{Primary, Survey};

use crate::exit::{self, Stop};
use crate::show;

const TIMEOUT: Duration = Duration::from_secs(5);
const SLOW_ROUND_TRIP: Duration = Duration::from_millis(50);
/// A waiter that hears no message asks again a second after it joined the queue.
const SLOW_HAND_OFF: Duration = Duration::from_millis(400);
const SEE_ACL: &str =
    "grant the least ACL that docs/guides/deployment.md gives, and pass the same --prefix as your services";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Level {
    Ok,
    Warn,
    Fail,
}

struct Finding {
    check: &'static str,
    server: Option<String>,
    level: Level,
    seen: String,
    advice: Option<&'static str>,
}

impl Finding {
    fn ok(check: &'static str, seen: impl Into<String>) -> Self {
        Self { check, server: None, level: Level::Ok, seen: seen.into(), advice: None }
    }

    fn flagged(check: &'static str, seen: impl ToString, level: Level, advice: &'static str) -> Self {
        Self { check, server: None, level, seen: seen.to_string(), advice: Some(advice) }
    }

    fn flag_if(self, is_flagged: bool, level: Level, advice: &'static str) -> Self {
        if is_flagged { Self { level, advice: Some(advice), ..self } } else { self }
    }

    fn level_name(&self) -> &'static str {
        match self.level {
            Level::Ok => "ok",
            Level::Warn => "warn",
            Level::Fail => "fail",
        }
    }
}

pub async fn examine(client: &Client, json: bool) -> Result<u8, Stop> {
    let findings = findings(client).await.unwrap_or_else(|error| {
        let advice = "check the URL, the password and that the server can be reached from here";
        vec![Finding::flagged("connection", error, Level::Fail, advice)]
    });
    if json {
        let entries = findings.iter().map(|finding| {
            let Finding { check, server, seen, advice, .. } = finding;
            json!({ "check": check, "server": server, "level": finding.level_name(), "seen": seen, "advice": advice })
        });
        show::print_json(&entries.collect::<Value>())?;
    } else {
        print_findings(&findings)?;
    }
    Ok(if findings.iter().any(|finding| finding.level == Level::Fail) { exit::FAILURE } else { 0 })
}

fn print_findings(findings: &[Finding]) -> std::io::Result<()> {
    let mut server = None;
    for finding in findings {
        if let Some(next) = finding.server.as_deref().filter(|next| server.replace(*next) != Some(next)) {
            show::print(format_args!("\n{}", show::safe(next)))?;
        }
        show::print(format_args!(
            "{:4}  {:12}  {}",
            finding.level_name(),
            finding.check,
            show::safe(&finding.seen)
        ))?;
        if let Some(advice) = finding.advice {
            show::print(format_args!("{:20}-> {advice}", ""))?;
        }
    }
    Ok(())
}

async fn findings(client: &Client) -> Result<Vec<Finding>, Error> {
    let Survey { arrangement, primaries } = Survey::of(client.handle()).await?;
    let arrangement = match arrangement {
        Arrangement::Single => "a single server".into(),
        Arrangement::Sentinel => "Sentinel".into(),
        Arrangement::Cluster => format!("a Cluster of {} primaries", primaries.len()),
    };
    let mut findings =
        vec![Finding::ok("topology", arrangement), rights(client).await, hand_off(client).await];
    for primary in &primaries {
        let own = examine_server(primary).await.unwrap_or_else(|error| {
            let advice = "the names on this primary cannot be locked until it is reachable from here";
            vec![Finding::flagged("connection", error, Level::Fail, advice)]
        });
        findings.extend(
            own.into_iter().map(|finding| Finding { server: Some(primary.address.to_string()), ..finding }),
        );
    }
    Ok(findings)
}

/// Takes and releases each primitive for real, under a name of its own.
async fn rights(client: &Client) -> Finding {
    let name = format!("watchlock:doctor:{}", std::process::id());
    let trial = async {
        for lock in [client.lock(&name), client.rw_lock(&name).write(), client.semaphore(&name, 1)] {
            lock.wait(TIMEOUT).try_run(async |hold| hold.reenter().await?.release().await).await?;
        }
        client.lock(&name).status().await
    };
    match trial.await {
        Ok(_) => Finding::ok("rights", "took and released a lock, a read/write lock and a semaphore"),
        Err(error) if error.unavailable_cause() == Some(Cause::Replication) => {
            Finding::flagged("rights", error, Level::Fail, "repair or detach the replica that lags")
        }
        Err(error) => Finding::flagged("rights", error, Level::Fail, SEE_ACL),
    }
}

/// A plain connection, for the commands that a client never sends.
async fn connect(primary: &Primary) -> RedisResult<MultiplexedConnection> {
    let config = AsyncConnectionConfig::new().set_response_timeout(Some(TIMEOUT));
    let settings = primary.settings();
    let open =
        async { MultiplexedConnection::new_with_config(&settings, primary.dial().await?, config).await };
    let (connection, reader) = tokio::time::timeout(TIMEOUT, open).await.map_err(std::io::Error::from)??;
    tokio::spawn(reader);
    Ok(connection)
}

async fn examine_server(primary: &Primary) -> RedisResult<Vec<Finding>> {
    let mut connection = connect(primary).await?;
    let mut times = Vec::new();
    for _ in 0..9 {
        let started = Instant::now();
        // A refusal takes as long as an answer.
        connection.send_packed_command(&redis::cmd("PING")).await?;
        times.push(started.elapsed());
    }
    times.sort_unstable();
    let median = times[times.len() / 2];
    let advice = "each acquire and release pays this; move Redis closer, and keep leases far longer";
    let round_trip = Finding::ok("round trip", format!("{median:.2?}")).flag_if(
        median > SLOW_ROUND_TRIP,
        Level::Warn,
        advice,
    );

    let info = redis::cmd("INFO").query_async::<InfoDict>(&mut connection).await.ok();
    let allows_wait = redis::cmd("WAIT").arg(0).arg(1).exec_async(&mut connection).await.is_ok();
    let field = |name| info.as_ref().and_then(|info| info.get::<String>(name));
    let check = |check, name, judge: &dyn Fn(&str) -> Finding| {
        let unknown = || {
            Finding::flagged(
                check,
                "unknown: INFO does not say",
                Level::Warn,
                "look it up with your provider",
            )
        };
        field(name).map_or_else(unknown, |value| judge(&value))
    };
    let has_replicas = field("connected_slaves").is_some_and(|count| count != "0");
    Ok(vec![
        round_trip,
        check("version", "redis_version", &|redis| version(redis, field("valkey_version"))),
        check("eviction", "maxmemory_policy", &|policy| {
            let advice = "a held lock can be evicted; set maxmemory-policy to noeviction";
            Finding::ok("eviction", policy).flag_if(policy != "noeviction", Level::Warn, advice)
        }),
        check("persistence", "aof_enabled", &|enabled| {
            let advice = "a restart forgets once results that are over 10 minutes old or whose process has gone; set appendonly yes";
            let seen = if enabled == "1" { "append-only file" } else { "no append-only file" };
            Finding::ok("persistence", seen).flag_if(enabled != "1", Level::Warn, advice)
        }),
        check("replicas", "connected_slaves", &|count| {
            Finding::ok("replicas", format!("{count} connected"))
                .flag_if(
                    !has_replicas,
                    Level::Warn,
                    "nothing can be locked while this server is down; add a replica and failover",
                )
                .flag_if(
                    has_replicas && !allows_wait,
                    Level::Warn,
                    "WAIT is refused, so a failover can lose a lock; allow it",
                )
                .flag_if(
                    field("role").is_some_and(|role| role != "master"),
                    Level::Fail,
                    "this is a replica; use the primary's URL",
                )
        }),
    ])
}

fn version(redis: &str, valkey: Option<String>) -> Finding {
    let seen = valkey.map_or_else(|| format!("Redis {redis}"), |valkey| format!("Valkey {valkey}"));
    Finding::ok("version", seen).flag_if(is_too_old(redis), Level::Fail, "upgrade to Redis 6.2 or later")
}

/// Passes a lock to a waiter for real. A slow hand-off is tried again, since this machine may only have been busy.
async fn hand_off(client: &Client) -> Finding {
    let name = format!("watchlock:doctor:{}", std::process::id());
    let lock = client.lock(name).wait(TIMEOUT);
    let mut problem = String::new();
    for _ in 0..3 {
        match time_hand_off(&lock).await {
            Ok(took) if took < SLOW_HAND_OFF => {
                return Finding::ok("pub/sub", format!("a waiter got a released lock in {took:.2?}"));
            }
            Ok(took) => problem = format!("a waiter got a released lock only after {took:.2?}"),
            Err(error) => problem = error.to_string(),
        }
    }
    let advice =
        "waiters notice a free lock up to 1 s late; allow the channels that docs/guides/deployment.md lists";
    Finding::flagged("pub/sub", problem, Level::Warn, advice)
}

async fn time_hand_off(lock: &Lock) -> Result<Duration, Error> {
    let hold = lock.acquire().await?;
    let release = async {
        // A waiter also asks again when its subscription begins, which would pass for a message.
        tokio::time::sleep(Duration::from_millis(200)).await;
        let released_at = Instant::now();
        hold.release().await.map(|()| released_at)
    };
    let (next, released_at) = tokio::try_join!(lock.acquire(), release)?;
    let took = released_at.elapsed();
    next.release().await.map(|()| took)
}
