//! Named owners. Callers of one name share a grant, which lasts until one of them releases it or its lease ends.

use super::Run;
use crate::world::World;
use crate::{Checked, Time};

impl World<'_> {
    pub(super) fn check_owners_attempt(&mut self, run: &Run<'_>) -> Checked {
        let Some(token) = run.granted_token() else { return Ok(()) };
        let (owner, resumes) = (run.arguments[5], run.arguments[6] == "resume");
        if let Some(grant) = self.ledger.grants.iter_mut().find(|it| it.name == run.name && it.token == token)
        {
            require!(grant.owner == owner, OneHolder, "{owner} has joined the hold of {}", grant.owner);
            grant.is_replicated &= run.awaits_replica;
            self.tally.count("owners: holds joined");
            return Ok(());
        }
        require!(!resumes, Contract, "{owner} has resumed a hold that it never had");
        let index = self.add_grant(run.name, owner, run.kind(), "");
        let grant = &mut self.ledger.grants[index];
        (grant.token, grant.is_replicated, grant.is_claimed) = (token, run.awaits_replica, true);
        // Every caller may move the end of its lease.
        grant.ends_by = Some(Time::MAX - 1);
        self.check_room(index)
    }

    /// A release by one caller takes the hold from all, and they have to be told as of any removal.
    pub fn note_release_by_owner(&mut self, job: usize) {
        for grant in &self.jobs[job].grants {
            self.ledger.grants[*grant].forgotten_at = Some(self.now);
        }
    }
}
