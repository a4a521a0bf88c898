//! The Lua that the servers are given. `classic_bugs.py` plants its bugs here, which saves a build for each.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::LazyLock;

use watchlock_core::Script;
use watchlock_model::Server;

/// A file's text, and what is to take its place.
static BUG: LazyLock<Option<(String, String)>> =
    LazyLock::new(|| std::env::var("RIGHT_LUA").ok().zip(std::env::var("WRONG_LUA").ok()));

thread_local! {
    static PLANTED: RefCell<BTreeMap<&'static str, &'static str>> = RefCell::default();
}

pub fn load(server: &mut Server, script: &'static Script) {
    match &*BUG {
        Some((right, wrong)) if script.source().contains(right) => {
            let plant = || &*script.source().replace(right, wrong).leak();
            server.load(
                script.sha1(),
                PLANTED.with_borrow_mut(|all| *all.entry(script.sha1()).or_insert_with(plant)),
            );
        }
        _ => server.load(script.sha1(), script.source()),
    }
}
