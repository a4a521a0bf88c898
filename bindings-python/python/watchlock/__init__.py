"""A Redis lock that a watchdog renews while its holder lives.

    client = watchlock.Client("redis://127.0.0.1:6379")
    with client.lock("order:42", wait=5) as hold:
        save(order, fence=hold.token)

This is the blocking API. `watchlock.aio` has the same names for asyncio. Durations are seconds or
`timedelta`. Modules whose names begin with an underscore may change in any release.
"""

from ._base.client import RwLock
from ._base.testing import Testing
from ._blocking import Client, Election, Hold, Lock
from ._errors import (
    Busy,
    Closed,
    InvalidArgument,
    LockLost,
    Mismatch,
    OutcomeUnknown,
    Unavailable,
    WatchlockError,
)
from ._native import VERSION
from ._records import (
    Event,
    Holder,
    HolderStatus,
    Leader,
    Listing,
    OnceResult,
    OnceStatus,
    Stats,
    Status,
    Waiter,
)
from ._values.codecs import Codec
from ._values.options import ClientOptions, LockOptions, OnceOptions
from ._values.results import NOT_DONE

__version__ = VERSION

__all__ = [
    "NOT_DONE",
    "Busy",
    "Client",
    "ClientOptions",
    "Closed",
    "Codec",
    "Election",
    "Event",
    "Hold",
    "Holder",
    "HolderStatus",
    "InvalidArgument",
    "Leader",
    "Listing",
    "Lock",
    "LockLost",
    "LockOptions",
    "Mismatch",
    "OnceOptions",
    "OnceResult",
    "OnceStatus",
    "OutcomeUnknown",
    "RwLock",
    "Stats",
    "Status",
    "Testing",
    "Unavailable",
    "Waiter",
    "WatchlockError",
]
