//! The shop that `../README.md` describes, in axum.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::{FromRequestParts, State};
use axum::http::{HeaderMap, Request, StatusCode, request};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, post};
use axum::{BoxError, Json, Router};
use futures_util::{StreamExt, stream};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tower_http::timeout::TimeoutLayer;
use watchlock::tower::{Idempotency, forget_request, resolve_request};
use watchlock::{Client, Hold, OnCrash, Recovered, SettleOptions};

#[derive(Clone, Default, serde::Deserialize)]
#[serde(default)]
struct Plan {
    order: String,
    gate: Option<String>,
    fail: bool,
    status: Option<u16>,
    headers: HashMap<String, String>,
    padding: usize,
    stream: bool,
    linger: Option<String>,
    echo: bool,
    thrown: Option<String>,
    provider: Option<String>,
    recover: String,
}

impl Plan {
    fn of(headers: &HeaderMap) -> Self {
        serde_json::from_slice(headers["plan"].as_bytes()).unwrap()
    }
}

/// The permission and the throttle, as an extractor.
struct Checks;

impl<S: Sync> FromRequestParts<S> for Checks {
    type Rejection = StatusCode;

    async fn from_request_parts(request: &mut request::Parts, _: &S) -> Result<Self, StatusCode> {
        match (request.headers.get("permit"), request.headers.get("throttle")) {
            (Some(_), _) => Err(StatusCode::FORBIDDEN),
            (_, Some(_)) => Err(StatusCode::TOO_MANY_REQUESTS),
            _ => Ok(Self),
        }
    }
}

#[derive(serde::Deserialize)]
struct Payment {
    #[serde(rename = "amount")]
    _amount: i64,
}

#[derive(serde::Deserialize)]
struct Settlement {
    scope: String,
    key: String,
    token: Option<u64>,
    body: Option<String>,
}

fn in_ledger(name: &str) -> PathBuf {
    PathBuf::from(std::env::var("LEDGER").unwrap()).join(name)
}

fn note(name: &str, attempt: u32) {
    let mut runs = std::fs::File::options().create(true).append(true).open(in_ledger(name)).unwrap();
    runs.write_all(format!("{attempt}\n").as_bytes()).unwrap();
}

/// Says whether the provider answered in time.
async fn charge(url: &str) -> bool {
    let (address, path) = url.trim_start_matches("http://").split_once('/').unwrap();
    let mut provider = tokio::net::TcpStream::connect(address).await.unwrap();
    provider.write_all(format!("POST /{path} HTTP/1.0\r\n\r\n").as_bytes()).await.unwrap();
    tokio::time::timeout(Duration::from_millis(200), provider.read_u8()).await.is_ok()
}

