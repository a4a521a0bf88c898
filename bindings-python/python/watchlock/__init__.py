"""A Redis lock that a watchdog renews while its holder lives.

    client = watchlock.Client("redis://127.0.0.1:6379")
    with client.lock("order:42", wait=5) as hold:
        save(order, fence=hold.token)

This is the blocking API. `watchlock.aio` has the same names for asyncio. Durations are seconds or
`timedelta`. Modules whose names begin with an underscore may change in any release.
"""

from ._blocking import Client, Election, Hold, Lock
from ._client import RwLock
from ._codecs import Codec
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
from ._options import ClientOptions, LockOptions, OnceOptions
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
from ._testing import Testing

__version__ = VERSION

__all__ = [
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
