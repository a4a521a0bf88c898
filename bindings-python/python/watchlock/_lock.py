"""What the locks of the blocking and the asyncio API have in common."""

from types import FrameType
from typing import Any, Generic, TypeVar

from ._hold import SCOPES, BaseHold, ClientT
from ._native import Claim, Spec
from ._options import OnLost

HoldT = TypeVar("HoldT", bound=BaseHold[Any])


class BaseLock(Generic[ClientT, HoldT]):
    __slots__ = ("__weakref__", "_client", "_entered", "_on_lost", "_spec")

    def __init__(self, client: ClientT, spec: Spec, on_lost: OnLost | None) -> None:
        self._client = client
        self._spec = spec
        self._on_lost = on_lost
        # The running scopes, oldest first, each with the frame that has its `with`.
        self._entered: dict[Claim, tuple[HoldT, FrameType]] = {}

    @property
    def name(self) -> str:
        """The name; of several, the first in sorted order."""
        return self._spec.name

    def __repr__(self) -> str:
        return f"<Lock {self.name!r}>"

    def _enter(self, hold: HoldT, frame: FrameType) -> None:
        self._entered[hold._claim] = (hold, frame)
        if scopes := SCOPES.get():
            # A scope that was left in another context is still listed in this one.
            scopes = tuple([claim for claim in scopes if claim.is_open])
        SCOPES.set((*scopes, hold._claim))

    def _leaving(self, frame: FrameType) -> HoldT:
        """The hold of the scope that is ending. A lock is shared, so it may have many."""
        scopes = SCOPES.get()
        innermost = self._entered.get(scopes[-1]) if scopes else None
        if innermost is not None and innermost[1] is frame:
            SCOPES.set(scopes[:-1])
            return self._entered.pop(scopes[-1])[0]

        # A generator may be resumed in another context, as FastAPI's dependencies are, and an
        # ExitStack leaves from another frame.
        entered = self._entered.copy()
        by_frame = [claim for claim, (_, opener) in entered.items() if opener is frame]
        for claim in (*reversed(by_frame), *reversed(scopes), *entered):
            if found := self._entered.pop(claim, None):
                SCOPES.set(tuple([other for other in scopes if other is not claim]))
                return found[0]
        raise RuntimeError(f"lock {self.name!r} was left without having been entered")
