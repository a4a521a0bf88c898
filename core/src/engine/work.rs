//! The work queue. A transition that makes another one due puts it here, so none calls back into its caller and the
//! engine's tables are whole between any two.

use super::state::broken::Checked;
use super::state::hold::Step;
use super::state::{Engine, Work};
use crate::Transport;

impl<T: Transport> Engine<T> {
    /// Runs one transition, and then all that follow from it.
    pub(super) fn run(&mut self, transition: impl FnOnce(&mut Self) -> Checked) {
        let mut broken = transition(self).err();
        while let Some(work) = self.work.pop_front() {
            broken = broken.or(self.take_up(work).err());
        }
        if let Some(broken) = broken {
            self.repair(broken);
        }
    }

    /// Its subject may have ended, or moved on, since it was queued.
    fn take_up(&mut self, work: Work) -> Checked {
        match work {
            Work::Proceed(id) if self.step_of(id) == Some(Step::Starting) => self.proceed(id),
            Work::Proceed(_) => Ok(()),
            Work::PassTurn(owner) => self.pass_turn(owner),
            Work::Claim(owner) => self.claim_behind_release(owner),
        }
    }
}
