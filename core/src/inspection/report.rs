//! Puts snapshots together into what a caller is told.

use super::deadlock::WaiterIndex;
use super::snapshot::{Snapshot, State};
use crate::{Listing, Waiter};

/// Describes the snapshots that are wanted, and those of the `cycles` that go through them. Each snapshot's holds have
/// been checked.
pub(super) fn listing(found: &[Snapshot], cycles: &[Vec<WaiterIndex>]) -> Listing {
    let waiter = |&(index, position): &WaiterIndex| found[index].waiter(position);
    let mut listing = Listing::default();
    let mut deadlocks_on = vec![Vec::new(); found.len()];
    for cycle in cycles {
        let deadlock: Vec<Waiter> = cycle.iter().map(waiter).collect();
        let mut is_wanted = false;
        for &(index, _) in cycle {
            if found[index].is_wanted && deadlocks_on[index].last() != Some(&deadlock) {
                deadlocks_on[index].push(deadlock.clone());
                is_wanted = true;
            }
        }
        if is_wanted {
            listing.deadlocks.push(deadlock);
        }
    }
    for (snapshot, deadlocks) in found.iter().zip(deadlocks_on).filter(|(it, _)| it.is_wanted) {
        let mut waiting: Vec<_> = (0..snapshot.queue.len()).map(|it| snapshot.waiter(it)).collect();
        match &snapshot.state {
            State::Lock(status) => listing.locks.push(crate::Status { waiting, deadlocks, ..status.clone() }),
            State::Once(Some(status)) => {
                // A note may outlast its process, but its holds then end.
                waiting.retain(|waiter| !waiter.holds.is_empty());
                listing.once.push(crate::OnceStatus { waiting, deadlocks, ..status.clone() });
            }
            State::Once(None) => {}
        }
    }
    listing
}
