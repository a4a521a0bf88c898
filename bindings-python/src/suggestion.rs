//! What to say about an unknown option: ours for one of redis-py's, or the nearest name, or all of them.

use pyo3::prelude::*;
use pyo3::types::PyDict;
use watchlock_runtime::core::nearest;

/// Other libraries' options, an option of ours that must exist for the advice to hold, and the advice.
const ADVICE: &[(&[&str], &str, &str)] = &[
    (&["timeout"], "lease", "use wait to limit waiting, or lease for a fixed expiry in place of renewal"),
    (&["expire", "ttl"], "lease", "use lease for a fixed expiry, or nothing to have the lock renewed"),
    (&["expire", "ttl"], "keep", "use keep for how long the result is kept"),
    (&["timeout", "blocking_timeout"], "wait", "use wait to limit waiting"),
    (&["blocking"], "lease", "use try_acquire(), or wait=0, to make one attempt"),
    (&["sleep"], "wait", "remove it, as waiters are woken and do not poll"),
    (&["auto_renewal"], "lease", "remove it, as a lock without a lease is renewed"),
    (
        &["timeout", "socket_timeout", "socket_connect_timeout"],
        "unavailable_after",
        "use unavailable_after to limit how long a call goes without an answer",
    ),
    (
        &["host", "port", "db", "username", "password", "ssl"],
        "credentials",
        "put it in the URL, or use Client.from_redis(client)",
    ),
];

pub fn suggestion(py: Python<'_>, unknown: &str, declared_by: &str) -> PyResult<String> {
    let declared =
        py.import("watchlock._values.options")?.getattr(declared_by)?.getattr("__annotations__")?;
    let known: Vec<String> = declared.cast::<PyDict>()?.keys().extract()?;
    let fits =
        |theirs: &[&str], ours: &str| theirs.contains(&unknown) && known.iter().any(|name| name == ours);
    if let Some((.., advice)) = ADVICE.iter().find(|(theirs, ours, _)| fits(theirs, ours)) {
        return Ok((*advice).into());
    }
    Ok(match nearest(unknown, known.iter().map(String::as_str)) {
        Some(name) => format!("did you mean {name}?"),
        None => format!("the options here are {}", known.join(", ")),
    })
}
