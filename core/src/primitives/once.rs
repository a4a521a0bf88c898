//! `once`: an operation that runs a single time for its key, and the record of how it ended.

use std::sync::Arc;
use std::time::Duration;

use sha2::{Digest, Sha256};
use smallvec::smallvec;

use super::{
    HolderField, Keys, Nesting, Primitive, Purpose, Record, Reentry, Renew, Scripts, SharedScripts, Waiting,
};
use crate::host::time::millis;
use crate::options::{MILLISECOND, check_name, options};
use crate::protocol::keys::Target;
use crate::protocol::scripts::{each, script};
use crate::protocol::sharing::{Form, Sharing};
use crate::{Cause, ClientConfig, Ending, Error, LockOptions, LockSpec, Outcome, Request};

/// The largest `once` result, in bytes of JSON.
pub const MAX_RESULT_BYTES: usize = 1024 * 1024;
/// How much of an HTTP request's method and path is stored.
const MAX_REQUEST_BYTES: usize = 512;
/// An error's type is only shown in a message, so a longer one is cut.
const MAX_ERROR_TYPE_CHARS: usize = 200;
const DAY: Duration = Duration::from_secs(24 * 3600);

static ONCE: Primitive = Primitive {
    name: "once",
    is_exclusive: true,
    keys: Keys { occupants: &[], role_prefix: "", roles: &[], holder_field: HolderField::ValueOf("owner") },
    scripts: SCRIPTS,
    shared_scripts: SharedScripts {
        first_claims: Some(&ASK_MANY),
        later_claims: Some(&ASK_MANY),
        heartbeats: Some(&ASK_MANY),
        releases: Some(each!("once release-each", SCRIPTS.release, 32)),
        restores: Some(each!("once restore-each", SCRIPTS.restore, 32)),
        listings: Some(&FINISHED_MANY),
    },
    waiting: Waiting::OnChannel,
    reentry: Reentry {
        nesting: Nesting::Never,
        enters_under: None,
        admits_others: false,
        refused_under: None,
        advice: "an operation cannot wait for its own result",
    },
    purpose: Purpose::Work,
};

#[rustfmt::skip]
static SCRIPTS: Scripts = Scripts {
    acquire: script!("once acquire" => "short", "once/acquire_idle", "common", "once/record", "once/acquire"),
    renew: Renew::Alone(script!("once renew" => "common", "once/record", "once/renew")),
    release: script!("once release" => "short", "once/release_idle", "common", "once/record", "once/release"),
    restore: script!("once restore" => "short", "common", "restoring", "once/record", "once/restore"),
    force: script!("once force" => "common", "once/record", "once/force", "force"),
    status: script!("once status" => "common", "once/record", "notes", "once/status"),
    transfers: None,
};

static ASK_MANY: Sharing = Sharing {
    script: script!("once ask-many" => "once/ask_many"),
    form: Form::CommonCase { keys: &[0], is_for_one_name: true, needs_holders: false },
    otherwise: Some(each!("once acquire-each", SCRIPTS.acquire, 32)),
    limit: 4096,
};

static FINISHED_MANY: Sharing = Sharing {
    script: script!("once finished-many" => "once/finished_many"),
    form: Form::CommonCase { keys: &[0], is_for_one_name: false, needs_holders: false },
    otherwise: None,
    limit: 128,
};

/// What `once` does when an earlier run raised an error or was cut short.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnCrash {
    /// Run nothing and fail with [`Error::OutcomeUnknown`].
    #[default]
    Fail,
    /// Run again, with a higher attempt number.
    Retry,
}

impl std::str::FromStr for OnCrash {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match text {
            "fail" => Ok(Self::Fail),
            "retry" => Ok(Self::Retry),
            _ => Err(Error::InvalidArgument(format!("on_crash ({text:?}) must be \"fail\" or \"retry\""))),
        }
    }
}

