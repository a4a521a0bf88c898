//! `run`: a command under a lock.

use std::convert::Infallible;
use std::future::pending;
use std::io::{self, ErrorKind, IsTerminal};
use std::process::Command;
use std::time::Duration;

use watchlock::{Client, Error, Hold, Lock};

use crate::arguments::Job;
use crate::child::{Child, Interruptions};
use crate::exit::{self, Stop};
use crate::nesting::Invocation;
use crate::show;

pub async fn run(client: &Client, job: Job) -> Result<u8, Stop> {
    let mut interruptions = Interruptions::new()?;
    let (hold, enclosing) = tokio::select! {
        biased;
        status = interruptions.status() => return Ok(status),
        acquired = acquire(client, &job) => acquired?,
    };

    let mut command = Command::new(&job.command[0]);
    Invocation::this(&job, hold.token(), enclosing).pass_to(command.args(&job.command[1..]));
    let mut child = Child::spawn(command, interruptions).map_err(|error| {
        let status = if error.kind() == ErrorKind::NotFound { exit::NOT_FOUND } else { exit::CANNOT_RUN };
        Stop::new(status, format!("cannot run {:?}: {error}", job.command[0]))
    })?;
    let status = tokio::select! {
        biased;
        cause = loss(&hold, enclosing) => {
            let is_stopped = child.stop(job.kill_after).await;
            _ = hold.release().await;
            let outcome = if is_stopped { "the command was stopped" } else { "some of the job could not be stopped" };
            return Err(Stop::new(exit::LOCK_LOST, format!("{cause}; {outcome}")));
        }
        status = finish(&mut child, &job) => status,
    };
    child.leave();
    hold.release().await?;
    Ok(status)
}

/// Takes the name or, within a run that has it, a turn under that run.
async fn acquire(client: &Client, job: &Job) -> Result<(Hold, Option<Invocation>), Stop> {
    let lock = lock_for(client, job);
    let enclosing = Invocation::enclosing(job, &lock).await?;
    let turns = enclosing.map(|outer| client.rw_lock(outer.turns()));
    let lock = turns.map_or(lock, |turns| if job.shared { turns.read() } else { turns.write() });
    let lock = lock
        .wait(if job.nonblock { Duration::ZERO } else { job.wait.unwrap_or(Duration::MAX) })
        .label(job.label.as_deref().unwrap_or_default())
        .min_hold(job.min_hold.unwrap_or_default())
        .max_hold(job.max_hold.unwrap_or(Duration::MAX))
        .watchdog_timeout(job.watchdog_timeout);
    let acquired = tokio::select! {
        biased;
        acquired = lock.acquire() => acquired,
        never = report_wait(&lock) => match never {},
    };
    match acquired {
        // A busy lock is the usual case for all but one host of a cron job, and worth no mail.
        Err(Error::Busy(_)) if !io::stderr().is_terminal() => Err(Stop::silently(job.conflict_exit_code)),
        Err(error @ Error::Busy(_)) => Err(Stop::new(job.conflict_exit_code, error)),
        other => Ok((other?, enclosing)),
    }
}

/// Waits for the job to end, and gives the command's exit status.
async fn finish(child: &mut Child, job: &Job) -> u8 {
    let status = child.wait().await;
    if !job.command_only && tokio::time::timeout(Duration::from_secs(1), child.wait_for_rest()).await.is_err()
    {
        if io::stderr().is_terminal() {
            show::note(
                "the command has ended; keeping the lock until what it left running ends (see --command-only)",
            );
        }
        child.wait_for_rest().await;
    }
    status
}

/// Waits until the job is no longer under its lock, and says why.
async fn loss(hold: &Hold, enclosing: Option<Invocation>) -> String {
    tokio::select! {
        error = hold.lost() => error.to_string(),
        Some(()) = async { enclosing?.ended().await; Some(()) } => "the run around this one has ended".into(),
    }
}

fn lock_for(client: &Client, job: &Job) -> Lock {
    match job.permits {
        Some(permits) => client.semaphore(&job.name, permits),
        None if job.shared => client.rw_lock(&job.name).read(),
        None if job.exclusive => client.rw_lock(&job.name).write(),
        None => client.lock(&job.name),
    }
}

/// On a terminal, says who holds the lock, and again whenever that changes.
async fn report_wait(lock: &Lock) -> Infallible {
    let mut told = String::new();
    while io::stderr().is_terminal() {
        tokio::time::sleep(Duration::from_millis(if told.is_empty() { 200 } else { 1000 })).await;
        let Some(status) = lock.status().await.ok().filter(|status| status.locked) else { continue };
        let holders = show::holders(&status);
        if holders != told {
            show::note(&format!("waiting for {:?}, held by {holders}", lock.name()));
            told = holders;
        }
    }
    pending().await
}
