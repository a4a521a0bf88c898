"""What the locks of the blocking and the asyncio API have in common."""

from __future__ import annotations

from types import FrameType
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar

from .._errors import InvalidArgument
from .._native import Command, Spec, pair_with_exit
from .._records import Status
from .._values.options import OnLost
from .context import SCOPES, open_scope
from .hold import BaseHold, LockClient
from .steps import Steps

if TYPE_CHECKING:
    from typing_extensions import Self

HoldT = TypeVar("HoldT", bound=BaseHold)


class Place(NamedTuple):
    """Where a scope is entered or left by hand. Only a frame's own thread may read it."""

    frame: FrameType
    caller: FrameType | None
    wrapper: object
    """A method's instance, whatever it calls that. Without one, the frame itself."""

    @classmethod
    def of(cls, frame: FrameType) -> Place:
        code = frame.f_code
        wrapper = frame.f_locals.get(code.co_varnames[0], frame) if code.co_argcount else frame
        return cls(frame, frame.f_back, wrapper)


class BaseLock(Generic[HoldT]):
    __slots__ = (
        "__weakref__",
        "_client",
        "_on_lost",
        "_spec",
        "_tries_once",
        "_unpaired",
        "_within",
    )

    _hold_class: type[HoldT]

    def __init__(self, client: LockClient, spec: Spec, on_lost: OnLost | None) -> None:
        self._client = client
        self._spec = spec
        self._on_lost = on_lost
        self._tries_once = False
        self._within: BaseHold | None = None
        # The scopes whose `__enter__` was called by hand, oldest first.
        self._unpaired: dict[HoldT, Place] = {}

    @property
    def name(self) -> str:
        """The name; of several, the first in sorted order."""
        return self._spec.name

    def within(self, hold: BaseHold | None) -> Self:
        """The same lock, which re-enters `hold` from any thread or task. `None` adds nothing."""
        lock = type(self)(self._client, self._spec, self._on_lost)
        lock._within = self._outer(hold)
        return lock

    def __repr__(self) -> str:
        return f"<Lock {self.name!r}>"

    def _new_hold(self) -> HoldT:
        return self._hold_class(self._client, self._spec, self._on_lost)

    def _outer(self, within: object) -> BaseHold | None:
        """The hold that a call re-enters: the one that it was given, or else the lock's."""
        if within is None:
            return self._within
        if not isinstance(within, BaseHold):
            raise InvalidArgument(f"within ({within!r}) must be a hold")
        return within

    def _trying_once(self, within: BaseHold | None) -> Self:
        """The same lock, whose scopes make one attempt."""
        lock = self.within(within)
        lock._tries_once = True
        return lock

    def _resume(self) -> Steps[HoldT | None]:
        hold = self._hold_class(self._client, self._spec.resuming(), self._on_lost)
        return hold._try_acquire(self._within)

    def _status(self) -> Steps[Status]:
        return self._client._run(Command.status(self._spec))

    def _force_release(self, token: int | None, foreign: bool) -> Steps[bool]:
        return self._client._run(Command.force_release(self._spec, token, foreign))

    def _entering(self, hold: HoldT, frame: FrameType) -> tuple[Command, Place | None]:
        """The call that acquires for a scope, and the place if that is entered by hand."""
        # A frame that has entered by hand may have looked up the exit for that earlier scope.
        is_by_hand = self._unpaired and any(
            p.frame is frame for p in self._unpaired.copy().values()
        )
        is_paired = not is_by_hand and pair_with_exit(self, hold, hold._state, frame)
        command = hold._acquiring(self._within, True, self._tries_once)
        return command, None if is_paired else Place.of(frame)

    def _open(
        self, hold: HoldT, granted: tuple[tuple[int, ...], int], opener: Place | None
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
        entered, here = self._unpaired.copy(), Place.of(frame)
        wrapped = [hold for hold, place in entered.items() if place.wrapper is here.wrapper]
        own = (
            [hold for hold, place in entered.items() if place.frame is frame]
            # A wrapper may itself be shared, by `with` blocks in many frames.
            or [hold for hold in wrapped if here.caller and entered[hold].caller is here.caller]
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
