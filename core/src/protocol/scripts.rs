//! Every script, with the files under `lua/` that it is made of.

use crate::Script;
use crate::options::Family;
use crate::protocol::sharing::{Form, Sharing};

/// A file under `lua/`, as `build.rs` has stripped it.
macro_rules! lua {
    ($file:literal) => {
        include_str!(concat!(env!("OUT_DIR"), "/", $file, ".lua"))
    };
}

macro_rules! script {
    ($name:expr => $($file:literal),+) => {
        Script::new($name, &[$(lua!($file)),+], None)
    };
}

pub(crate) struct Scripts {
    pub acquire: Script,
    pub renew: Script,
    pub release: Script,
    pub force: Script,
    pub status: Script,
    /// To detach a hold and to adopt it, which a `once` cannot be.
    pub tickets: Option<[Script; 2]>,
}

#[rustfmt::skip]
static LOCK: Scripts = Scripts {
    acquire: script!("lock acquire" => "short", "lock/acquire_idle", "common", "occupant", "primitive", "lock/primitive", "queue", "acquire"),
    renew: script!("lock renew" => "lock/renew"),
    release: script!("lock release" => "short", "lock/release_idle", "common", "occupant", "primitive", "lock/primitive", "queue", "lock/release_freed", "release"),
    force: script!("lock force" => "common", "occupant", "primitive", "lock/primitive", "queue", "force_holds", "force"),
    status: script!("lock status" => "common", "occupant", "primitive", "lock/primitive", "queue", "notes", "status"),
    tickets: Some([
        script!("lock detach" => "common", "occupant", "primitive", "lock/primitive", "queue", "ticket/detach"),
        script!("lock adopt" => "common", "occupant", "primitive", "lock/primitive", "queue", "ticket/adopt"),
    ]),
};

/// The scripts of a primitive that has several holders.
#[rustfmt::skip]
macro_rules! shared {
    ($name:literal, $primitive:literal) => { Scripts {
        acquire: script!(concat!($name, " acquire") => "short", "shared/acquire_idle", "common", "occupant", "primitive", "shared/leases", $primitive, "queue", "acquire"),
        renew: script!(concat!($name, " renew") => "common", "occupant", "primitive", "shared/leases", $primitive, "shared/renew"),
        release: script!(concat!($name, " release") => "short", "shared/release_idle", "common", "occupant", "primitive", "shared/leases", $primitive, "queue", "release"),
        force: script!(concat!($name, " force") => "common", "occupant", "primitive", "shared/leases", $primitive, "queue", "force_holds", "force"),
        status: script!(concat!($name, " status") => "common", "occupant", "primitive", "shared/leases", $primitive, "queue", "notes", "status"),
        tickets: Some([
            script!(concat!($name, " detach") => "common", "occupant", "primitive", "shared/leases", $primitive, "queue", "ticket/detach"),
            script!(concat!($name, " adopt") => "common", "occupant", "primitive", "shared/leases", $primitive, "queue", "ticket/adopt"),
        ]),
    } };
}

static READ_WRITE: Scripts = shared!("rw", "shared/rw");
static SEMAPHORE: Scripts = shared!("semaphore", "shared/semaphore");

#[rustfmt::skip]
static ONCE: Scripts = Scripts {
    acquire: script!("once acquire" => "short", "once/acquire_idle", "common", "once/record", "once/acquire"),
    renew: script!("once renew" => "common", "once/record", "once/renew"),
    release: script!("once release" => "short", "once/release_idle", "common", "once/record", "once/release"),
    force: script!("once force" => "common", "once/record", "once/force", "force"),
    status: script!("once status" => "common", "once/record", "notes", "once/status"),
    tickets: None,
};

#[rustfmt::skip]
pub(crate) static CAMPAIGN: Script = script!("election acquire" => "common", "occupant", "primitive", "lock/primitive", "election/primitive", "queue", "acquire");
#[rustfmt::skip]
pub(crate) static RESIGN: Script = script!("election release" => "common", "occupant", "primitive", "lock/primitive", "election/primitive", "queue", "release");
pub(crate) static LEADER: Script = script!("election leader" => "election/leader");

pub(crate) static BARRIER: Script = script!("client barrier" => "barrier");
pub(crate) static PROBE: Script = script!("client probe" => "probe");
pub(crate) static RENEW_MANY: Script = script!("lock renew" => "lock/renew_many");
pub(crate) static CHECK: Script = script!("client check" => "short", "check");
pub(crate) static NOTE: Script = script!("client note" => "note");
/// Stands for no script: the arguments of its request are a command, and the key only says where that goes.
pub(crate) static PLAIN_COMMAND: Script = Script::new("client command", &[], None);
pub(crate) static PING: Script = script!("client ping" => "ping");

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

pub(crate) static LOCK_HEARTBEATS: Sharing = Sharing {
    script: script!("lock heartbeats" => "heartbeats"),
    form: Form::CommonCase { keys: &[1, 2], is_for_one_name: true, needs_holders: true },
    otherwise: None,
    limit: 512,
};

pub(crate) static SHARED_HEARTBEATS: Sharing = Sharing {
    script: script!("shared heartbeats" => "heartbeats"),
    form: Form::CommonCase { keys: &[3, 4], is_for_one_name: true, needs_holders: true },
    otherwise: None,
    limit: 512,
};

pub(crate) static ASK_ONCE_MANY: Sharing = Sharing {
    script: script!("once ask-many" => "once/ask_many"),
    form: Form::CommonCase { keys: &[0], is_for_one_name: true, needs_holders: false },
    otherwise: Some(&ONCE_EACH[0]),
    limit: 4096,
};

pub(crate) static FINISHED_ONCE_MANY: Sharing = Sharing {
    script: script!("once finished-many" => "once/finished_many"),
    form: Form::CommonCase { keys: &[0], is_for_one_name: false, needs_holders: false },
    otherwise: None,
    limit: 128,
};

const fn each(name: &'static str, inner: &'static Script) -> Sharing {
    let script = Script::new(name, &[lua!("each")], Some(inner));
    Sharing { script, form: Form::Each, limit: 32, otherwise: None }
}

pub(crate) static CHECK_EACH: Sharing = {
    let mut sharing = each("client check-each", &CHECK);
    sharing.limit = 128;
    sharing
};

static READ_WRITE_EACH: [Sharing; 2] =
    [each("rw acquire-each", &READ_WRITE.acquire), each("rw release-each", &READ_WRITE.release)];
static SEMAPHORE_EACH: [Sharing; 2] =
    [each("semaphore acquire-each", &SEMAPHORE.acquire), each("semaphore release-each", &SEMAPHORE.release)];
static ONCE_EACH: [Sharing; 2] =
    [each("once acquire-each", &ONCE.acquire), each("once release-each", &ONCE.release)];

impl Family {
    /// How first attempts share a script, and how releases do.
    pub(crate) fn sharing(self) -> [&'static Sharing; 2] {
        match self {
            Self::Lock => [&ACQUIRE_MANY, &RELEASE_MANY],
            Self::ReadWrite => READ_WRITE_EACH.each_ref(),
            Self::Semaphore => SEMAPHORE_EACH.each_ref(),
            Self::Once => [&ASK_ONCE_MANY, &ONCE_EACH[1]],
        }
    }

    pub(crate) fn scripts(self) -> &'static Scripts {
        match self {
            Self::Lock => &LOCK,
            Self::ReadWrite => &READ_WRITE,
            Self::Semaphore => &SEMAPHORE,
            Self::Once => &ONCE,
        }
    }
}