options! {
    /// The options of `once`. `None` takes the default.
    pub struct OnceOptions {
        /// Identifies the request, at any length. Only its SHA-256 is stored.
        fingerprint: Option<Vec<u8>> = bytes,
        /// For the HTTP adapters: what version 0.1.0 gave as this request's `fingerprint`. Only its records need it.
        former_fingerprint: Option<Vec<u8>> = bytes,
        /// For the HTTP adapters: the method, a space and the path, for a status to show. It is cut to 512 bytes.
        request: Option<String> = optional_text,
        /// Whether the caller can find out what became of an earlier run. It is then granted the key after any unknown
        /// outcome, whatever `on_crash` says, and knows that by an attempt above 1.
        recovers: Option<bool> = flag,
        /// How long the key is remembered. Default: 24 h for a result, and 7 days for an unknown outcome.
        keep: Option<Duration> = duration,
        /// How long to wait for another runner. Default: no limit.
        wait: Option<Duration> = duration,
        /// What to do when an earlier run raised an error or was cut short.
        on_crash: OnCrash = word,
        /// The hold is lost after this long, which counts as a crash. Default: never.
        max_hold: Option<Duration> = duration,
        /// Overrides the client's.
        watchdog_timeout: Option<Duration> = duration,
        /// Tells others who runs it, such as by a request id. Up to 256 bytes; default: none.
        label: Option<String> = optional_text,
    }
}

impl LockSpec {
    /// Checks a `once` key and its options.
    pub fn once(config: &ClientConfig, key: &str, options: &OnceOptions) -> Result<Arc<Self>, Error> {
        check_name("key", key)?;
        let terms = Terms::new(config, options)?;
        let digest = |fingerprint: &Vec<u8>| format!("{:x}", Sha256::digest(fingerprint));
        let want = match (options.fingerprint.as_ref().map(digest), &options.former_fingerprint) {
            (Some(content), Some(former)) => format!("{},{content}", digest(former)).into(),
            (Some(content), None) if options.request.is_some() => format!("{content},{content}").into(),
            (Some(fingerprint), None) => fingerprint.into(),
            (None, _) => "-".into(),
        };
        let options = LockOptions {
            wait: options.wait,
            watchdog_timeout: options.watchdog_timeout,
            max_hold: options.max_hold,
            label: options.label.clone(),
            ..LockOptions::default()
        };
        let mut spec =
            Self::on_targets(config, &ONCE, want, smallvec![Target::once(&config.prefix, key)], &options)?;
        spec.record = Some(Arc::new(terms));
        Ok(Arc::new(spec))
    }
}

/// How a caller wants its record treated.
#[derive(Debug)]
struct Terms {
    keep: Duration,
    /// Never shorter than `keep`.
    keep_unknown: Duration,
    if_unknown: IfUnknown,
    /// An HTTP request's method and path, or empty.
    request_line: String,
}

/// What a caller does when it finds an unknown outcome.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum IfUnknown {
    Fail,
    /// It runs again, unless there is a provisional result.
    Retry,
    /// It takes the key, to find out what happened.
    Recover,
}

impl Terms {
    fn new(config: &ClientConfig, options: &OnceOptions) -> Result<Self, Error> {
        let keep = config.spelling.bounded("keep", options.keep, MILLISECOND)?;
        let request = options.request.as_deref().unwrap_or_default().char_indices();
        let request = request.take_while(|(at, it)| at + it.len_utf8() <= MAX_REQUEST_BYTES);
        Ok(Self {
            keep: keep.unwrap_or(DAY),
            // A crash on Friday has to be there for somebody to settle on Monday.
            keep_unknown: keep.unwrap_or(DAY * 7),
            if_unknown: match (options.recovers, options.on_crash) {
                (Some(true), _) => IfUnknown::Recover,
                (_, OnCrash::Retry) => IfUnknown::Retry,
                (_, OnCrash::Fail) => IfUnknown::Fail,
            },
            request_line: request.map(|(_, it)| if it.is_control() { '?' } else { it }).collect(),
        })
    }
}

impl Record for Terms {
    fn push_for_acquire(&self, request: &mut Request) {
        let if_unknown = match self.if_unknown {
            IfUnknown::Fail => "fail",
            IfUnknown::Retry => "retry",
            IfUnknown::Recover => "recover",
        };
        request.push_number(millis(self.keep)).push_number(millis(self.keep_unknown));
        request.push(if_unknown).push(&self.request_line);
    }

