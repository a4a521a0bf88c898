//! Fences transactions of sqlx. Its arguments are a database's URL and those of two Redis servers, on which an earlier
//! and a later hold of one name can both be held.

use sqlx::{MySqlPool, PgPool, SqlitePool};
use watchlock::sql::{Error, create_table, fence};
use watchlock::{Client, Error::InvalidArgument, Error::LockLost};

macro_rules! check {
    ($pool:ty, $url:expr, $first:expr, $second:expr) => {{
        let pool = <$pool>::connect(&$url).await?;
        sqlx::raw_sql("DROP TABLE watchlock_fence").execute(&pool).await?;
        create_table(&pool).await?;
        create_table(&pool).await?;

        let earlier = $first.lock_all(["rust:a", "rust:b"]).acquire().await?;
        let later = $second.lock("rust:b").acquire().await?;
        let mut undone = pool.begin().await?;
        fence(&mut undone, &later).await?;
        undone.rollback().await?;
        for hold in [&earlier, &earlier, &later] {
            let mut transaction = pool.begin().await?;
            fence(&mut transaction, hold).await?;
            transaction.commit().await?;
        }
        let tokens: Vec<i64> =
            sqlx::query_scalar("SELECT token FROM watchlock_fence ORDER BY name").fetch_all(&pool).await?;
        assert_eq!(tokens, [earlier.token() as i64, later.token() as i64]);

        let mut transaction = pool.begin().await?;
        let refusal = fence(&mut transaction, &earlier).await;
        assert!(matches!(&refusal, Err(Error::Lock(LockLost(_, why))) if why.contains("rust:b")), "{refusal:?}");
        let reader = $first.rw_lock("rust:c").read().acquire().await?;
        assert!(matches!(fence(&mut transaction, &reader).await, Err(Error::Lock(InvalidArgument(_)))));
        later.clone().release().await?;
        assert!(matches!(fence(&mut transaction, &later).await, Err(Error::Lock(LockLost(..)))));
    }};
}

async fn check(url: String, first: Client, second: Client) -> Result<(), Error> {
    match url.split(':').next() {
        Some("postgresql") => check!(PgPool, url, first, second),
        Some("mysql") => check!(MySqlPool, url, first, second),
        _ => check!(SqlitePool, url, first, second),
    }
    first.close().await;
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, url, first, second] = Vec::from_iter(std::env::args()).try_into().expect("three URLs");
    // Spawning it shows that the futures are `Send`.
    tokio::spawn(check(url, Client::new(&first)?, Client::new(&second)?)).await??;
    println!("passed");
    Ok(())
}
