//! The calls that wait for operations. A call on several names has an operation for each, and ends with the last.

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
    /// `result` stands unless an operation has another.
    pub fn open(&mut self, id: Id, mailbox: M, result: Result<Outcome, Error>) {
        self.0.insert(id, Call { mailbox, operations: 0, result });
    }

    pub fn is_open(&self, id: Id) -> bool {
        self.0.contains_key(&id)
    }

    pub fn mailbox(&self, id: Id) -> Option<&M> {
        self.0.get(&id).map(|call| &call.mailbox)
    }

    pub fn cancel(&mut self, id: Id) {
        self.0.remove(&id);
    }

    pub fn add_operation(&mut self, id: Id) {
        self.0.entry(id).and_modify(|call| call.operations += 1);
    }

    /// The first error is the call's result, and `Done` leaves that as it was.
    pub fn end_operation(&mut self, id: Id, result: Result<Outcome, Error>) {
        self.0.entry(id).and_modify(|call| {
            call.operations -= 1;
            if call.result.is_ok() && !matches!(result, Ok(Outcome::Done)) {
                call.result = result;
            }
        });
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
