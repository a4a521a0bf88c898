//! Leader election: of all the copies of this program, one leads at a time.
//!
//! `leader-election` campaigns until it is stopped, and `leader-election who` says who leads.

use std::time::Duration;

use watchlock::{Client, Error, Lock};

#[tokio::main]
async fn main() -> Result<(), Error> {
    let url = std::env::var("WATCHLOCK_URL").unwrap_or_else(|_| "redis://127.0.0.1:6379".into());
    // A dead leader is replaced within the watchdog timeout, and a campaign outlasts any outage.
    let client =
        Client::builder(&url).watchdog_timeout(Duration::from_secs(3)).unavailable_after(None).build()?;
    let leadership = client.lock("leader");
    if std::env::args().nth(1).as_deref() != Some("who") {
        return campaign(&leadership).await;
    }
    match leadership.status().await?.holder {
        Some(holder) => println!("process {} on {}", holder.pid, holder.host),
        None => println!("nobody"),
    }
    Ok(())
}

async fn campaign(leadership: &Lock) -> Result<(), Error> {
    loop {
        let hold = leadership.acquire().await?;
        println!("leading in term {}", hold.token());
        tokio::select! {
            biased;
            error = hold.lost() => println!("deposed: {error}"),
            () = work() => {}
        }
    }
}

/// Send the hold's token with whatever this writes.
async fn work() {
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        println!("working");
    }
}
