//! The calls that wait for operations. One on several names has an operation for each, and ends with the last.
//! An acquire and a close take their mailboxes from here, and end by themselves.

use rustc_hash::FxHashMap as Map;

use crate::{Error, Id, Notice, Outcome};

pub(crate) struct Calls<M>(Map<Id, Call<M>>);

struct Call<M> {
    mailbox: M,
    operations: usize,
    result: Result<Outcome, Error>,
}

impl<M> Default for Calls<M> {
    fn default() -> Self {
        Self(Map::default())
    }
}

/// A caller may cancel at any time, so every method takes an unknown call in its stride.
impl<M> Calls<M> {
    pub fn open(&mut self, id: Id, mailbox: M) {
        self.0.insert(id, Call { mailbox, operations: 0, result: Ok(Outcome::Done) });
    }

    pub fn is_open(&self, id: Id) -> bool {
        self.0.contains_key(&id)
    }

    pub fn mailbox(&self, id: Id) -> Option<&M> {
        self.0.get(&id).map(|call| &call.mailbox)
    }

    /// Gives its mailbox.
    pub fn remove(&mut self, id: Id) -> Option<M> {
        self.0.remove(&id).map(|call| call.mailbox)
    }

    pub fn add_operation(&mut self, id: Id) {
        self.0.entry(id).and_modify(|call| call.operations += 1);
    }

    pub fn end_operation(&mut self, id: Id) {
        self.0.entry(id).and_modify(|call| call.operations -= 1);
    }

    /// The first error is the call's result, and `Done` leaves that as it was.
    pub fn set_result(&mut self, id: Id, result: Result<Outcome, Error>) {
        if !matches!(result, Ok(Outcome::Done))
            && let Some(call) = self.0.get_mut(&id).filter(|call| call.result.is_ok())
        {
            call.result = result;
        }
    }

    /// Removes a call that has no operation left, and gives what to tell whom.
    pub fn take_if_done(&mut self, id: Id) -> Option<(M, Notice)> {
        self.0.get(&id).filter(|call| call.operations == 0)?;
        self.0.remove(&id).map(|call| (call.mailbox, Notice::Finished(id, call.result)))
    }

    /// Each call with the number of operations that it waits for.
    pub fn all(&self) -> impl Iterator<Item = (Id, usize)> {
        self.0.iter().map(|(id, call)| (*id, call.operations))
    }
}
