//! `status`, `list` and `unlock`.

use std::io::{self, IsTerminal, Write};
use std::slice;
use std::time::Duration;

use serde_json::{Value, json};
use watchlock::{Cause, Client, Error, ForceOptions, HolderStatus, Listing, LockKind};

use crate::exit::{self, Stop};
use crate::show;
use crate::table::table;

const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

/// A lock and a `once` key may have the same name, so it looks for both.
pub async fn status(client: &Client, name: &str, json: bool) -> Result<u8, Stop> {
    let once = client.once_status(name).await.or_else(|error| match error.unavailable_cause() {
        Some(Cause::KeyDenied) => Ok(None),
        _ => Err(error),
    })?;
    let lock = match client.lock(name).status().await {
        // A `once` key is often named like the data that it guards.
        Err(Error::InvalidArgument(_)) if once.is_some() => None,
        status => Some(status?),
    };
    if json {
        let mut fields = json!(lock.unwrap_or_default());
        (fields["name"], fields["once"]) = (name.into(), json!(once));
        show::print_json(&fields)?;
    } else {
        let lock = lock.filter(|lock| lock.locked || lock.waiters > 0 || once.is_none());
        let deadlocks =
            lock.iter().flat_map(|it| &it.deadlocks).chain(once.iter().flat_map(|it| &it.deadlocks));
        show::print(table(lock.as_slice(), once.as_slice(), deadlocks))?;
    }
    Ok(0)
}

pub async fn list(client: &Client, pattern: &str, watch: bool, json: bool) -> Result<u8, Stop> {
    loop {
        match client.list(pattern).await {
            Ok(listing) if json => show::print_json(&entries(&listing))?,
            Ok(Listing { locks, once, deadlocks, .. }) => {
                let start = if watch && io::stdout().is_terminal() { CLEAR_SCREEN } else { "" };
                show::print(format_args!("{start}{}", table(&locks, &once, &deadlocks)))?;
            }
            // A failover is just what one watches through.
            Err(error @ Error::Unavailable(_)) if watch => _ = Stop::from(error).report(),
            Err(error) => return Err(error.into()),
        }
        if !watch {
            return Ok(0);
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

/// One array, in which every item has a `name` and a `kind`.
fn entries(listing: &Listing) -> Value {
    let once = listing.once.iter().map(|status| {
        let mut fields = json!(status);
        (fields["name"], fields["kind"]) = (status.key.as_str().into(), "once".into());
        fields
    });
    listing.locks.iter().map(|status| json!(status)).chain(once).collect()
}

pub async fn unlock(
    client: &Client,
    name: &str,
    force: bool,
    options: ForceOptions,
    json: bool,
) -> Result<u8, Stop> {
    let lock = client.lock(name);
    let mut releases = vec![options.clone()];
    if !force && options.token.is_none() {
        let status = lock.status().await?;
        // The answer is about the holders that were shown, not about whoever has come in since.
        let only = |held: &HolderStatus| ForceOptions {
            token: held.token,
            holder_id: held.token.is_none().then(|| held.id.clone()),
            foreign: options.foreign,
        };
        releases = status.holders.iter().map(only).collect();
        // There is nothing to ask about a string that the release will refuse.
        let is_refused = status.kind == Some(LockKind::Foreign) && !options.foreign;
        let shown = table(slice::from_ref(&status), &[], &status.deadlocks);
        if status.locked && !is_refused && !confirm(&shown, "Its holder may still be working. Unlock it?")? {
            return Err(Stop::new(exit::FAILURE, "left locked; --force unlocks without asking"));
        }
    }
    let mut is_freed = false;
    for release in releases {
        is_freed |= lock.force_release_with(release).await?;
    }
    match (json, is_freed) {
        (true, _) => show::print_json(&json!({ "name": name, "freed": is_freed }))?,
        (false, true) => show::print(format_args!("unlocked {name:?}"))?,
        (false, false) => show::note(&format!("found no such hold on {name:?}")),
    }
    Ok(if is_freed { 0 } else { exit::FAILURE })
}

pub fn confirm(table: &str, question: &str) -> io::Result<bool> {
    write!(io::stderr(), "{table}\n{question} [y/N] ")?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}
