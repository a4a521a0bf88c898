"""What the holds of the blocking and the asyncio API have in common."""

from __future__ import annotations

from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from ._errors import InvalidArgument
from ._native import Claim, Request, Spec
from ._options import OnLost

if TYPE_CHECKING:
    from ._client import BaseClient

ClientT = TypeVar("ClientT", bound="BaseClient[Any]")

# The scopes that the running code is inside, outermost first. The engine ignores ended ones.
SCOPES: ContextVar[tuple[Claim, ...]] = ContextVar("watchlock_scopes", default=())


class BaseHold(Generic[ClientT]):
    """Made before its acquire begins, which is therefore always written as:

        try:
            ...
            return hold
        except BaseException:
            hold._claim.abandon()
            raise

    That leaves no moment at which a signal handler's exception could strand a hold.
    """

    __slots__ = (
        "__weakref__",
        "_attempt",
        "_claim",
        "_client",
        "_on_lost",
        "_spec",
        "_task",
        "_tokens",
    )

    _attempt: int
    _tokens: list[int]

    def __init__(self, client: ClientT, spec: Spec, on_lost: OnLost | None) -> None:
        self._claim = Claim()
        self._client = client
        self._spec = spec
        self._on_lost = on_lost

    @property
    def name(self) -> str:
        """The lock's name; of several, the first in sorted order."""
        return self._spec.name

    @property
    def token(self) -> int:
        """The fencing token of `name`: below 2**53, and larger than all earlier ones for it."""
        return self._tokens[0]

    @property
    def tokens(self) -> dict[str, int]:
        """The token of each name."""
        return dict(zip(self._spec.names, self._tokens, strict=True))

    @property
    def attempt(self) -> int:
        """Which run of a `once` key this is, from 1. Always 1 for a lock."""
        return self._attempt

    @property
    def held(self) -> bool:
        """Whether the lock is still held, going by the clock. It asks nothing of Redis."""
        return self._claim.is_held

    def check(self) -> None:
        """Raises `LockLost` unless the lock is `held`."""
        self._claim.check()

    def __repr__(self) -> str:
        tokens = getattr(self, "_tokens", [None])
        return f"<Hold {self.name!r} token={tokens[0]} held={self.held}>"

    def _acquiring(
        self, task: object, within: object = None, is_scope: bool = False, try_once: bool = False
    ) -> Request:
        scopes = SCOPES.get()
        if within is not None:
            if not isinstance(within, BaseHold):
                raise InvalidArgument(f"within ({within!r}) must be a hold")
            scopes += (within._claim,)
        # Kept, so that no later task or thread gets its id and passes for it.
        self._task = task
        return Request.acquire(self._claim, self._spec, scopes, id(task), is_scope, try_once)

    def _begin(self, granted: tuple[list[int], int]) -> None:
        self._tokens, self._attempt = granted
        if self._on_lost is not None:
            self._claim.listen(self._relay_of(self._on_lost))

    def _relay_of(self, on_lost: OnLost) -> OnLost:
        """What the dispatcher calls to have `on_lost` run elsewhere. It must not keep the hold."""
        raise NotImplementedError
