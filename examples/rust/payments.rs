//! Charges a card at a provider, and books the amount to an account: once, whatever fails.

use std::env::var;
use std::num::NonZeroU32;
use std::time::Duration;

use axum::http::{HeaderMap, StatusCode};
use axum::{BoxError, Json, Router, routing::post};
use serde_json::{Value, json};
use sqlx::{PgPool, query, query_scalar};
use watchlock::{Client, Hold, Recovered, sql::fence, tower::Idempotency};

type Answer = (StatusCode, Json<Value>);

#[derive(serde::Deserialize)]
struct Payment {
    amount: NonZeroU32,
}

#[derive(serde::Deserialize)]
struct Charge {
    id: String,
    account: String,
    amount: i64,
}

struct Shop {
    client: Client,
    provider: reqwest::Client,
    charges: String,
    pool: PgPool,
}

impl Shop {
    /// Books a charge, unless that has been done. So it is safe to call again after any error.
    async fn book(&self, answer: reqwest::Response) -> Result<Answer, BoxError> {
        if answer.status() == StatusCode::PAYMENT_REQUIRED {
            return Ok((answer.status(), Json(json!({ "error": "declined" }))));
        }
        let Charge { id, account, amount } = answer.error_for_status()?.json().await?;
        let hold =
            self.client.lock(format!("account:{account}")).wait(Duration::from_secs(5)).acquire().await?;
        let mut db = self.pool.begin().await?;
        fence(&mut db, &hold).await?;
        let booked = query_scalar("SELECT balance FROM booking WHERE charge = $1").bind(&id);
        let mut balance: Option<i64> = booked.fetch_optional(&mut *db).await?;
        if balance.is_none() {
            let read = query_scalar::<_, i64>("SELECT balance FROM account WHERE id = $1").bind(&account);
            balance = Some(read.fetch_one(&mut *db).await? + amount);
            let write = query("UPDATE account SET balance = $1 WHERE id = $2");
            write.bind(balance).bind(&account).execute(&mut *db).await?;
            query("INSERT INTO booking VALUES ($1, $2)").bind(&id).bind(balance).execute(&mut *db).await?;
        }
        db.commit().await?;
        Ok((StatusCode::CREATED, Json(json!({ "charge": id, "balance": balance }))))
    }

    async fn recover(&self, hold: Hold) -> Result<Recovered<Answer>, BoxError> {
        let answer = self.provider.get(&self.charges).query(&[("key", hold.name())]).send().await?;
        if answer.status() == StatusCode::NOT_FOUND {
            return Ok(Recovered::NotDone);
        }
        self.book(answer).await.map(Recovered::Done)
    }

    async fn pay(&self, headers: HeaderMap, payment: Payment) -> Result<Answer, BoxError> {
        let hold = self.client.current_hold().ok_or("no hold")?;
        let order = json!({ "account": user_id(&headers), "amount": payment.amount });
        let request = self.provider.post(&self.charges).header("Idempotency-Key", hold.name());
        self.book(request.json(&order).send().await?).await
    }
}

/// This stands for your authentication.
fn user_id(headers: &HeaderMap) -> Option<String> {
    Some(headers.get("User")?.to_str().ok()?.into())
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let shop: &Shop = Box::leak(Box::new(Shop {
        client: Client::builder(&var("WATCHLOCK_URL")?).watchdog_timeout(Duration::from_secs(3)).build()?,
        provider: reqwest::Client::builder().timeout(Duration::from_secs(3)).build()?,
        charges: var("PROVIDER_URL")? + "/charges",
        pool: PgPool::connect(&var("DATABASE_URL")?).await?,
    }));
    let once = Idempotency::new(&shop.client, |request| user_id(&request.headers)).required(true);
    let once = once.recover(|hold, _| shop.recover(hold)).layer()?;
    let pay = move |headers, Json(payment)| async move {
        let answer = shop.pay(headers, payment).await;
        answer.inspect_err(|error| eprintln!("{error}")).or(Err(StatusCode::INTERNAL_SERVER_ERROR))
    };
    let app = Router::new().route("/payments", post(once.handler(pay)));

    let listener = tokio::net::TcpListener::bind(("127.0.0.1", var("PORT")?.parse()?)).await?;
    let mut terminated = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate())?;
    axum::serve(listener, app).with_graceful_shutdown(async move { _ = terminated.recv().await }).await?;
    // Closing waits for running payments, even those whose clients have left.
    shop.client.close().await;
    Ok(())
}
