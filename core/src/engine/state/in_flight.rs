//! The requests that the transport has not answered yet.

use std::time::Duration;

use rustc_hash::FxHashMap as Map;

use super::ids::{OperationId, OwnerId};
use crate::{Instant, Request, RequestId, Transport};

/// Who gets a request's reply. It may have ended by then.
#[derive(Clone, Copy)]
pub(crate) enum Sender {
    Attempt(OwnerId),
    Operation(OperationId),
    Renewals,
    Check(OwnerId),
}

#[derive(Clone, Copy)]
pub(crate) struct Sent {
    pub id: RequestId,
    pub at: Instant,
    /// The TTL that the request sets.
    pub ttl: Duration,
}

#[derive(Default)]
pub(crate) struct InFlight(Map<RequestId, (Sender, Sent)>);

impl InFlight {
    pub fn send(&mut self, transport: &mut impl Transport, sender: Sender, sent: Sent, mut request: Request) {
        request.id = sent.id;
        self.0.insert(sent.id, (sender, sent));
        transport.send(request);
    }

    pub fn take(&mut self, id: RequestId) -> Option<(Sender, Sent)> {
        self.0.remove(&id)
    }
}
