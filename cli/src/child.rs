//! The command, in a process group of its own, so that all of it can be stopped.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{self, Command, Stdio};
use std::task::Poll;
use std::time::{Duration, Instant};

use nix::sys::signal::{SigSet, Signal, killpg};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{Pid, getpgrp, tcgetpgrp, tcsetpgrp};
use tokio::signal::unix::{self, SignalKind};

use crate::exit;

/// Reads the group's id, and kills that group unless a second line comes before the pipe closes. Unlike a
/// parent-death signal, this reaches the command's own children too.
const GUARD: &str = r#"trap '' HUP INT TERM; read group && { read spared || kill -s KILL -- "-$group"; }"#;

/// The signals that are caught.
pub struct Interruptions(Vec<(Signal, unix::Signal)>);

impl Interruptions {
    /// Those that end a wait for the lock.
    pub fn new() -> io::Result<Self> {
        let mut interruptions = Self(Vec::new());
        interruptions.catch(&[Signal::SIGINT, Signal::SIGTERM])?;
        Ok(interruptions)
    }

    /// Waits for one, and gives the exit status for it.
    pub async fn status(&mut self) -> u8 {
        exit::of_signal(self.next().await as i32)
    }

    fn catch(&mut self, signals: &[Signal]) -> io::Result<()> {
        for &signal in signals {
            self.0.push((signal, unix::signal(SignalKind::from_raw(signal as i32))?));
        }
        Ok(())
    }

    async fn next(&mut self) -> Signal {
        std::future::poll_fn(|context| {
            let mut streams = self.0.iter_mut();
            let caught =
                streams.find_map(|(signal, stream)| stream.poll_recv(context).is_ready().then_some(*signal));
            caught.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}

pub struct Child {
    /// Its process id, which is also its group's.
    group: Pid,
    guard: process::Child,
    signals: Interruptions,
    /// Set while the command has the terminal.
    terminal: Option<File>,
}

impl Child {
    pub fn spawn(mut command: Command, mut signals: Interruptions) -> io::Result<Self> {
        use Signal::{SIGCHLD, SIGHUP, SIGQUIT, SIGTSTP, SIGUSR1, SIGUSR2, SIGWINCH};

        signals.catch(&[SIGCHLD])?;
        let mut guard = Command::new("/bin/sh");
        guard
            .args(["-c", GUARD])
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        let guard = guard
            .spawn()
            .map_err(|error| io::Error::other(format!("/bin/sh is needed to guard it: {error}")))?;
        let id = command.process_group(0).spawn()?.id();
        let mut child = Self { group: Pid::from_raw(id.cast_signed()), guard, signals, terminal: None };
        child.tell_guard(&id.to_string())?;
        // Only now, so that the command inherits whatever `nohup` and the like have set to be ignored.
        child.signals.catch(&[SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGWINCH, SIGTSTP])?;
        Ok(child)
    }

    /// Passes signals on until the command ends, and gives its exit status. Safe to drop.
    pub async fn wait(&mut self) -> io::Result<u8> {
        loop {
            let status = match waitpid(self.group, Some(WaitPidFlag::WNOHANG | WaitPidFlag::WUNTRACED))? {
                WaitStatus::Exited(_, code) => u8::try_from(code).unwrap_or(exit::FAILURE),
                WaitStatus::Signaled(_, signal, _) => exit::of_signal(signal as i32),
                WaitStatus::Stopped(_, signal) => {
                    self.resume(signal);
                    continue;
                }
                _ => {
                    match self.signals.next().await {
                        // Suspending would stop the watchdog, and leave the command running without its lock.
                        Signal::SIGCHLD | Signal::SIGTSTP => {}
                        signal => self.signal(signal),
                    }
                    continue;
                }
            };
            _ = self.tell_guard("spared");
            return Ok(status);
        }
    }

    /// Asks the whole group to end, and kills what is left of it after `grace`.
    pub async fn stop(mut self, grace: Duration) {
        self.signal(Signal::SIGTERM);
        self.signal(Signal::SIGCONT);
        let started = Instant::now();
        while started.elapsed() < grace && killpg(self.group, None).is_ok() {
            _ = waitpid(self.group, Some(WaitPidFlag::WNOHANG));
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        self.signal(Signal::SIGKILL);
        _ = waitpid(self.group, None);
        _ = self.tell_guard("spared");
    }

    /// The command gets the terminal only once it is stopped for touching it, so a pipeline's other ends keep it.
    fn resume(&mut self, cause: Signal) {
        if matches!(cause, Signal::SIGTTIN | Signal::SIGTTOU) {
            let terminal =
                File::open("/dev/tty").ok().filter(|terminal| tcgetpgrp(terminal) == Ok(getpgrp()));
            let Some(terminal) = terminal.filter(|terminal| tcsetpgrp(terminal, self.group).is_ok()) else {
                return;
            };
            self.terminal = Some(terminal);
        }
        if cause != Signal::SIGSTOP {
            self.signal(Signal::SIGCONT);
        }
    }

    fn signal(&self, signal: Signal) {
        _ = killpg(self.group, signal);
    }

    fn tell_guard(&mut self, line: &str) -> io::Result<()> {
        let pipe = self.guard.stdin.as_mut().ok_or(io::ErrorKind::NotConnected)?;
        pipe.write_all(format!("{line}\n").as_bytes())
    }
}

/// A command that has not been seen to end is killed here, by the guard.
impl Drop for Child {
    fn drop(&mut self) {
        _ = self.guard.wait();
        if let Some(terminal) = &self.terminal {
            // Taking the terminal back from the background would otherwise stop this process.
            _ = SigSet::from(Signal::SIGTTOU).thread_block();
            _ = tcsetpgrp(terminal, getpgrp());
        }
    }
}
