"""The keyword options. The native module checks all of them but the callbacks."""

import inspect
from collections.abc import Callable, Collection, Mapping
from datetime import timedelta
from typing import Any, Literal, TypedDict

from .._errors import InvalidArgument, LockLost
from .._records import Event

Duration = float | timedelta
Store = Callable[[int, Mapping[str, str]], bool | None]
OnLost = Callable[[LockLost], object]


class ClientOptions(TypedDict, total=False):
    """The options of `Client`."""

    watchdog_timeout: Duration | None
    """The lease of a renewed lock, renewed every third of it. Default 30 s, at least 0.1 s."""
    unavailable_after: Duration | None
    """A call with no answer for this long raises `Unavailable`. Default 10 s; `None` is never."""
    prefix: str
    """Put before every key. Default: empty."""
    command_timeout: Duration | None
    """Resend after this silence. Default 2 s, or a quarter of the watchdog timeout if less."""
    keep_alive: Duration | None
    """How often idle connections are pinged. Default 15 s; `None` is never."""
    check_interval: Duration | None
    """How often holds that old are looked for in Redis. Default 1 s; `None` is never."""
    restore_pause: Duration | None
    """How long a new primary grants nothing, so that holders can put back what it lacks.
    Default 2 s, or the watchdog timeout if less, which is also the most."""
    allow_eviction: bool | None
    """Whether `once` may begin new keys on a server that is evicting. Default: it refuses."""
    broadcast_releases: bool | None
    """On a Cluster, tell every node of each release, even if nobody listens. Default false."""
    replicas: int | None
    """How many must acknowledge a grant. Default: one, where the primary has any. 0 is none."""
    replica_timeout: Duration | None
    """How long they have. Default: half the command timeout."""
    reentrant: bool | None
    """The default of each lock's `reentrant`."""
    credentials: Callable[[], str | tuple[str, str]] | None
    """Gives a password or `(username, password)`. Called on a background thread."""
    credentials_refresh: Duration | None
    """How often `credentials` is called. Default 60 s."""
    on_event: Callable[[Event], object] | None
    """Called with each event, in order, on a background thread."""


class LockOptions(TypedDict, total=False):
    """The options of every kind of lock."""

    wait: Duration | None
    """The whole budget for acquiring. Default: no limit. 0 makes one attempt."""
    lease: Duration | None
    """A fixed lease, never renewed; at least 0.01 s. Default: the watchdog renews."""
    watchdog_timeout: Duration | None
    """Overrides the client's."""
    min_hold: Duration | None
    """The lock stays taken at least this long, even if released. Default 0."""
    max_hold: Duration | None
    """The hold is lost after this long. Default: never."""
    reentrant: bool | None
    """Who re-enters a scope unasked. Default: only the thread, greenlet or task that opened it.
    True, on the holder or the caller, adds whatever inherited it. False on either allows none."""
    label: str | None
    """Tells others who holds or waits, such as by a request id. Up to 256 bytes; default: none."""
    owner: str | None
    """Gives the hold to this name in place of this process, so that all who know it share the lock.
    It needs a `lease`, and no exit or `close` releases it. Default: none."""
    on_lost: OnLost | None
    """Called with the error, once for each hold that is lost."""


class OnceOptions(TypedDict, total=False):
    """The options of `once`."""

    fingerprint: str | bytes | None
    """Identifies the request. The same key with another, or with none, raises `Mismatch`."""
    keep: Duration | None
    """How long the key is remembered. Default: 24 h for a result, 7 days for an unknown outcome."""
    wait: Duration | None
    """How long to wait for a run in progress before raising `Busy`. Default: no limit."""
    retry_on: type[Exception] | Collection[type[Exception]] | None
    """The errors that show that nothing happened, so that the next caller runs. Default: none."""
    recover: Callable[[Any], object] | None
    """When the last outcome is unknown, one caller runs this with its hold while the others wait.

    It gives the result to store, or `NOT_DONE` to have the operation run. If it raises or gives
    `None`, the call raises `OutcomeUnknown`. It goes before `on_crash`. Default: none.
    """
    on_crash: Literal["fail", "retry"]
    """After a run that raised or was cut short: raise `OutcomeUnknown` (the default), or run."""
    max_hold: Duration | None
    """The hold is lost after this long, which counts as a crash. Default: never."""
    watchdog_timeout: Duration | None
    """Overrides the client's."""
    label: str | None
    """Tells others who runs it, such as by a request id. Up to 256 bytes; default: none."""


class IdempotencyOptions(TypedDict, total=False):
    """The options that every adapter takes, beside `scope`, which says what the callbacks get."""

    header: str
    """The header that has the key. Default `Idempotency-Key`."""
    methods: Collection[str]
    """Requests with other methods pass through. Default POST and PATCH."""
    required: bool
    """Whether a request with no key gets 400, rather than passing through. Default false."""
    wait: Duration | None
    """How long a duplicate waits for the first response. Default 0; `None` is no limit."""
    keep: Duration | None
    """How long a response is kept. Default 24 h, and 7 days while the outcome is unknown."""
    on_crash: Literal["fail", "retry"]
    """After a server died in the handler: answer 500 (the default), or run it again."""
    body_limit: int
    """A request body of more bytes gets 413. Default 1 MiB."""
    replay_headers: Collection[str]
    """Response headers to replay, beside those that describe the content."""
    store: Store | None
    """Given a response's status and headers, gives false to say that it had no effect."""
    fingerprint: Callable[[Any, bytes], str | bytes] | None
    """Given the request and its body, gives what is compared in place of the query and the body."""
    recover: Callable[[Any, Any], object] | None
    """Given a hold and the request after an unknown outcome, gives the response, `NOT_DONE` to
    have the handler run, or `None` if it cannot tell."""
    label: str | Callable[[Any], str | None] | None
    """Tells others who runs a request, or gives that for the request. It is cut to 256 bytes."""
    max_hold: Duration | None
    """The key is lost after this long, which counts as a crash. Default: never."""


def check_function(what: str, function: object, *, may_be_async: bool = False) -> None:
    """Refuses what would not do its work when called."""
    if not callable(function):
        # Only the type is shown: a password is easily passed as `credentials`.
        raise InvalidArgument(f"{what} ({type(function)}) must be callable")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise InvalidArgument(f"{what} ({function!r}) must not be a generator function")
    if inspect.iscoroutinefunction(function) and not may_be_async:
        raise InvalidArgument(f"{what} ({function!r}) must not be async, as it is not awaited")
