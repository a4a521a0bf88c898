//! The Rust worker of the benchmarks; see `bench/README.md`.

mod proxy;
mod subjects;

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use tokio::task::JoinSet;

use self::subjects::Subject;

type Fallible<T> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

fn main() -> Fallible<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [name, url, number] = &arguments[..] else { return Err("usage: SUBJECT URL POLL_MS".into()) };
    if name == "proxy" {
        return proxy::serve(url.trim_start_matches("redis://"), number.parse()?);
    }
    // One thread, as Node and asyncio have: the other core is the server's.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let subject = Arc::new(Subject::new(name, url, number.parse()?)?);
    let mut held = Vec::new();
    for line in std::io::stdin().lines() {
        let line = line?;
        let answer = runtime.block_on(async {
            match line.split(' ').collect::<Vec<_>>()[..] {
                ["pairs", tasks, ms] => pairs(&subject, tasks.parse()?, millis(ms)?).await,
                ["hot", name, tasks, ms] => hot(&subject, name, tasks.parse()?, millis(ms)?).await,
                ["turn", name, ms] => turn(&subject, name, millis(ms)?).await,
                ["hold", count, ms] => hold(url, count.parse()?, millis(ms)?, &mut held).await,
                ["free"] => free(&mut held).await,
                _ => Err(format!("unknown line {line:?}").into()),
            }
        })?;
        println!("{}", answer.iter().map(u128::to_string).collect::<Vec<_>>().join(" "));
    }
    Ok(())
}

fn millis(text: &str) -> Fallible<Duration> {
    Ok(Duration::from_millis(text.parse()?))
}

async fn pairs(subject: &Arc<Subject>, tasks: u32, time: Duration) -> Fallible<Vec<u128>> {
    let started = Instant::now();
    let tasks = (0..tasks).map(|task| {
        let (subject, name) = (subject.clone(), format!("pair:{}:{task}", std::process::id()));
        async move {
            let mut count = 0;
            while started.elapsed() < time {
                subject.with_lock(&name, async {}).await?;
                count += 1;
            }
            Ok(count)
        }
    });
    let count = JoinSet::from_iter(tasks).join_all().await.into_iter().sum::<Fallible<u128>>()?;
    Ok(vec![count, started.elapsed().as_micros()])
}

async fn hot(subject: &Arc<Subject>, name: &str, tasks: u32, time: Duration) -> Fallible<Vec<u128>> {
    let started = Instant::now();
    let tasks = (0..tasks).map(|_| {
        let (subject, name) = (subject.clone(), name.to_owned());
        async move {
            let mut waits = Vec::new();
            while started.elapsed() < time {
                let asked = Instant::now();
                let body = async {
                    waits.push(asked.elapsed().as_micros());
                    // Tokio's timer would round this up to 2 ms.
                    _ = tokio::task::spawn_blocking(|| std::thread::sleep(Duration::from_millis(1))).await;
                };
                subject.with_lock(&name, body).await?;
            }
            Ok(waits)
        }
    });
    let waits: Vec<_> = JoinSet::from_iter(tasks).join_all().await.into_iter().collect::<Fallible<_>>()?;
    let grants = waits.iter().map(|waits| waits.len() as u128).collect();
    Ok([vec![started.elapsed().as_micros()], grants, waits.concat()].concat())
}

async fn turn(subject: &Subject, name: &str, time: Duration) -> Fallible<Vec<u128>> {
    let now = || SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros();
    let mut released_at = 0;
    let body = async {
        println!("{}", now());
        tokio::time::sleep(time).await;
        released_at = now();
    };
    subject.with_lock(name, body).await?;
    Ok(vec![released_at])
}

async fn hold(
    url: &str,
    count: usize,
    timeout: Duration,
    held: &mut Vec<watchlock::Hold>,
) -> Fallible<Vec<u128>> {
    let client = watchlock::Client::builder(url).watchdog_timeout(timeout).build()?;
    let (started, mut tasks) = (Instant::now(), JoinSet::new());
    for number in 0..count {
        let lock = client.lock(format!("held:{number}"));
        tasks.spawn(async move { lock.acquire().await });
        while tasks.len() >= 256 || (number + 1 == count && !tasks.is_empty()) {
            held.extend(tasks.join_next().await.transpose()?.transpose()?);
        }
    }
    Ok(vec![started.elapsed().as_micros()])
}

async fn free(held: &mut Vec<watchlock::Hold>) -> Fallible<Vec<u128>> {
    let mut kept = 0;
    while !held.is_empty() {
        let releases = held.drain(held.len().saturating_sub(256)..).map(watchlock::Hold::release);
        kept += JoinSet::from_iter(releases).join_all().await.iter().flatten().count();
    }
    Ok(vec![kept as u128])
}
