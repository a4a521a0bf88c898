"""What the locks of the blocking and the asyncio API have in common."""

from __future__ import annotations

from types import FrameType
from typing import TYPE_CHECKING, Generic, TypeVar

from .._native import Command, Spec, pair_with_exit
from .._records import Status
from .._values.options import OnLost
from .context import SCOPES, open_scope
from .hold import BaseHold, LockClient
from .steps import Steps

if TYPE_CHECKING:
    from typing_extensions import Self

HoldT = TypeVar("HoldT", bound=BaseHold)


class BaseLock(Generic[HoldT]):
    __slots__ = ("__weakref__", "_client", "_on_lost", "_spec", "_tries_once", "_unpaired")

    _hold_class: type[HoldT]

    def __init__(self, client: LockClient, spec: Spec, on_lost: OnLost | None) -> None:
        self._client = client
        self._spec = spec
        self._on_lost = on_lost
        self._tries_once = False
        # The scopes whose `__enter__` was called by hand, oldest first, with the calling frames.
        self._unpaired: dict[HoldT, FrameType] = {}

    @property
    def name(self) -> str:
        """The name; of several, the first in sorted order."""
        return self._spec.name

    def __repr__(self) -> str:
        return f"<Lock {self.name!r}>"

    def _new_hold(self) -> HoldT:
        return self._hold_class(self._client, self._spec, self._on_lost)

    def _trying_once(self) -> Self:
        """The same lock, whose scopes make one attempt."""
        lock = type(self)(self._client, self._spec, self._on_lost)
        lock._tries_once = True
        return lock

    def _status(self) -> Steps[Status]:
        return self._client._run(Command.status(self._spec))

    def _force_release(self, token: int | None, foreign: bool) -> Steps[bool]:
        return self._client._run(Command.force_release(self._spec, token, foreign))

    def _entering(self, hold: HoldT, frame: FrameType) -> tuple[Command, FrameType | None]:
        """The call that acquires for a scope, and the frame if that enters by hand."""
        opener = None if pair_with_exit(hold, hold._state, frame) else frame
        return hold._acquiring(None, True, self._tries_once), opener

    def _open(
        self, hold: HoldT, granted: tuple[tuple[int, ...], int], opener: FrameType | None
    ) -> None:
        """Opens the scope. The caller cancels the hold if this raises."""
        hold._begin(granted)
        open_scope(hold._state, hold)
        if opener is not None:
            self._unpaired[hold] = opener

    def _exit(self, hold: HoldT, kind: type[BaseException] | None) -> object:
        """Closes a scope and releases its hold, and gives what `__exit__` or `__aexit__` should."""
        raise NotImplementedError

    def _take_unpaired(self, frame: FrameType) -> HoldT:
        """The hold that a call of `__exit__` by hand means, as from a wrapper's own `__exit__`."""
        entered, wrapper = self._unpaired.copy(), _first_argument(frame)
        wrapped = [hold for hold, opener in entered.items() if _first_argument(opener) is wrapper]
        caller = frame.f_back
        own = (
            [hold for hold, opener in entered.items() if opener is frame]
            # A wrapper may itself be shared, by `with` blocks in many frames.
            or [hold for hold in wrapped if caller is not None and entered[hold].f_back is caller]
            or [hold for hold in wrapped or entered if hold._state in SCOPES.get()]
        )
        if not own and len(wrapped or entered) != 1:
            raise RuntimeError(
                f"lock {self.name!r} was left by code that did not enter it; to pass a hold on, "
                "use an ExitStack or acquire()"
            )
        hold = (own or wrapped or list(entered))[-1]
        del self._unpaired[hold]
        return hold


def _first_argument(frame: FrameType) -> object:
    """A method's instance, whatever it calls that. Without one, the frame itself."""
    code = frame.f_code
    return frame.f_locals.get(code.co_varnames[0], frame) if code.co_argcount else frame
