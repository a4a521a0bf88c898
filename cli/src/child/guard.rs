//! A shell that kills the job if this process is killed.

use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use nix::unistd::Pid;

/// When the pipe closes, kills what the last line named. Unlike a parent-death signal, this reaches the command's
/// own children too.
const SCRIPT: &str = r#"trap '' HUP INT TERM; left=; while read line; do left=$line; done; [ -z "$left" ] || kill -s KILL -- $left"#;

/// Dropping it kills its targets.
pub struct Guard {
    shell: Child,
    targets: Vec<Pid>,
}

impl Guard {
    pub fn start() -> io::Result<Self> {
        Ok(Self { shell: shell(SCRIPT)?, targets: Vec::new() })
    }

    /// Takes processes and, as negative numbers, groups.
    pub fn set_targets(&mut self, targets: &[Pid]) {
        if let Some(pipe) = self.shell.stdin.as_mut().filter(|_| targets != self.targets) {
            let words: Vec<_> = targets.iter().map(Pid::to_string).collect();
            // If somebody has killed the guard, the job goes on without one.
            _ = pipe.write_all((words.join(" ") + "\n").as_bytes());
            self.targets = targets.into();
        }
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        _ = self.shell.wait();
    }
}

/// Starts a script in a process group of its own, reading from a pipe. Waiting for it closes the pipe.
pub fn shell(script: &str) -> io::Result<Child> {
    let mut shell = Command::new("/bin/sh");
    shell
        .args(["-c", script])
        .process_group(0)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    shell.spawn().map_err(|error| io::Error::other(format!("/bin/sh is needed to guard it: {error}")))
}
