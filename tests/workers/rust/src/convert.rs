//! Between the protocol's JSON and the API's types.

use std::time::{Duration, SystemTime};

use serde_json::{Value, json};
use watchlock::{
    Client, Credentials, Details, Error, Event, Hold, Lock, LossReason, OnCrash, Once, SettleOptions,
};

pub enum Failure {
    Watchlock(Error),
    Other(&'static str),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Watchlock(error)
    }
}

impl Failure {
    pub fn describe(&self) -> Value {
        match self {
            Self::Watchlock(error @ Error::Busy(busy)) => json!({
                "code": error.code(),
                "message": error.message(),
                "busy": {
                    "name": busy.name,
                    "holder": busy.holder,
                    "waited": busy.waited.as_secs_f64(),
                    "waited_for_itself": busy.waited_for_itself,
                },
            }),
            Self::Watchlock(error) => json!({
                "code": error.code(),
                "message": error.message(),
                "reason": error.loss_reason().map(LossReason::as_str),
            }),
            Self::Other(code) => json!({ "code": code, "message": "" }),
        }
    }
}

pub fn emit(id: u64, mut line: Value) {
    line["id"] = id.into();
    println!("{line}");
}

pub fn unix_time() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().expect("a clock after 1970").as_secs_f64()
}

pub fn text(value: &Value) -> &str {
    value.as_str().expect("a string")
}

pub fn seconds(value: &Value) -> Option<Duration> {
    value.as_f64().map(Duration::from_secs_f64)
}

fn duration(value: &Value) -> Duration {
    seconds(value).expect("a number of seconds")
}

fn count(value: &Value) -> u32 {
    serde_json::from_value(value.clone()).expect("a count")
}

fn options(source: &Value) -> impl Iterator<Item = (&str, &Value)> {
    source["options"].as_object().expect("options").iter().map(|(key, value)| (key.as_str(), value))
}

pub fn client(request: &Value) -> Result<Client, Error> {
    let id = crate::id(request);
    let builder = Client::builder(text(&request["url"])).on_event(move |event| report(id, event));
    let builder = options(request).fold(builder, |builder, (key, value)| match key {
        "watchdog_timeout" => builder.watchdog_timeout(duration(value)),
        "unavailable_after" => builder.unavailable_after(seconds(value)),
        "prefix" => builder.prefix(text(value)),
        "command_timeout" => builder.command_timeout(duration(value)),
        "broadcast_releases" => builder.broadcast_releases(value == true),
        "check_interval" => builder.check_interval(seconds(value)),
        "keep_alive" => builder.keep_alive(seconds(value)),
        "restore_pause" => builder.restore_pause(duration(value)),
        "allow_eviction" => builder.allow_eviction(value == true),
        "replicas" => builder.replicas(count(value)),
        "replica_timeout" => builder.replica_timeout(duration(value)),
        "reentrant" => builder.reentrant(value == true),
        "credentials_refresh" => builder.credentials_refresh(duration(value)),
        "credentials" => {
            let path = text(value).to_owned();
            builder.credentials(move || {
                let (username, password) = serde_json::from_slice(&std::fs::read(&path)?)?;
                std::io::Result::Ok(Credentials { username, password })
            })
        }
        _ => panic!("unknown client option {key}"),
    });
    builder.build()
}

fn report(client: u64, event: &Event) {
    let Some(Details { time, token, label, .. }) = event.details() else { return };
    let reason = match event {
        Event::GaveUp { reason, .. } => Some(reason.as_str()),
        Event::Lost { reason, .. } => Some(reason.as_str()),
        _ => None,
    };
    let (kind, name, time) =
        (event.kind(), event.name(), time.duration_since(std::time::UNIX_EPOCH).unwrap());
    emit(
        client,
        json!({ "note": "event", "type": kind, "name": name, "token": token, "label": label, "reason": reason, "time": time.as_secs_f64() }),
    );
}

fn rw_lock(client: &Client, spec: &Value) -> watchlock::RwLock {
    let both = spec["both"].as_object().into_iter().flatten();
    both.fold(client.rw_lock(text(&spec["name"])), |lock, (key, value)| match key.as_str() {
        "wait" => lock.wait(duration(value)),
        "label" => lock.label(text(value)),
        _ => panic!("unknown option {key} of a read/write lock"),
    })
}

pub fn lock(client: &Client, spec: &Value) -> Lock {
    let name = || text(&spec["name"]);
    let lock = match text(&spec["kind"]) {
        "lock" => client.lock(name()),
        "read" => rw_lock(client, spec).read(),
        "write" => rw_lock(client, spec).write(),
        "adopt" => client.adopt(text(&spec["ticket"])),
        "semaphore" => client.semaphore(name(), count(&spec["permits"])).count(count(&spec["count"])),
        _ => client.lock_all(spec["names"].as_array().expect("names").iter().map(text)),
    };
    options(spec).fold(lock, |lock, (key, value)| match key {
        "wait" => lock.wait(duration(value)),
        "lease" => lock.lease(duration(value)),
        "watchdog_timeout" => lock.watchdog_timeout(duration(value)),
        "min_hold" => lock.min_hold(duration(value)),
        "max_hold" => lock.max_hold(duration(value)),
        "reentrant" => lock.reentrant(value == true),
        "label" => lock.label(text(value)),
        "owner" => lock.owner(text(value)),
        _ => panic!("unknown lock option {key}"),
    })
}

pub fn once(client: &Client, request: &Value) -> Once {
    options(request).fold(client.once(text(&request["key"])), |once, (key, value)| match key {
        "fingerprint" => once.fingerprint(text(value)),
        "keep" => once.keep(duration(value)),
        "wait" => once.wait(duration(value)),
        "watchdog_timeout" => once.watchdog_timeout(duration(value)),
        "on_crash" => once.on_crash(if value == "retry" { OnCrash::Retry } else { OnCrash::Fail }),
        "label" => once.label(text(value)),
        "retry_on" => once,
        _ => panic!("unknown once option {key}"),
    })
}

pub fn settle_options(request: &Value) -> SettleOptions {
    SettleOptions { token: request["options"]["token"].as_u64(), force: request["options"]["force"] == true }
}

pub fn hold(hold: &Hold) -> Value {
    let tokens = Value::from_iter(hold.tokens());
    json!({ "name": hold.name(), "token": hold.token(), "tokens": tokens, "attempt": hold.attempt() })
}
