//! The signals that are caught.

use std::io;
use std::task::Poll;

use nix::sys::signal::Signal;
use tokio::signal::unix::{self, SignalKind};

use super::inheritance::was_ignored;
use crate::exit;

pub struct Interruptions(Vec<(Signal, unix::Signal)>);

impl Interruptions {
    /// Those that end a wait for the lock. One that is ignored, as SIGINT is after a script's `&`, stays so for the job.
    pub fn new() -> io::Result<Self> {
        let (mut interruptions, mut signals) = (Self(Vec::new()), vec![Signal::SIGINT, Signal::SIGTERM]);
        signals.retain(|signal| !was_ignored(*signal));
        interruptions.catch(&signals)?;
        Ok(interruptions)
    }

    /// Waits for one, and gives the exit status for it.
    pub async fn status(&mut self) -> u8 {
        exit::of_signal(self.next().await as i32)
    }

    pub(super) fn catch(&mut self, signals: &[Signal]) -> io::Result<()> {
        for &signal in signals {
            self.0.push((signal, unix::signal(SignalKind::from_raw(signal as i32))?));
        }
        Ok(())
    }

    pub(super) async fn next(&mut self) -> Signal {
        std::future::poll_fn(|context| {
            let mut streams = self.0.iter_mut();
            let caught =
                streams.find_map(|(signal, stream)| stream.poll_recv(context).is_ready().then_some(*signal));
            caught.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}
