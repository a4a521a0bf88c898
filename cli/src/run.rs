//! `run`: a command under a lock.

use std::io::{self, ErrorKind, IsTerminal};
use std::process::Command;
use std::time::Duration;

use watchlock::{Client, Error, Lock};

use crate::arguments::Job;
use crate::child::{Child, Interruptions};
use crate::exit::{self, Stop};
use crate::show;

pub async fn run(client: &Client, job: Job) -> Result<u8, Stop> {
    let lock = lock_for(client, &job);
    let mut interruptions = Interruptions::new()?;
    let acquired = tokio::select! {
        biased;
        status = interruptions.status() => return Ok(status),
        acquired = lock.acquire() => acquired,
        never = tell_of_wait(&lock) => match never {},
    };
    let hold = match acquired {
        // A busy lock is the usual case for all but one host of a cron job, and worth no mail.
        Err(Error::Busy(_)) if !io::stderr().is_terminal() => return Ok(job.conflict_exit_code),
        Err(error @ Error::Busy(_)) => return Err(Stop::new(job.conflict_exit_code, error)),
        other => other?,
    };

    let mut command = Command::new(&job.command[0]);
    command.args(&job.command[1..]).env("WATCHLOCK_TOKEN", hold.token().to_string());
    let mut child = Child::spawn(command, interruptions).map_err(|error| {
        let status = if error.kind() == ErrorKind::NotFound { exit::NOT_FOUND } else { exit::CANNOT_RUN };
        Stop::new(status, format!("cannot run {:?}: {error}", job.command[0]))
    })?;
    let status = tokio::select! {
        biased;
        error = hold.lost() => {
            child.stop(job.kill_after).await;
            _ = hold.release().await;
            return Err(Stop::new(exit::LOCK_LOST, format!("{error}; the command was stopped")));
        }
        status = child.wait() => status?,
    };
    drop(child);
    hold.release().await?;
    Ok(status)
}

fn lock_for(client: &Client, job: &Job) -> Lock {
    let lock = match job.permits {
        Some(permits) => client.semaphore(&job.name, permits),
        None if job.shared => client.rw_lock(&job.name).read(),
        None if job.exclusive => client.rw_lock(&job.name).write(),
        None => client.lock(&job.name),
    };
    lock.wait(if job.nonblock { Duration::ZERO } else { job.wait.unwrap_or(Duration::MAX) })
        .min_hold(job.min_hold.unwrap_or_default())
        .max_hold(job.max_hold.unwrap_or(Duration::MAX))
        .watchdog_timeout(job.watchdog_timeout)
}

/// On a terminal, says who holds the lock, and again whenever that changes.
async fn tell_of_wait(lock: &Lock) -> std::convert::Infallible {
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
    std::future::pending().await
}
