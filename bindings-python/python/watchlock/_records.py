"""What the client reports. The native module makes these by name. Times are seconds."""

from dataclasses import dataclass
from typing import Generic, Literal, TypeVar

T_co = TypeVar("T_co", covariant=True)


@dataclass(frozen=True, slots=True)
class Holder:
    """The process behind a hold, and the label that it gave the lock."""

    host: str
    pid: int
    label: str | None = None


@dataclass(frozen=True, slots=True)
class HolderStatus:
    """One holder of a name. `holder` and `token` are `None` unless it is a watchlock client."""

    holder: Holder | None
    count: int
    """Its nested holds, or its permits."""
    token: int | None
    time_left: float | None


@dataclass(frozen=True, slots=True)
class Waiter:
    """A caller that waits for a name or a `once` key."""

    name: str
    """What it waits for."""
    kind: Literal["lock", "read", "write", "semaphore"] | None
    """What it wants that as; `None` for a `once` key."""
    label: str | None
    host: str
    pid: int
    waited: float | None
    """How long it has waited for this name; `None` for a client of version 0.1.0."""
    holds: tuple[str, ...]
    """The names and `once` keys that it keeps held meanwhile. They appear within two seconds."""


@dataclass(frozen=True, slots=True)
class Status:
    """The state of a name at one moment. `holder`, `token` and `age` are the first holder's."""

    locked: bool
    kind: Literal["lock", "read", "write", "semaphore", "foreign"] | None
    holder: Holder | None
    hold_count: int
    """Nested holds or permits taken, over all holders."""
    token: int | None
    time_left: float | None
    """Until the key expires; `None` if it is free or has no TTL."""
    age: float | None
    waiters: int
    """How many watchlock callers are in its queue."""
    permits: int | None
    holders: tuple[HolderStatus, ...]
    name: str
    waiting: tuple[Waiter, ...]
    """The first 1,000 in its queue, in order."""
    deadlocks: tuple[tuple[Waiter, ...], ...]
    """The deadlocks that its waiters are part of; see `Listing`."""


@dataclass(frozen=True, slots=True)
class OnceStatus:
    """The record of a `once` key. `holder`, `token`, `attempt` and `age` are its last run's."""

    key: str
    state: Literal["running", "crashed", "failed", "done", "unstorable"]
    """After `crashed` or `failed` the outcome is unknown. `unstorable` has run, with no result."""
    holder: Holder | None
    token: int
    attempt: int
    age: float | None
    time_left: float | None
    """While it runs, until its lease ends. After that, until the record expires."""
    error: str | None
    """The type of the error, if it has failed."""
    method: str | None
    """The method of its HTTP request, if an adapter ran it."""
    path: str | None
    waiting: tuple[Waiter, ...]
    """The callers that hold something while they wait for it. Redis has no record of the others."""
    deadlocks: tuple[tuple[Waiter, ...], ...]
    """The deadlocks that its waiters are part of; see `Listing`."""


@dataclass(frozen=True, slots=True)
class Listing:
    """What matches a pattern. Each name is read at a moment of its own."""

    locks: tuple[Status, ...]
    """The names that are held, sorted."""
    once: tuple[OnceStatus, ...]
    """The `once` keys that are running, have crashed or have failed, sorted."""
    deadlocks: tuple[tuple[Waiter, ...], ...]
    """Each group of waiters that wait for each other. In a simple cycle each waits for the next."""


@dataclass(frozen=True, slots=True)
class Leader:
    """The leader of an election at one moment."""

    value: str
    """What it campaigned with."""
    token: int
    holder: Holder


@dataclass(frozen=True, slots=True)
class Event:
    """What `on_event` is given. Every type but `restored` and `reconnected` has a `name`."""

    type: Literal[
        "acquired",
        "gave_up",
        "released",
        "lost",
        "renewal_failed",
        "unstored",
        "restored",
        "reconnected",
    ]
    name: str | None = None
    waited: float | None = None
    """For `acquired` and `gave_up`: how long the call took."""
    held: float | None = None
    """For `released`: how long the hold lasted."""
    reason: str | None = None
    """For `lost`, that of `LockLost`. For `gave_up`, the error's code in lower case, such as
    `busy`, or else `cancelled`."""
    cause: str | None = None
    """For `renewal_failed` and `unstored`."""
    token: int | None = None
    """The fencing token of `name`, if that was granted."""
    label: str | None = None
    """The caller's label, if it gave one."""
    time: float = 0.0
    """When it happened, as `time.time()`. The hook may be told later."""
    holds: int | None = None
    """For `restored`: how many held names and running `once` keys were put back."""
    results: int | None = None
    """For `restored`: how many records of runs that had ended were."""
    releases: int | None = None
    """For `restored`: how many holds had come back after their release, and were released again."""


@dataclass(frozen=True, slots=True)
class Stats:
    """A client's counters in this process. `held` and `waiting` are current; the rest totals."""

    held: int
    waiting: int
    acquired: int
    released: int
    lost: int
    busy: int
    renewals: int
    renewal_failures: int
    reconnects: int


@dataclass(frozen=True)
class OnceResult(Generic[T_co]):
    """What `once_detailed` gives."""

    value: T_co
    replayed: bool
    """Whether another call ran the operation, and this one got what that stored."""
