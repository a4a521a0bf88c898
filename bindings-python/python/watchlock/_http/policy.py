"""An adapter's checked options, and the steps from a request to the run of its handler."""

import contextlib
import inspect
from collections.abc import Awaitable, Callable, Mapping, MutableMapping
from typing import Any, Generic, NamedTuple, TypeVar
from uuid import UUID

from .. import _blocking, aio
from .._base.client import BaseClient
from .._base.hold import BaseHold
from .._base.once import begin_once
from .._base.steps import Steps, awaitable, finish
from .._errors import InvalidArgument, LockLost, WatchlockError
from .._native import Claim, Command, Rules
from .._runtime.workers import log
from .._values.options import IdempotencyOptions, check_function
from .._values.results import NOT_DONE
from .answer import Answer
from .head import Head
from .run import Run

RequestT = TypeVar("RequestT")
ScopeId = str | int | UUID | None
Callback = Callable[..., Any]

_ONCE_OPTIONS = ["wait", "keep", "on_crash", "max_hold"]


class Identity(NamedTuple):
    claim: Claim
    body: bytes


class Policy(Generic[RequestT]):
    """Wherever a step raises an `Answer`, the adapter sends that and runs nothing.

    `adapt` makes `recover`, which may then be plain or async, fit to be called by the client's API.
    """

    def __init__(
        self,
        client: BaseClient[Any],
        is_async: bool,
        scope: Callback,
        options: IdempotencyOptions,
        adapt: Callable[[Callback], Callback] | None = None,
        *,
        may_await_scope: bool = False,
    ) -> None:
        if not isinstance(client, aio.Client if is_async else _blocking.Client):
            wanted = "watchlock.aio.Client" if is_async else "watchlock.Client"
            raise InvalidArgument(f"client ({type(client)}) must be a {wanted}")
        rest: dict[str, Any] = {"wait": 0, **options}
        self._once = {name: rest.pop(name) for name in _ONCE_OPTIONS if name in rest}
        self._client, self.scope, self.is_async = client, scope, is_async
        self._fingerprint, self._store = rest.pop("fingerprint", None), rest.pop("store", None)
        self._label, recover = rest.pop("label", None), rest.pop("recover", None)

        check_function("scope", scope, may_be_async=is_async or may_await_scope)
        for option, callback in (("fingerprint", self._fingerprint), ("store", self._store)):
            if callback is not None:
                check_function(option, callback)
        if not isinstance(self._label, str | None):
            check_function("label, unless it is a str,", self._label)
        if recover is not None:
            check_function("recover", recover, may_be_async=adapt is not None)
        self._recover: Any = adapt(recover) if adapt and recover else recover
        client._settings.once("options", self._once)
        self.rules = Rules(rest)
        self.header = self.rules.header

    def covers(self, method: str) -> bool:
        return self.rules.admit(method, "key", None) is not None

    def admit(self, head: Head, environ: Mapping[str, Any]) -> str | None:
        """The request's key. `None` if it passes through, as when an outer adapter has its key."""
        key = self.rules.admit(head.method, head.key, head.content_length)
        hold = environ.get("watchlock.hold")
        return None if hold and hold._state.is_open and hold.name.split(":", 2)[2] == key else key

    def identify(
        self, key: str, scope: object, request: RequestT, head: Head, body: bytes | None
    ) -> Identity:
        """`body` is `None` if something has consumed it."""
        scope, custom, label = scope_text(scope), None, None
        if scope and self._fingerprint is not None:
            custom = _bytes_of(self._fingerprint(request, body or b""))
        elif scope and body is None:
            raise InvalidArgument(
                "the request's body was read before its key was taken, so a retry cannot be told "
                "from another request; keep a copy of the body, or give the adapter a fingerprint"
            )
        if scope:
            label = _label_text(self._label(request) if callable(self._label) else self._label)
        parts = (head.method, head.origin, head.target, head.content_type, head.content_encoding)
        body, recovers = body or b"", self._recover is not None
        return Identity(self.rules.identify(key, scope, parts, body, custom, label, recovers), body)

    def begin(
        self, identity: Identity, request: RequestT, environ: MutableMapping[str, Any]
    ) -> Run:
        """Takes the key, and puts the hold in `environ`."""
        return finish(self._begin(identity, request, environ))

    async def abegin(
        self, identity: Identity, request: RequestT, environ: MutableMapping[str, Any]
    ) -> Run:
        return await awaitable(self._begin(identity, request, environ))

    def _begin(
        self, identity: Identity, request: RequestT, environ: MutableMapping[str, Any]
    ) -> Steps[Run]:
        client, claim = self._client, identity.claim
        while True:
            spec = client._settings.once(claim.key, {**self._once, **claim.options})
            hold = client._once_hold_class(client, spec, None)
            # Made first, so that no exception can leave a hold that nothing would end.
            run = Run(hold, claim.record(), self._store)
            try:
                if (stored := (yield from begin_once(hold))) is not None:
                    claim.replayed(stored)
                    continue
                environ["watchlock.hold"] = hold
                if not claim.is_recovery(hold.attempt) or (yield from self._look_up(run, request)):
                    return run
                del environ["watchlock.hold"]
                claim.not_recovered()
            except WatchlockError as error:
                if not _tries_again(identity, error):
                    raise

    def _look_up(self, run: Run, request: RequestT) -> Steps[bool]:
        """Asks `recover`, and puts the record back as it was unless that knows the outcome."""
        try:
            found = self._recover(run.hold, request)
            if self.is_async:
                found = yield from awaited(found).__await__()
        except Exception:
            log.exception("the recover callback raised, so the outcome is still unknown")
            found = None
        except BaseException:
            run.cancel()
            raise
        if found is NOT_DONE:
            try:
                run.hold.check()
            except LockLost:
                yield from _put_back(run.hold)
                raise
        elif found is None:
            yield from _put_back(run.hold)
            return False
        else:
            run.recovered = found
        return True


