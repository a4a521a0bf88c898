//! From JavaScript, which has checked the types. The core checks the values.

use std::sync::Arc;

use serde::de::MapAccess;
use serde::{Deserialize, Deserializer};
use watchlock_core::{
    ClientConfig, ClientOptions, Command, Context, DEFAULT_GRACE, Ending, Error, ForceOptions, Id, Kind,
    LockOptions, LockSpec, OnceOptions, SettleOptions, Spelling, duration_from_millis,
};

use crate::options::{self, Entry, Options};
use crate::rules;

pub(crate) fn parse<'a, T: Deserialize<'a>>(json: &'a str) -> Result<T, Error> {
    serde_json::from_str(json).map_err(invalid)
}

fn invalid(error: serde_json::Error) -> Error {
    Error::InvalidArgument(error.to_string())
}

/// Reads a client's options.
pub fn client_options(json: &str) -> Result<ClientOptions, Error> {
    let options = options::read(&mut serde_json::Deserializer::from_str(json)).map_err(invalid)?;
    Ok(ClientOptions { spelling: Spelling::CamelCase, leaves_leases: true, ..options })
}

impl Options for ClientOptions {
    fn set<'de, A: MapAccess<'de>>(
        &mut self,
        name: &str,
        value: &mut Entry<'de, A>,
    ) -> Result<bool, A::Error> {
        ClientOptions::set(self, name, value)
    }
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Primitive {
    #[default]
    Lock,
    Read,
    Write,
    Semaphore,
    Once,
    Election,
    Adopted,
}

/// Any primitive, with the options that belong to it. Its `kind` comes before those.
#[derive(Default)]
struct Spec {
    kind: Primitive,
    names: Vec<String>,
    /// An election's value, or the ticket of a lock that is adopted.
    value: String,
    permits: u32,
    count: Option<u32>,
    lock: LockOptions,
    once: OnceOptions,
}

impl Options for Spec {
    fn set<'de, A: MapAccess<'de>>(
        &mut self,
        name: &str,
        value: &mut Entry<'de, A>,
    ) -> Result<bool, A::Error> {
        match (name, self.kind) {
            ("kind", _) => self.kind = value.read()?,
            ("names", _) => self.names = value.read()?,
            ("value", _) => self.value = value.read()?,
            ("permits", _) => self.permits = value.read()?,
            ("count", _) => self.count = value.read()?,
            (_, Primitive::Once) => return self.once.set(name, value),
            _ => return self.lock.set(name, value),
        }
        Ok(true)
    }
}

impl<'de> Deserialize<'de> for Spec {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        options::read(deserializer)
    }
}

impl Spec {
    fn check(self, config: &ClientConfig) -> Result<Arc<LockSpec>, Error> {
        let name = self.names.first().map_or("", String::as_str);
        let kind = match self.kind {
            Primitive::Lock => Kind::Lock,
            Primitive::Read => Kind::Read,
            Primitive::Write => Kind::Write,
            Primitive::Semaphore => Kind::Semaphore { permits: self.permits, count: self.count.unwrap_or(1) },
            Primitive::Once => return LockSpec::once(config, name, &self.once),
            Primitive::Election => {
                return LockSpec::election(
                    config,
                    name,
                    &self.value,
                    self.lock.watchdog_timeout,
                    self.lock.label,
                );
            }
            Primitive::Adopted => return LockSpec::adopting(config, &self.value, &self.lock),
        };
        LockSpec::new(config, kind, &self.names, &self.lock)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
enum Call {
    Reenter(u64),
    Detach(u64, Option<f64>),
    Extend(u64, f64),
    Leader(Spec),
    /// With what the watcher has seen.
    NextLeader(Spec, Option<(u64, bool)>),
    Release(u64),
    Returned(u64, String),
    Unstorable(u64, String),
    Failed(u64, String),
    Retryable(u64),
    /// The result, and the error to show.
    Provisional(u64, String, String),
    Unused(u64),
    /// The result or none, the token, and whether to force it.
    Settle(Spec, Option<String>, Option<u64>, bool),
    Status(Spec),
    List(String),
    /// The token, and whether a string may be deleted.
    ForceRelease(Spec, Option<u64>, bool),
    Ping,
    Close,
    CloseWithin(f64),
}

/// Reads a call. `watcher` gives the mailbox for the loss of a hold.
pub fn command<M>(json: &str, config: &ClientConfig, watcher: impl Fn() -> M) -> Result<Command<M>, Error> {
    Ok(match parse(json)? {
        Call::Detach(hold, keep) => {
            Command::Detach(Id(hold), keep.map(|keep| duration_from_millis("keep", keep, keep)).transpose()?)
        }
        Call::Extend(hold, time) => Command::Extend(Id(hold), duration_from_millis("duration", time, time)?),
        Call::Leader(spec) => Command::Leader(spec.check(config)?, None),
        Call::NextLeader(spec, seen) => Command::Leader(spec.check(config)?, Some(rules::seen(seen))),
        Call::Reenter(hold) => Command::Reenter(Id(hold), Context::new(watcher())),
        Call::Release(hold) => Command::Release(Id(hold), Ending::default()),
        Call::Returned(hold, json) => Command::Release(Id(hold), Ending::Returned(json)),
        Call::Unstorable(hold, why) => Command::Release(Id(hold), Ending::Unstorable(why)),
        Call::Failed(hold, error_type) => Command::Release(Id(hold), Ending::Failed(error_type)),
        Call::Retryable(hold) => Command::Release(Id(hold), Ending::Retryable),
        Call::Provisional(hold, result, error) => {
            Command::Release(Id(hold), Ending::Provisional { result, error })
        }
        Call::Unused(hold) => Command::Release(Id(hold), Ending::Unused),
        Call::Settle(spec, result, token, force) => {
            Command::Settle(spec.check(config)?, result, SettleOptions { token, force })
        }
        Call::Status(spec) => Command::Status(spec.check(config)?),
        Call::List(pattern) => Command::List(pattern),
        Call::ForceRelease(spec, token, foreign) => {
            Command::ForceRelease(spec.check(config)?, ForceOptions { token, foreign, holder_id: None })
        }
        Call::Ping => Command::Ping,
        Call::Close => Command::Close(DEFAULT_GRACE),
        Call::CloseWithin(grace) => Command::Close(duration_from_millis("grace", grace, grace)?),
    })
}

/// Reads a spec, and says whether its names may differ from those that it was given, in number or in order.
pub(crate) fn spec(json: &str, config: &ClientConfig) -> Result<(Arc<LockSpec>, bool), Error> {
    let spec: Spec = parse(json)?;
    let is_listed = spec.names.len() != 1;
    Ok((spec.check(config)?, is_listed))
}