    fn push_for_release(&self, request: &mut Request, ending: &Ending) {
        let [word, result, error] = match ending {
            Ending::Returned(json) => ["done", json, ""],
            Ending::Provisional { result, error } => ["provisional", result, error],
            Ending::Unstorable(_) => ["unstorable", "", ""],
            Ending::Failed(error) => ["failed", "", error],
            // The operation ran only because `recover` said that no earlier run had had its effect.
            Ending::Retryable if self.if_unknown == IfUnknown::Recover => ["undone", "", ""],
            Ending::Retryable | Ending::Unused => ["unused", "", ""],
            Ending::Interrupted => ["interrupted", "", ""],
        };
        request.push(word).push(result).push(error);
    }

    fn ending(&self, ending: Ending, is_lost: bool) -> Ending {
        let cut = |error: String| error.chars().take(MAX_ERROR_TYPE_CHARS).collect();
        match ending {
            // The loss may be what made the work raise, half-way through its effect.
            Ending::Retryable if is_lost => Ending::Interrupted,
            Ending::Failed(error) => Ending::Failed(cut(error)),
            Ending::Provisional { result, error } => match check_size(&result) {
                Ok(()) => Ending::Provisional { result, error: cut(error) },
                Err(_) => Ending::Failed(cut(error)),
            },
            Ending::Returned(json) => {
                check_size(&json).map_or_else(Ending::Unstorable, |()| Ending::Returned(json))
            }
            other => other,
        }
    }

    fn answer(&self, reply: &str, key: &str) -> Option<Result<Outcome, Error>> {
        let unknown = |ending: &str| {
            Error::OutcomeUnknown(format!(
                "a run of key {key:?} {ending}, so its effect may or may not have happened"
            ))
        };
        Some(Err(match reply.split_once(' ').unwrap_or((reply, "")) {
            ("done", json) => return Some(Ok(Outcome::Replayed(json.into()))),
            ("mismatch", _) => {
                Error::Mismatch(format!("key {key:?} was used before with another fingerprint"))
            }
            ("unknown", "") => unknown("was cut short"),
            ("unknown", error_type) => unknown(&format!("raised {}", error_type.escape_debug())),
            ("evicting", _) => Error::unavailable(
                Cause::Other,
                format!(
                    "key {key:?} was not run, as Redis is evicting keys and could forget that it had; give Redis more \
                     memory or the maxmemory-policy noeviction, or accept the risk by allow_eviction=true in the URL"
                ),
            ),
            ("unstorable", _) => {
                Error::InvalidArgument(format!("key {key:?} has run, but its result could not be stored"))
            }
            _ => return None,
        }))
    }

    fn check_result(&self, key: &str, json: &str) -> Result<(), Error> {
        check_size(json).map_err(|why| {
            Error::InvalidArgument(format!("the result for key {key:?} cannot be stored: {why}"))
        })
    }

    fn lifetime(&self) -> Duration {
        self.keep_unknown
    }

    fn bare(&self, spec: &LockSpec) -> BareRecord {
        BareRecord { text: [&spec.want, " ", spec.name()].concat().into(), keep: self.keep_unknown }
    }

    fn settled(&self, key: &str, receipt: &str) -> Option<(BareRecord, u64, u32)> {
        let [token, attempt, keep, want] = receipt.split(' ').collect::<Vec<_>>()[..] else { return None };
        let (text, keep) = ([want, " ", key].concat().into(), Duration::from_millis(keep.parse().ok()?));
        Some((BareRecord { text, keep }, token.parse().ok()?, attempt.parse().ok()?))
    }
}

/// A key and its fingerprint, in little memory.
pub(crate) struct BareRecord {
    /// The fingerprint's digest, a space and the key.
    text: Box<str>,
    keep: Duration,
}

impl BareRecord {
    pub fn key(&self) -> &str {
        self.text.split_once(' ').unwrap_or_default().1
    }

    pub fn spec(&self, config: &ClientConfig) -> Option<Arc<LockSpec>> {
        let (want, key) = self.text.split_once(' ')?;
        let spec =
            LockSpec::once(config, key, &OnceOptions { keep: Some(self.keep), ..OnceOptions::default() })
                .ok()?;
        Some(Arc::new(LockSpec { want: want.to_owned().into(), ..Arc::unwrap_or_clone(spec) }))
    }
}

fn check_size(json: &str) -> Result<(), String> {
    match json.len() {
        ..=MAX_RESULT_BYTES => Ok(()),
        bytes => Err(format!("it has {bytes} bytes, over the limit of {MAX_RESULT_BYTES} (1 MiB)")),
    }
}