def _put_back(hold: BaseHold) -> Steps[None]:
    with contextlib.suppress(WatchlockError):
        yield from hold._client._run(Command.unused(hold._state))
    hold._end_span("failed")


def _tries_again(identity: Identity, error: WatchlockError) -> bool:
    try:
        return identity.claim.failed(error.code, identity.body)
    except Answer as answer:
        if answer.status == 503:
            log.warning("a request was not run, as its key could not be checked: %s", error)
        raise answer from None


async def awaited(result: object) -> object:
    """What a callback gave, whether it is plain or async."""
    return await result if inspect.isawaitable(result) else result


def off_the_loop(to_thread: Callable[..., Awaitable[object]]) -> Callable[[Callback], Callback]:
    """A plain `recover` asks a provider or a database, which would block the event loop."""

    def adapt(callback: Callback) -> Callback:
        async def call(*arguments: object) -> object:
            return await awaited(await to_thread(callback, *arguments))

        return callback if inspect.iscoroutinefunction(callback) else call

    return adapt


def scope_text(scope: object) -> str:
    """Empty for nobody."""
    if isinstance(scope, bool) or not isinstance(scope, ScopeId):
        raise InvalidArgument(f"the scope ({type(scope)}) must be a str, an int, a UUID or None")
    return "" if scope is None else scope if isinstance(scope, str) else str(scope)


def _label_text(label: object) -> str | None:
    """It may come from a header, and must not make a request fail."""
    return None if label is None else str(label).encode(errors="replace").decode()


def _bytes_of(fingerprint: object) -> bytes:
    if isinstance(fingerprint, str):
        return fingerprint.encode(errors="surrogatepass")
    if isinstance(fingerprint, bytes):
        return fingerprint
    raise InvalidArgument(f"fingerprint must give str or bytes (it gave {type(fingerprint)})")
