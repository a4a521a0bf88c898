//! The engine's own ids. Calls and holds have an [`Id`], and requests a [`RequestId`].

use crate::{Id, RequestId};

/// The number in an owner id, `<client uuid>:<number>`, by which Redis knows one attempt and the grant that it wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct OwnerId(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct OperationId(u64);

/// Gives out ids. They only rise, so of two ids of a kind the smaller is the older.
#[derive(Default)]
pub(crate) struct Ids(u64);

impl Ids {
    pub fn call(&mut self) -> Id {
        Id(self.next())
    }

    pub fn owner(&mut self) -> OwnerId {
        OwnerId(self.next())
    }

    pub fn operation(&mut self) -> OperationId {
        OperationId(self.next())
    }

    pub fn request(&mut self) -> RequestId {
        RequestId(self.next())
    }

    fn next(&mut self) -> u64 {
        self.0 += 1;
        self.0
    }
}
