//! How a script is made of the files under `lua/`, and the scripts that belong to no one primitive.

use crate::Script;
use crate::protocol::sharing::{Form, Sharing};

/// A `&'static Script` with this name, from these files under `lua/` as `build.rs` has stripped them.
macro_rules! script {
    ($name:expr => $($file:literal),+ $(; around $inner:expr)?) => {{
        static SCRIPT: $crate::Script =
            $crate::Script::new($name, &[$(include_str!(concat!(env!("OUT_DIR"), "/", $file, ".lua"))),+])
                $(.around($inner))?;
        &SCRIPT
    }};
}

/// A `&'static Sharing` that runs a script for each of up to `limit` requests in turn.
macro_rules! each {
    ($name:literal, $inner:expr, $limit:literal) => {{
        use $crate::protocol::sharing::{Form, Sharing};
        static SHARING: Sharing = Sharing {
        script: $crate::protocol::scripts::script!($name => "each"; around $inner),
            form: Form::Each,
            limit: $limit,
            otherwise: None,
        };
        &SHARING
    }};
}

/// All the `Scripts` of a primitive that has a queue, from the files that fill in the table of `primitive.lua`.
#[rustfmt::skip]
macro_rules! queue_scripts {
    ($name:literal => $($file:literal),+) => {{
        use $crate::primitives::{Renew, Scripts, Transfers};
        use $crate::protocol::scripts::script;
        Scripts {
            acquire: script!(concat!($name, " acquire") => "common", "occupant", "primitive", $($file),+, "queue", "acquire"),
            renew: Renew::Alone(script!(concat!($name, " renew") => "common", "occupant", "primitive", $($file),+, "shared/renew")),
            release: script!(concat!($name, " release") => "common", "occupant", "primitive", $($file),+, "queue", "release"),
            restore: script!(concat!($name, " restore") => "common", "restoring", "occupant", "primitive", $($file),+, "queue", "restore"),
            force: script!(concat!($name, " force") => "common", "occupant", "primitive", $($file),+, "queue", "force_holds", "force"),
            status: script!(concat!($name, " status") => "common", "occupant", "primitive", $($file),+, "queue", "notes", "status"),
            transfers: Some(Transfers {
                detach: script!(concat!($name, " detach") => "common", "occupant", "primitive", $($file),+, "queue", "ticket/detach"),
                adopt: script!(concat!($name, " adopt") => "common", "occupant", "primitive", $($file),+, "queue", "ticket/adopt"),
                acquire_as_owner: script!(concat!($name, " acquire-as-owner") => "common", "occupant", "primitive", $($file),+, "queue", "owner/acquire"),
                renew_as_owner: script!(concat!($name, " renew-as-owner") => "common", "occupant", "primitive", $($file),+, "owner/renew"),
                release_as_owner: script!(concat!($name, " release-as-owner") => "common", "occupant", "primitive", $($file),+, "queue", "owner/release"),
            }),
        }
    }};
}

pub(crate) use {each, queue_scripts, script};

pub(crate) static BARRIER: &Script = script!("client barrier" => "barrier");
pub(crate) static PROBE: &Script = script!("client probe" => "probe");
pub(crate) static NOTE: &Script = script!("client note" => "note");
pub(crate) static PING: &Script = script!("client ping" => "ping");
pub(crate) static CHECK: &Script = script!("client check" => "short", "check");
pub(crate) static CHECK_EACH: &Sharing = each!("client check-each", CHECK, 128);
/// Stands for no script: the arguments of its request are a command, and the key only says where that goes.
pub(crate) static PLAIN_COMMAND: Script = Script::new("client command", &[]);

/// For the primitives that are built on `shared/leases.lua`, whose queue's keys come after two others.
pub(crate) static LEASED_HEARTBEATS: Sharing = Sharing {
    script: script!("shared heartbeats" => "heartbeats"),
    form: Form::CommonCase { keys: &[3, 4], is_for_one_name: true, needs_holders: true },
    otherwise: None,
    limit: 512,
};
