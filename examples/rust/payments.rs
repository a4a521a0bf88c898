//! Payments with an idempotency key, a lock on the account and a fenced write.
//!
//! The key keeps a retry from paying twice. The lock keeps two payments from spending one balance. The fence keeps a
//! payment that has lost its lock from writing.
//!
//!     WATCHLOCK_URL=redis://127.0.0.1:6379 PORT=3000 cargo run --bin payments

use std::sync::Mutex;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::map_request;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Extension, Json, Router};
use tokio::signal;
use watchlock::tower::Idempotency;
use watchlock::{Client, Error};

#[derive(Clone)]
struct User(String);

#[derive(serde::Deserialize)]
struct Payment {
    amount: u64,
}

/// Stands for a row in your database, where each method is the one statement above it.
struct Account {
    balance: u64,
    fence: u64,
}

static ACCOUNT: Mutex<Account> = Mutex::new(Account { balance: 100, fence: 0 });

impl Account {
    // UPDATE account SET fence = $token WHERE id = $id AND fence <= $token RETURNING balance
    fn read(&mut self, token: u64) -> Option<u64> {
        self.fence = self.fence.max(token);
        (self.fence == token).then_some(self.balance)
    }

    // UPDATE account SET balance = $balance WHERE id = $id AND fence = $token
    fn write(&mut self, token: u64, balance: u64) -> bool {
        if self.fence == token {
            self.balance = balance;
        }
        self.fence == token
    }
}

async fn authenticate(mut request: Request) -> Result<Request, StatusCode> {
    let token = request.headers().get(header::AUTHORIZATION).ok_or(StatusCode::UNAUTHORIZED)?;
    if token != "Bearer first" && token != "Bearer refreshed" {
        return Err(StatusCode::UNAUTHORIZED);
    }
    request.extensions_mut().insert(User("ada".into()));
    Ok(request)
}

/// Only for when nothing was written: `Idempotency-Store` frees the key for the retry.
fn try_again(status: StatusCode) -> Response {
    (status, [("retry-after", "1"), ("idempotency-store", "false")]).into_response()
}

async fn pay(State(client): State<Client>, user: Extension<User>, payment: Json<Payment>) -> Response {
    let hold = match client.lock(format!("account:{}", user.0.0)).wait(Duration::from_secs(2)).acquire().await
    {
        Ok(hold) => hold,
        Err(Error::Busy(_)) => return try_again(StatusCode::CONFLICT),
        Err(_) => return try_again(StatusCode::SERVICE_UNAVAILABLE),
    };
    let response = debit(payment.amount, hold.token()).await;
    // The database has had the last word, so a loss changes nothing now.
    _ = hold.release().await;
    response
}

async fn debit(amount: u64, token: u64) -> Response {
    let Some(before) = ACCOUNT.lock().unwrap().read(token) else {
        return try_again(StatusCode::SERVICE_UNAVAILABLE);
    };
    let Some(balance) = before.checked_sub(amount) else {
        return StatusCode::PAYMENT_REQUIRED.into_response();
    };
    tokio::time::sleep(Duration::from_secs(1)).await; // A fraud check, say, during which the lock may be lost.
    if !ACCOUNT.lock().unwrap().write(token, balance) {
        return try_again(StatusCode::SERVICE_UNAVAILABLE);
    }
    (StatusCode::CREATED, Json(serde_json::json!({ "balance": balance }))).into_response()
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let client = Client::new(&std::env::var("WATCHLOCK_URL").unwrap_or("redis://127.0.0.1:6379".into()))?;
    let idempotency = Idempotency::new(&client, |request| Some(request.extensions.get::<User>()?.0.clone()));
    // The last layer is the first to see a request.
    let app = Router::new()
        .route("/payments", post(pay))
        .layer(idempotency.required(true).layer()?)
        .layer(map_request(authenticate))
        .with_state(client.clone());

    #[cfg(unix)]
    let mut terminated = signal::unix::signal(signal::unix::SignalKind::terminate())?;
    #[cfg(windows)]
    let mut terminated = signal::windows::ctrl_c()?;
    let port = std::env::var("PORT").map_or(Ok(3000), |port| port.parse())?;
    let listener = tokio::net::TcpListener::bind(("127.0.0.1", port)).await?;
    axum::serve(listener, app).with_graceful_shutdown(async move { _ = terminated.recv().await }).await?;
    // Closing waits for running payments, even those whose clients have left.
    client.close().await;
    Ok(())
}
