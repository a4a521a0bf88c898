//! The job ignores exactly the signals that this process was started with ignored, as it would under `flock`.
//!
//! Three things would change that: Rust ignores SIGPIPE before `main` and resets it for a child, a signal that is
//! caught here is reset for a child, and glibc's `posix_spawn` leaves two signals of its own ignored.

#![allow(unsafe_code, reason = "std has no safe way to run before `main`, or between a fork and its exec")]

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::OnceLock;
use std::{mem, ptr};

use nix::libc;
use nix::sys::signal::{SigSet, Signal};

static IGNORED: OnceLock<SigSet> = OnceLock::new();

ctor::declarative::ctor! {
    #[ctor(unsafe)]
    fn note_ignored() {
        IGNORED.get_or_init(|| Signal::iterator().filter(|signal| is_ignored_now(*signal)).collect());
    }
}

fn is_ignored_now(signal: Signal) -> bool {
    // SAFETY: zeroes are a valid `sigaction`, and without a new action the call only reads.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal as i32, ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}

pub fn was_ignored(signal: Signal) -> bool {
    IGNORED.get().is_some_and(|ignored| ignored.contains(signal))
}

/// SIGCHLD is left out, as `flock` leaves it, since a job that ignored it could not wait for its children.
pub fn pass_to(command: &mut Command) -> &mut Command {
    let ignore = || {
        for signal in Signal::iterator().filter(|signal| was_ignored(*signal) && *signal != Signal::SIGCHLD) {
            // SAFETY: no handler is installed.
            unsafe { libc::signal(signal as i32, libc::SIG_IGN) };
        }
        Ok(())
    };
    // SAFETY: it neither allocates nor locks, and `signal` may be called after a fork.
    unsafe { command.pre_exec(ignore) }
}
