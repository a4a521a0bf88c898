"""An adapter's checked options, and the steps from a request to the run of its handler."""

import inspect
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from .. import _blocking, aio
from .._base.client import BaseClient
from .._base.once import begin_once
from .._base.steps import Steps, awaitable, finish
from .._errors import InvalidArgument, WatchlockError
from .._native import Claim, Rules
from .._runtime.workers import log
from .._values.options import IdempotencyOptions, check_function
from .answer import Answer
from .head import Head
from .run import Run

RequestT = TypeVar("RequestT")
Fingerprint = Callable[[RequestT, bytes], str | bytes]

_ONCE_OPTIONS = ["wait", "keep", "on_crash"]


class Policy(Generic[RequestT]):
    """Wherever a step raises an `Answer`, the adapter sends that and runs nothing."""

    def __init__(
        self,
        client: BaseClient[Any],
        is_async: bool,
        scope: Callable[..., object],
        fingerprint: Fingerprint[RequestT] | None,
        options: IdempotencyOptions,
    ) -> None:
        if not isinstance(client, aio.Client if is_async else _blocking.Client):
            wanted = "watchlock.aio.Client" if is_async else "watchlock.Client"
            raise InvalidArgument(f"client ({type(client)}) must be a {wanted}")
        rest: dict[str, Any] = {"wait": 0, **options}
        self._once = {name: rest.pop(name) for name in _ONCE_OPTIONS if name in rest}
        self._client = client
        self._scope, self._fingerprint, self._store = scope, fingerprint, rest.pop("store", None)
        check_function("scope", scope, may_be_async=is_async)
        for option, callback in (("fingerprint", fingerprint), ("store", self._store)):
            if callback is not None:
                check_function(option, callback)
        client._settings.once("options", self._once)
        self.rules = Rules(rest)
        self.header = self.rules.header

    def admit(self, head: Head) -> str | None:
        """The request's key, or `None` if it passes through."""
        return self.rules.admit(head.method, head.key, head.content_length)

    def scope_of(self, request: RequestT) -> object:
        return self._scope(request)

    async def ascope_of(self, request: RequestT) -> object:
        scope = self._scope(request)
        return await scope if inspect.isawaitable(scope) else scope

    def identify(
        self, key: str, scope: object, request: RequestT, head: Head, body: bytes | None
    ) -> tuple[Claim, bytes]:
        """The claim and the body. `body` is `None` if something has consumed it."""
        if not isinstance(scope, str | None):
            raise InvalidArgument(f"scope must give a str or None (it gave {type(scope)})")
        custom = None
        if scope and self._fingerprint is not None:
            custom = _bytes_of(self._fingerprint(request, body or b""))
        elif scope and body is None:
            raise InvalidArgument(
                "the request's body was read before the idempotency middleware, which cannot tell "
                "a retry from another request; move the middleware up, or give it a fingerprint"
            )
        compared = (head.method, "", head.target, head.content_type, head.content_encoding)
        body = body or b""
        return self.rules.identify(key, scope or "", compared, body, custom, None, False), body

    def begin(self, claim: Claim, body: bytes) -> Run:
        return finish(self._begin(claim, body))

    async def abegin(self, claim: Claim, body: bytes) -> Run:
        return await awaitable(self._begin(claim, body))

    def _begin(self, claim: Claim, body: bytes) -> Steps[Run]:
        client = self._client
        while True:
            spec = client._settings.once(claim.key, {**self._once, **claim.options})
            hold = client._once_hold_class(client, spec, None)
            # Made first, so that no exception can leave a hold that nothing would end.
            run = Run(hold, claim.record(), self._store)
            try:
                stored = yield from begin_once(hold)
            except WatchlockError as error:
                try:
                    if claim.failed(error.code, body):
                        continue
                except Answer as answer:
                    if answer.status == 503:
                        log.warning(
                            "a request was not run, as its key could not be checked: %s", error
                        )
                    raise answer from None
                raise
            if stored is None:
                return run
            claim.replayed(stored)


def _bytes_of(fingerprint: object) -> bytes:
    if isinstance(fingerprint, str):
        return fingerprint.encode(errors="surrogatepass")
    if isinstance(fingerprint, bytes):
        return fingerprint
    raise InvalidArgument(f"fingerprint must give str or bytes (it gave {type(fingerprint)})")
