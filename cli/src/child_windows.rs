//! The command, on Windows: the console passes Ctrl-C on by itself, and a loss ends the command but not its children.

use std::io;
use std::process::{self, Command};
use std::time::Duration;

use tokio::signal::windows::{CtrlC, ctrl_c};

use crate::exit;

const SIGINT: i32 = 2;

pub struct Interruptions(CtrlC);

impl Interruptions {
    pub fn new() -> io::Result<Self> {
        ctrl_c().map(Self)
    }

    /// Waits for one, and gives the exit status for it.
    pub async fn status(&mut self) -> u8 {
        self.0.recv().await;
        exit::of_signal(SIGINT)
    }
}

pub struct Child {
    process: process::Child,
    /// Kept, so that Ctrl-C does not end this process before the command.
    _interruptions: Interruptions,
}

impl Child {
    pub fn spawn(mut command: Command, interruptions: Interruptions) -> io::Result<Self> {
        Ok(Self { process: command.spawn()?, _interruptions: interruptions })
    }

    /// Gives the command's exit status. Safe to drop.
    pub async fn wait(&mut self) -> io::Result<u8> {
        loop {
            if let Some(status) = self.process.try_wait()? {
                return Ok(status.code().and_then(|code| u8::try_from(code).ok()).unwrap_or(exit::FAILURE));
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }

    pub async fn stop(self, _grace: Duration) {}
}

impl Drop for Child {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}