async fn pass(gate: &Option<String>) {
    while gate.as_ref().is_some_and(|gate| !in_ledger(gate).exists()) {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

async fn receipt(plan: Plan) -> io::Result<Vec<u8>> {
    pass(&plan.gate).await;
    if plan.fail {
        return Err(io::Error::other("the card reader broke"));
    }
    let random = format!("{:032x}", RandomState::new().hash_one(()));
    Ok([random.as_bytes(), b"\xff", &b".".repeat(plan.padding)].concat())
}

async fn pay(State(client): State<Client>, headers: HeaderMap, body: Bytes) -> Result<Response, StatusCode> {
    let plan = Plan::of(&headers);
    note(&plan.order, client.current_hold().map_or(0, |hold| hold.attempt()));
    if let Some(url) = &plan.provider
        && !charge(url).await
    {
        assert!(!plan.fail, "the provider timed out");
        return Ok((StatusCode::GATEWAY_TIMEOUT, [("retry-after", "1")]).into_response());
    }
    if plan.thrown.is_some() {
        Err(StatusCode::from_u16(plan.status.unwrap()).unwrap())?;
    }

    let response = Response::builder().status(plan.status.unwrap_or(201));
    let response = plan.headers.iter().fold(response, |response, (name, value)| response.header(name, value));
    let first = b"receipt\n".to_vec();
    let body = if plan.echo {
        body.into()
    } else if plan.stream {
        let linger = plan.linger.clone();
        let end = stream::once(async move { pass(&linger).await }).filter_map(async |()| None);
        Body::from_stream(stream::iter([Ok(first)]).chain(stream::once(receipt(plan))).chain(end))
    } else {
        [first, receipt(plan).await.unwrap()].concat().into()
    };
    Ok(response.body(body).unwrap())
}

async fn recover(hold: Hold, request: Request<Bytes>) -> Result<Recovered<impl IntoResponse>, BoxError> {
    let plan = Plan::of(request.headers());
    note(&format!("{}.recovered", plan.order), hold.attempt());
    pass(&plan.gate).await;
    Ok(match plan.recover.as_str() {
        "done" => Recovered::Done((StatusCode::CREATED, "recovered")),
        "not done" => Recovered::NotDone,
        "raise" => return Err("the provider is down".into()),
        _ => Recovered::Unknown,
    })
}

async fn settle(State(client): State<Client>, Json(it): Json<Settlement>) -> Json<bool> {
    let options = SettleOptions { token: it.token, force: false };
    let has_acted = match it.body {
        Some(body) => {
            let response = (StatusCode::CREATED, [("location", "/receipts/1")], body);
            resolve_request(&client, &it.scope, &it.key, response, options).await
        }
        None => forget_request(&client, &it.scope, &it.key, options).await,
    };
    Json(has_acted.unwrap())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let lease = Duration::from_millis(std::env::var("LEASE_MS")?.parse()?);
    let client = Client::builder(std::env::var("WATCHLOCK_URL")?.as_str());
    let client = client.watchdog_timeout(lease).unavailable_after(2 * lease).build()?;
    let user = |request: &request::Parts| Some(request.headers.get("user")?.to_str().ok()?.to_owned());
    let custom = Idempotency::new(&client, user)
        .methods(["PUT"])
        .header("Request-Id")
        .required(true)
        .wait(Duration::from_secs(30))
        .replay_headers(["X-Trace"])
        .on_crash(OnCrash::Retry)
        .body_limit(1000)
        .keep(Duration::from_secs(3600))
        .fingerprint(|request, _| request.headers.get("intent").map_or(Vec::new(), |it| it.as_bytes().into()))
        .store(|response| [418, 429].contains(&response.status.as_u16()).then_some(response.status == 429));

    let recovering = Idempotency::new(&client, user)
        .methods(["PATCH"])
        .recover(recover)
        .label(|request| Some(request.headers.get("label")?.to_str().ok()?.into()))
        .max_hold(Duration::from_secs(2));
    let plain = Idempotency::new(&client, user).methods(["POST"]);
    let (plain, custom, recovering) = (plain.layer()?, custom.layer()?, recovering.layer()?);

    let limit = TimeoutLayer::with_status_code(StatusCode::REQUEST_TIMEOUT, Duration::from_millis(100));
    let shop = match std::env::args().nth(1).as_deref() {
        Some("tower") => Router::new()
            .route("/pay", any(pay))
            .route("/limited", post(pay).layer(limit))
            .layer(plain)
            .layer(custom)
            .layer(recovering),
        _ => {
            let checked =
                async |_: Checks, client, headers, _: Json<Payment>| pay(client, headers, Bytes::new()).await;
            let methods = post(plain.handler(pay)).put(custom.handler(pay)).patch(recovering.handler(pay));
            Router::new().route("/pay", methods.delete(pay)).route("/checked", post(plain.handler(checked)))
        }
    };
    let shop = shop.clone().nest("/other", shop.clone()).nest("/moved", shop).route("/settle", post(settle));
    let port: u16 = std::env::args().nth(2).ok_or("no port")?.parse()?;
    let listener = tokio::net::TcpListener::bind(("127.0.0.1", port)).await?;
    Ok(axum::serve(listener, shop.with_state(client)).await?)
}
