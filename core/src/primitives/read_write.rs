//! The two sides of the read/write lock, in Redisson's layout.

use super::lock::LOCK;
use super::{HolderField, Keys, Nesting, Primitive, Purpose, Reentry, Scripts, SharedScripts, Waiting};
use crate::protocol::scripts::{LEASED_HEARTBEATS, each, queue_scripts, script};

pub(super) static READ: Primitive = Primitive {
    name: "read",
    is_exclusive: false,
    keys: Keys {
        occupants: &["rw"],
        role_prefix: "rw-",
        roles: &["leases", "holders"],
        holder_field: HolderField::IdThen(""),
    },
    scripts: SCRIPTS,
    shared_scripts: SharedScripts {
        first_claims: Some(each!("rw acquire-each", SCRIPTS.acquire, 32)),
        heartbeats: Some(&LEASED_HEARTBEATS),
        releases: Some(each!("rw release-each", SCRIPTS.release, 32)),
        ..SharedScripts::NONE
    },
    waiting: Waiting::InQueue { redisson_channel: Some("redisson_rwlock:"), takes_hand_offs: true },
    reentry: Reentry { nesting: Nesting::Together, enters_under: Some("write"), ..LOCK.reentry },
    purpose: Purpose::Work,
};

pub(super) static WRITE: Primitive = Primitive {
    name: "write",
    is_exclusive: true,
    keys: Keys { holder_field: HolderField::IdThen(":write"), ..READ.keys },
    reentry: Reentry {
        admits_others: true,
        refused_under: Some((
            "read",
            "from read to write, which would deadlock: release the read side first",
        )),
        ..LOCK.reentry
    },
    ..READ
};

#[rustfmt::skip]
static SCRIPTS: Scripts = Scripts {
    acquire: script!("rw acquire" => "short", "shared/acquire_idle", "common", "occupant", "primitive", "shared/leases", "shared/rw", "queue", "acquire"),
    release: script!("rw release" => "short", "shared/release_idle", "common", "occupant", "primitive", "shared/leases", "shared/rw", "queue", "release"),
    ..queue_scripts!("rw" => "shared/leases", "shared/rw")
};
