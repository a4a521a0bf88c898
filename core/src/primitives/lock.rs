//! The plain reentrant lock, in Redisson's layout.

use super::{
    HolderField, Keys, Nesting, Primitive, Purpose, Reentry, Renew, Scripts, SharedScripts, Transfers,
    Waiting,
};
use crate::protocol::scripts::{each, queue_scripts, script};
use crate::protocol::sharing::{Form, Sharing};

pub(super) const REDISSON_CHANNEL: Option<&str> = Some("redisson_lock__channel:");

pub(super) static LOCK: Primitive = Primitive {
    name: "lock",
    is_exclusive: true,
    keys: Keys {
        occupants: &["lock", "foreign"],
        role_prefix: "",
        roles: &[],
        holder_field: HolderField::IdThen(""),
    },
    scripts: SCRIPTS,
    shared_scripts: SharedScripts {
        first_claims: Some(&ACQUIRE_MANY),
        heartbeats: Some(&HEARTBEATS),
        releases: Some(&RELEASE_MANY),
        listings: Some(each!("lock status-each", SCRIPTS.status, 64)),
        ..SharedScripts::NONE
    },
    waiting: Waiting::InQueue { redisson_channel: REDISSON_CHANNEL, takes_hand_offs: true },
    reentry: Reentry {
        nesting: Nesting::InTurn,
        enters_under: None,
        admits_others: false,
        refused_under: None,
        advice: "to re-enter, pass the hold as `within` or call its `reenter()`, or else set `reentrant` to true on the \
                 lock or the client",
    },
    purpose: Purpose::Work,
};

#[rustfmt::skip]
static SCRIPTS: Scripts = Scripts {
    acquire: script!("lock acquire" => "short", "lock/acquire_idle", "common", "occupant", "primitive", "lock/primitive", "queue", "acquire"),
    renew: Renew::Together { any: script!("lock renew" => "lock/renew"), alike: script!("lock renew" => "lock/renew_many") },
    release: script!("lock release" => "short", "lock/release_idle", "common", "occupant", "primitive", "lock/primitive", "queue", "lock/release_freed", "release"),
    status: script!("lock status" => "short", "lock/status_idle", "common", "occupant", "primitive", "lock/primitive", "queue", "notes", "status"),
    transfers: Some(Transfers {
        acquire_as_owner: script!("lock acquire-as-owner" => "short", "owner/acquire_idle", "common", "occupant", "primitive", "lock/primitive", "queue", "owner/acquire"),
        release_as_owner: script!("lock release-as-owner" => "short", "owner/release_idle", "common", "occupant", "primitive", "lock/primitive", "queue", "owner/release"),
        ..LONG_PATHS.transfers.unwrap()
    }),
    ..LONG_PATHS
};

static LONG_PATHS: Scripts = queue_scripts!("lock" => "lock/primitive");

static ACQUIRE_MANY: Sharing = Sharing {
    script: script!("lock acquire-many" => "short", "lock/acquire_many"),
    form: Form::CommonCase { keys: &[0, 2, 3], is_for_one_name: false, needs_holders: true },
    otherwise: None,
    limit: 128,
};

static RELEASE_MANY: Sharing = Sharing {
    script: script!("lock release-many" => "short", "lock/release_many"),
    form: Form::CommonCase { keys: &[0, 2], is_for_one_name: false, needs_holders: false },
    otherwise: None,
    limit: 128,
};

pub(super) static HEARTBEATS: Sharing = Sharing {
    script: script!("lock heartbeats" => "heartbeats"),
    form: Form::CommonCase { keys: &[1, 2], is_for_one_name: true, needs_holders: true },
    otherwise: None,
    limit: 512,
};
