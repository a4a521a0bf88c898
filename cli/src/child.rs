//! The job: the command and every process that it starts.

mod guard;
mod inheritance;
mod processes;
mod signals;

use std::fs::File;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::signal::{SigSet, Signal, kill};
use nix::unistd::{Pid, getpgid, getpgrp, tcgetpgrp, tcsetpgrp};
use rustix::process::{WaitOptions, wait};

use self::guard::{Guard, shell};
use self::processes::Processes;
pub use self::processes::is_ancestor;
pub use self::signals::Interruptions;
use crate::exit;

const FIRST_SCAN: Duration = Duration::from_millis(10);
/// The longest time between two scans of the job's processes. On Linux the last one's end brings a SIGCHLD anyway.
const SCAN_EVERY: Duration = Duration::from_millis(if cfg!(target_os = "linux") { 1000 } else { 50 });
/// A process that SIGKILL has not ended in this long is another user's, or stuck in the kernel.
const KILL_FOR: Duration = Duration::from_secs(5);

pub struct Child {
    command: Pid,
    /// The command's exit status, once it has ended.
    status: Option<u8>,
    started: Instant,
    next_scan: Instant,
    processes: Processes,
    guard: Guard,
    signals: Interruptions,
    /// Set while the job has the terminal.
    terminal: Option<File>,
}

impl Child {
    /// Starts the command in a new process group, so that a signal reaches all of it.
    pub fn spawn(command: Command, mut signals: Interruptions) -> io::Result<Self> {
        use Signal::{SIGCHLD, SIGHUP, SIGQUIT, SIGTSTP, SIGUSR1, SIGUSR2, SIGWINCH};

        signals.catch(&[SIGCHLD, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGWINCH, SIGTSTP])?;
        let mut guard = Guard::start()?;
        let mut processes = Processes::adopt_orphans();
        // A group's leader may not call `setsid`, so a shell leads this one until the command has joined it.
        let mut leader = shell("read line")?;
        let group = Pid::from_raw(leader.id().cast_signed());
        guard.set_targets(&[processes::group_target(group)]);
        let command = start(command, group);
        // It is killed, since a command that touches the terminal stops its whole group.
        _ = leader.kill();
        leader.wait()?;
        let command = command?;
        processes.follow(command, group);
        let (started, next_scan) = (Instant::now(), Instant::now() + FIRST_SCAN);
        Ok(Self { command, status: None, started, next_scan, processes, guard, signals, terminal: None })
    }

    /// Passes signals on until the command ends, and gives its exit status. Safe to drop.
    pub async fn wait(&mut self) -> u8 {
        loop {
            self.reap();
            if let Some(status) = self.status {
                return status;
            }
            match self.next_signal().await {
                Some(Signal::SIGCHLD) => {}
                Some(signal) => send(&self.processes.groups(), signal),
                None => _ = self.scan(),
            }
        }
    }

    /// Passes signals on until all that the command has left running has ended. Safe to drop.
    pub async fn wait_for_rest(&mut self) {
        self.take_terminal_back();
        while !self.scan().is_empty() {
            match self.next_signal().await {
                Some(Signal::SIGCHLD) | None => {}
                // A shell starts its background jobs with SIGINT ignored, so Ctrl-C would end none of them.
                Some(Signal::SIGINT) => send(&self.scan(), Signal::SIGTERM),
                Some(signal) => send(&self.scan(), signal),
            }
        }
    }

    /// Lets what is left of the job run on.
    pub fn leave(mut self) {
        self.guard.set_targets(&[]);
    }

    /// Asks the whole job to end, and kills what is left of it after `grace`. Says whether all of it has ended.
    pub async fn stop(mut self, grace: Duration) -> bool {
        let (mut left, asked) = (self.scan(), Instant::now());
        send(&left, Signal::SIGTERM);
        send(&left, Signal::SIGCONT);
        while !left.is_empty() && asked.elapsed() < grace.saturating_add(KILL_FOR) {
            // A process may have forked since the last scan, so the killing is repeated.
            if asked.elapsed() >= grace {
                send(&left, Signal::SIGKILL);
            }
            tokio::time::sleep(Duration::from_millis(5)).await;
            left = self.scan();
        }
        left.is_empty()
    }

    /// Gives what is left of the job, as `kill` takes it, and tells the guard.
    fn scan(&mut self) -> Vec<Pid> {
        self.reap();
        let left = self.processes.left();
        self.guard.set_targets(&left);
        // Scans come sooner at first, while the job starts its processes.
        self.next_scan = Instant::now() + self.started.elapsed().clamp(FIRST_SCAN, SCAN_EVERY);
        left
    }

    /// Gives `None` when it is time for another scan.
    async fn next_signal(&mut self) -> Option<Signal> {
        let signal = tokio::time::timeout_at(self.next_scan.into(), self.signals.next()).await.ok();
        // Suspending would stop the watchdog, and leave the job running without its lock.
        signal.filter(|signal| *signal != Signal::SIGTSTP)
    }

    /// This uses rustix, since nix drops the status of a process that a real-time signal has ended.
    fn reap(&mut self) {
        while let Ok(Some((child, status))) = wait(WaitOptions::NOHANG | WaitOptions::UNTRACED) {
            let child = Pid::from_raw(child.as_raw_nonzero().get());
            if let Some(cause) = status.stopping_signal() {
                self.resume(child, Signal::try_from(cause).unwrap_or(Signal::SIGSTOP));
                continue;
            }
            self.processes.forget(child);
            if child == self.command && self.status.is_none() {
                let code = status.exit_status().and_then(|code| u8::try_from(code).ok());
                self.status =
                    status.terminating_signal().map(exit::of_signal).or(code).or(Some(exit::FAILURE));
            }
        }
    }

    /// The job gets the terminal only once it is stopped for touching it, so a pipeline's other ends keep it.
    fn resume(&mut self, child: Pid, cause: Signal) {
        let Ok(group) = getpgid(Some(child)) else { return };
        if matches!(cause, Signal::SIGTTIN | Signal::SIGTTOU) {
            let terminal =
                File::open("/dev/tty").ok().filter(|terminal| tcgetpgrp(terminal) == Ok(getpgrp()));
            let Some(terminal) = terminal.filter(|terminal| tcsetpgrp(terminal, group).is_ok()) else {
                return;
            };
            self.terminal = Some(terminal);
        }
        if cause != Signal::SIGSTOP {
            send(&[processes::group_target(group)], Signal::SIGCONT);
        }
    }

    fn take_terminal_back(&mut self) {
        if let Some(terminal) = self.terminal.take() {
            // Doing this from the background would otherwise stop this process.
            _ = SigSet::from(Signal::SIGTTOU).thread_block();
            _ = tcsetpgrp(terminal, getpgrp());
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.take_terminal_back();
    }
}

/// A file with no `#!` line is run by the shell, as `execvp` does it.
fn start(mut command: Command, group: Pid) -> io::Result<Pid> {
    let spawn = |command: &mut Command| inheritance::pass_to(command).process_group(group.as_raw()).spawn();
    let child = match spawn(&mut command) {
        Err(error) if error.raw_os_error() == Some(Errno::ENOEXEC as i32) => spawn(
            Command::new("/bin/sh")
                .args(["-c", r#"exec "$0" "$@""#])
                .arg(command.get_program())
                .args(command.get_args())
                .envs(command.get_envs().filter_map(|(name, value)| Some((name, value?)))),
        ),
        other => other,
    };
    Ok(Pid::from_raw(child?.id().cast_signed()))
}

fn send(targets: &[Pid], signal: Signal) {
    for &target in targets {
        _ = kill(target, signal);
    }
}
