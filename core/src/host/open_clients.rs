//! Warns of a program that makes a client for each request.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::Event;

const MANY_CLIENTS: u64 = 100;
const HAS_WARNED: u64 = 1 << 31;

/// Counts the open clients of a process.
///
/// The process id is kept above the count in one word, so that a forked child starts afresh and inherits no lock.
#[derive(Debug, Default)]
pub struct OpenClients(AtomicU64);

impl OpenClients {
    /// None are open.
    pub const fn new() -> Self {
        Self(AtomicU64::new(0))
    }

    /// Counts a client that has begun to use connections. Gives the warning for the first that makes a hundred.
    pub fn add(&self, pid: u32) -> Option<Event> {
        let mut warns = false;
        _ = self.0.fetch_update(Relaxed, Relaxed, |word| {
            let own = if word >> 32 == u64::from(pid) { word } else { u64::from(pid) << 32 } + 1;
            warns = own & u64::from(u32::MAX) == MANY_CLIENTS;
            Some(if warns { own | HAS_WARNED } else { own })
        });
        warns.then(|| {
            Event::Warning(format!(
                "{MANY_CLIENTS} clients are open in this process, and each has connections of its own; make one \
                 client and share it, or close each after use"
            ))
        })
    }

    /// Says that a client which this process has counted is closed.
    pub fn remove(&self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::OpenClients;

    #[test]
    fn the_hundredth_open_client_warns_once_in_each_process() {
        let clients = OpenClients::new();
        let warned_at = |pid| (1..=300).filter(|_| clients.add(pid).is_some()).collect::<Vec<_>>();
        for _ in 0..300 {
            assert!(clients.add(7).is_none());
            clients.remove();
        }
        assert_eq!(warned_at(7), [100]);
        (0..300).for_each(|_| clients.remove());
        assert_eq!(warned_at(7), [0; 0]);
        assert_eq!(warned_at(8), [100]);
    }
}
