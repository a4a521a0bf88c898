//! The engine's data. Each file here is one state machine or table, and knows nothing of the engine around it.

pub(super) mod attempt;
pub(super) mod broken;
pub(super) mod calls;
pub(super) mod channels;
pub(super) mod grant;
pub(super) mod hand_off;
pub(super) mod hold;
pub(super) mod ids;
pub(super) mod in_flight;
pub(super) mod journal;
pub(super) mod lifecycle;
pub(super) mod name;
pub(super) mod operation;
pub(super) mod release;
pub(super) mod renewals;
pub(super) mod requests;
pub(super) mod retry;
pub(super) mod sighting;
pub(super) mod timers;

use std::collections::VecDeque;

use rustc_hash::FxHashMap as Map;

use self::attempt::Attempt;
use self::broken::{Checked, Known};
use self::calls::Calls;
use self::channels::Channels;
use self::grant::Grant;
use self::hold::Hold;
use self::ids::{Ids, OperationId, OwnerId};
use self::in_flight::InFlight;
use self::journal::Journal;
use self::lifecycle::Lifecycle;
use self::operation::Operation;
use self::release::Detach;
use self::renewals::Renewals;
use self::requests::RequestBuilder;
use self::timers::Timers;
use crate::inspection::Inspection;
use crate::{ClientConfig, Id, Instant, Restored, Stats, Transport};

/// Who a client is.
#[derive(Clone, Debug)]
pub struct Identity {
    /// A random UUID in its usual spelling, new for each engine.
    pub uuid: String,
    /// The host name, for `status`.
    pub host: String,
    /// The process id, for `status`.
    pub pid: u32,
}

/// A transition that another has made due.
#[derive(Clone, Copy)]
pub(super) enum Work {
    /// A hold goes on to its next name.
    Proceed(Id),
    /// A hold has left this grant, so another may enter.
    PassTurn(OwnerId),
    /// This attempt is next in line behind a release that has just been sent.
    Claim(OwnerId),
}

/// One client's holds, waiters and watchdog, as a state machine.
///
/// The host calls [`start`](Self::start), and passes each notice that it takes from a mailbox through
/// [`accept`](Self::accept). The transport calls the `on_` methods.
pub struct Engine<T: Transport> {
    pub(super) transport: T,
    pub(super) config: ClientConfig,
    /// Read on entry, so it is never later than the sending of a request stamped with it.
    pub(super) now: Instant,
    pub(super) ids: Ids,
    pub(super) timers: Timers,
    pub(super) in_flight: InFlight,
    pub(super) requests: RequestBuilder,
    pub(super) holds: Map<Id, Box<Hold<T::Mailbox>>>,
    /// An owner is in `attempts` until Redis grants it the name, and from then on in `grants`.
    pub(super) attempts: Map<OwnerId, Attempt>,
    pub(super) grants: Map<OwnerId, Box<Grant>>,
    /// The holds that wait for their turn to re-enter a grant. One that has stopped waiting may still be listed.
    pub(super) turns: Map<OwnerId, VecDeque<Id>>,
    pub(super) operations: Map<OperationId, Operation>,
    pub(super) calls: Calls<T::Mailbox>,
    pub(super) inspections: Map<Id, Inspection>,
    /// Tickets on their way to their callers. One whose call is cancelled before it is accepted is undone.
    pub(super) tickets: Map<Id, Detach>,
    pub(super) renewals: Renewals,
    /// The grants that the current pass of checks has yet to reach. Some may have ended.
    pub(super) unchecked: Vec<OwnerId>,
    pub(super) journal: Journal,
    /// How many of its entries are being repeated.
    pub(super) repeating: usize,
    /// What has been put back, and not yet reported.
    pub(super) restored: Restored,
    pub(super) channels: Channels,
    pub(super) lifecycle: Lifecycle<T::Mailbox>,
    pub(super) stats: Stats,
    pub(super) work: VecDeque<Work>,
    /// A transition has found these tables wrong.
    pub(super) was_broken: bool,
    pub(super) reports_holds: bool,
    /// The last name that was reported to hold what may be data.
    pub(super) warned_of_data: String,
}

impl<T: Transport> Engine<T> {
    /// Makes an engine, with no I/O.
    pub fn new(transport: T, config: ClientConfig, identity: Identity) -> Self {
        Self {
            now: transport.now(),
            transport,
            ids: Ids::default(),
            timers: Timers::default(),
            in_flight: InFlight::default(),
            channels: Channels::new(&config.prefix, &identity.uuid),
            requests: RequestBuilder::new(&config, identity.uuid, identity.pid, &identity.host),
            config,
            holds: Map::default(),
            attempts: Map::default(),
            grants: Map::default(),
            turns: Map::default(),
            operations: Map::default(),
            calls: Calls::default(),
            inspections: Map::default(),
            tickets: Map::default(),
            renewals: Renewals::default(),
            unchecked: Vec::new(),
            journal: Journal::default(),
            repeating: 0,
            restored: Restored::default(),
            lifecycle: Lifecycle::default(),
            stats: Stats::default(),
            work: VecDeque::new(),
            was_broken: false,
            reports_holds: false,
            warned_of_data: String::new(),
        }
    }
}

/// Look-ups of what has to be there.
impl<T: Transport> Engine<T> {
    #[track_caller]
    pub(super) fn hold(&self, id: Id) -> Checked<&Hold<T::Mailbox>> {
        self.holds.get(&id).map(Box::as_ref).known()
    }

    #[track_caller]
    pub(super) fn hold_mut(&mut self, id: Id) -> Checked<&mut Hold<T::Mailbox>> {
        self.holds.get_mut(&id).map(Box::as_mut).known()
    }

    #[track_caller]
    pub(super) fn attempt(&self, owner: OwnerId) -> Checked<&Attempt> {
        self.attempts.get(&owner).known()
    }

    #[track_caller]
    pub(super) fn grant(&self, owner: OwnerId) -> Checked<&Grant> {
        self.grants.get(&owner).map(Box::as_ref).known()
    }
}
