//! An election: a plain lock whose holder stores a value, and which others can watch.

use std::sync::Arc;
use std::time::Duration;

use super::lock::{HEARTBEATS, LOCK, REDISSON_CHANNEL};
use super::{Nesting, Primitive, Purpose, Question, Reading, Reentry, Scripts, SharedScripts, Waiting};
use crate::protocol::reply::unreadable;
use crate::protocol::scripts::{queue_scripts, script};
use crate::{ClientConfig, Error, Failure, Holder, Instant, LockOptions, LockSpec, Outcome, Script};

/// The largest value of a leader, in bytes of UTF-8.
const MAX_VALUE_BYTES: usize = 4096;
/// A message only says to look, and a watch looks this often regardless.
const POLL: Duration = Duration::from_secs(1);
/// A leader that the watcher has left behind may show again for a moment during a failover. If it stays this long it
/// is real: Redis has lost the later leader, or its clock has gone back.
const STALE_FOR: Duration = Duration::from_secs(5);

static ELECTION: Primitive = Primitive {
    name: "election",
    is_exclusive: true,
    keys: LOCK.keys,
    scripts: Scripts {
        renew: LOCK.scripts.renew,
        transfers: None,
        ..queue_scripts!("election" => "lock/primitive", "election/primitive")
    },
    shared_scripts: SharedScripts { heartbeats: Some(&HEARTBEATS), ..SharedScripts::NONE },
    // A leader has to store its value, which takes a claim.
    waiting: Waiting::InQueue { redisson_channel: REDISSON_CHANNEL, takes_hand_offs: false },
    reentry: Reentry { nesting: Nesting::OnRequest, ..LOCK.reentry },
    purpose: Purpose::Role,
};

impl LockSpec {
    /// Checks an election. To acquire it is to campaign with `value`.
    pub fn election(
        config: &ClientConfig,
        name: &str,
        value: &str,
        watchdog_timeout: Option<Duration>,
        label: Option<String>,
    ) -> Result<Arc<Self>, Error> {
        if value.len() > MAX_VALUE_BYTES {
            let problem = format!("value ({} bytes) must be at most {MAX_VALUE_BYTES} bytes", value.len());
            return Err(Error::InvalidArgument(problem));
        }
        let options =
            LockOptions { watchdog_timeout, label, reentrant: Some(false), ..LockOptions::default() };
        let mut spec = Self::on_names(config, &ELECTION, "lock".into(), &[name], &options)?;
        spec.claim_argument = Some(value.into());
        Ok(Arc::new(spec))
    }
}

/// The leader of an election at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Leader {
    /// What it campaigned with, such as its URL.
    pub value: String,
    /// The fencing token of its hold.
    pub token: u64,
    /// Its process.
    pub holder: Holder,
}

impl Leader {
    /// Reads the reply of `election/leader.lua`, when that names a leader.
    fn parse(reply: &str) -> Option<Self> {
        let (line, value) = reply.strip_prefix("leader ")?.split_once('\n')?;
        let (token, holder) = line.split_once(' ')?;
        Some(Self { value: value.into(), token: token.parse().ok()?, holder: Holder::parse(holder)? })
    }
}

/// What a watcher of an election was last told. The default is nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Seen {
    /// The token of the last leader, or 0.
    pub token: u64,
    /// Whether it has been told since that there is no leader.
    pub is_vacant: bool,
}

impl Seen {
    /// What it has seen once it is told of the leader with this token, or of a vacancy.
    #[must_use]
    pub fn then(self, token: Option<u64>) -> Self {
        Self { token: token.unwrap_or(self.token), is_vacant: token.is_none() }
    }
}

/// Asks who leads. Given what a watcher has seen, it waits until there is something else to tell.
pub(crate) fn who_leads(seen: Option<Seen>) -> Box<dyn Question> {
    Box::new(WhoLeads { seen, stale_since: None })
}

struct WhoLeads {
    seen: Option<Seen>,
    stale_since: Option<Instant>,
}

impl WhoLeads {
    fn is_news(&mut self, leader: Option<&Leader>, now: Instant) -> bool {
        let Some(Seen { token, is_vacant }) = self.seen else { return true };
        let stale_since = self.stale_since.take().unwrap_or(now);
        match leader {
            None => !is_vacant,
            Some(leader) if leader.token > token => true,
            Some(leader) if leader.token == token && !is_vacant => false,
            Some(_) => {
                self.stale_since = Some(stale_since);
                now - stale_since >= STALE_FOR
            }
        }
    }
}

impl Question for WhoLeads {
    fn script(&self) -> &'static Script {
        script!("election leader" => "election/leader")
    }

    fn is_watch(&self) -> bool {
        self.seen.is_some()
    }

    fn read(&mut self, reply: &str, now: Instant) -> Result<Reading, Failure> {
        let leader = (reply != "vacant").then(|| Leader::parse(reply).ok_or_else(|| unreadable(reply)));
        let leader = leader.transpose()?;
        Ok(match self.is_news(leader.as_ref(), now) {
            true => Reading::Answer(Outcome::Leader(leader.map(Box::new))),
            false => Reading::Unchanged(now + POLL),
        })
    }
}
