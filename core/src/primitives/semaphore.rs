//! The semaphore. Each caller keeps to its own number of permits.

use super::{HolderField, Keys, Nesting, Primitive, Purpose, Reentry, Scripts, SharedScripts, Waiting};
use crate::Error;
use crate::protocol::scripts::{LEASED_HEARTBEATS, each, queue_scripts, script};

pub(super) static SEMAPHORE: Primitive = Primitive {
    name: "semaphore",
    is_exclusive: false,
    keys: Keys {
        occupants: &["semaphore"],
        role_prefix: "semaphore-",
        roles: &["leases", "holders"],
        holder_field: HolderField::IdThen(""),
    },
    scripts: SCRIPTS,
    shared_scripts: SharedScripts {
        first_claims: Some(each!("semaphore acquire-each", SCRIPTS.acquire, 32)),
        heartbeats: Some(&LEASED_HEARTBEATS),
        releases: Some(each!("semaphore release-each", SCRIPTS.release, 32)),
        ..SharedScripts::NONE
    },
    waiting: Waiting::InQueue { redisson_channel: None, takes_hand_offs: true },
    reentry: Reentry {
        nesting: Nesting::OnRequest,
        enters_under: None,
        admits_others: false,
        refused_under: None,
        advice: "take all the permits in one call, or share them with the hold's `reenter()`",
    },
    purpose: Purpose::Work,
};

#[rustfmt::skip]
static SCRIPTS: Scripts = Scripts {
    acquire: script!("semaphore acquire" => "short", "shared/acquire_idle", "common", "occupant", "primitive", "shared/leases", "shared/semaphore", "queue", "acquire"),
    release: script!("semaphore release" => "short", "shared/release_idle", "common", "occupant", "primitive", "shared/leases", "shared/semaphore", "queue", "release"),
    ..queue_scripts!("semaphore" => "shared/leases", "shared/semaphore")
};

pub(super) fn want(permits: u32, count: u32) -> Result<String, Error> {
    let problem = match (permits, count) {
        (0, _) => "permits (0) must be at least 1".into(),
        _ if count == 0 || count > permits => {
            format!("count ({count}) must be from 1 to permits ({permits})")
        }
        _ => return Ok(format!("{count}/{permits}")),
    };
    Err(Error::InvalidArgument(problem))
}
