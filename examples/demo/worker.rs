//! Takes turns on a lock until it is killed.

use std::time::Duration;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let url = std::env::args().nth(1).ok_or("usage: watchlock-demo URL")?;
    let client = watchlock::Client::builder(&url).watchdog_timeout(Duration::from_millis(1500)).build()?;
    loop {
        let hold = client.lock("printer").acquire().await?;
        println!("has the lock, with token {}", hold.token());
        tokio::time::sleep(Duration::from_millis(600)).await;
        println!("is done");
        hold.release().await?;
    }
}
