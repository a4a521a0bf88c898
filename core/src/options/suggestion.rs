//! What to suggest for a name that is not known.

use super::Spelling;

/// Other libraries' options, an option of ours that must exist for the advice to hold, and the advice.
const ADVICE: &[(&str, &str, &str)] = &[
    ("timeout", "lease", "use wait to limit waiting, or lease for a fixed expiry in place of renewal"),
    (
        "expire ttl duration lock_timeout",
        "lease",
        "use lease for a fixed expiry, or nothing to have the lock renewed",
    ),
    ("expire ttl", "keep", "use keep for how long the result is kept"),
    (
        "timeout blocking_timeout acquire_timeout retry_count retry_delay retry_jitter",
        "wait",
        "use wait to limit waiting",
    ),
    ("blocking", "lease", "use try_acquire(), or a wait of 0, to make one attempt"),
    ("sleep", "wait", "remove it, as waiters are woken and do not poll"),
    ("auto_renewal", "lease", "remove it, as a lock without a lease is renewed"),
    (
        "timeout connect_timeout socket_timeout socket_connect_timeout",
        "unavailable_after",
        "use unavailable_after to limit how long a call goes without an answer",
    ),
    ("key_prefix", "prefix", "use prefix"),
    ("host port db username password ssl tls", "credentials", "put it in the URL, or use Client.from_redis"),
];

/// What to say about an unknown option: ours for one of another library's, or the nearest name, or all of them.
/// `known` is spelt as the host spells it.
pub fn advice(unknown: &str, known: &[&str], spelling: Spelling) -> String {
    let is_like = |name: &str, other: &str| plain(name).eq(plain(other));
    let fits = |theirs: &str, ours: &str| {
        theirs.split(' ').any(|name| is_like(name, unknown)) && known.iter().any(|name| is_like(name, ours))
    };
    if let Some((.., advice)) = ADVICE.iter().find(|(theirs, ours, _)| fits(theirs, ours)) {
        // JavaScript has a shorter name for that one.
        return spelling.of(advice).replace("fromRedis", "from");
    }
    match nearest(unknown, known.iter().copied()) {
        Some(name) => format!("did you mean {name}?"),
        None => format!("the options here are {}", known.join(", ")),
    }
}

/// The known name that `unknown` most resembles, if any is near enough to be what was meant.
pub fn nearest<'a>(unknown: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    const LONGEST_NAME: usize = 64;
    let unknown: String = (unknown.len() <= LONGEST_NAME).then(|| plain(unknown).collect())?;
    let likeness = |name| strsim::jaro_winkler(&unknown, &plain(name).collect::<String>());
    let scored = known.into_iter().map(|name| (likeness(name), name));
    scored.filter(|(score, _)| *score > 0.8).min_by(|a, b| b.0.total_cmp(&a.0)).map(|(_, name)| name)
}

/// A name without what tells snake_case from camelCase.
fn plain(name: &str) -> impl Iterator<Item = char> {
    name.chars().filter(|letter| !matches!(letter, '_' | '-')).map(|letter| letter.to_ascii_lowercase())
}
