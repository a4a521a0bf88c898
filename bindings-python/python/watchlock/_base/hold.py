"""What the holds of the blocking and the asyncio API have in common."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, TypeVar, cast

from .._errors import Busy, InvalidArgument, LockLost
from .._native import Command, Guarded, HoldState, Spec
from .._runtime.client_state import ClientState
from .._runtime.telemetry import HoldSpan, Telemetry
from .._values.options import Duration, OnLost
from .context import SCOPES, current_task
from .steps import Steps, awaitable

if TYPE_CHECKING:
    from typing_extensions import Self

MethodT = TypeVar("MethodT", bound=Callable[..., object])


class LockClient(Protocol):
    """What holds and locks need of their client."""

    _telemetry: Telemetry | None

    def _run(self, command: Command) -> Steps[Any]: ...
    def _state(self) -> ClientState: ...


def guarded(method: MethodT) -> MethodT:
    """Releases `self._state` if the method raises, even before its first line has run."""
    return cast(MethodT, functools.update_wrapper(Guarded(method), method))


class BaseHold:
    """Made before its acquire begins, which is therefore always written as:

        try:
            ...
            return hold
        except BaseException:
            hold._state.cancel()
            raise

    That leaves no moment at which a signal handler's exception could strand a hold.
    """

    __slots__ = (
        "__weakref__",
        "_attempt",
        "_client",
        "_on_lost",
        "_span",
        "_spec",
        "_state",
        "_task",
        "_tokens",
    )

    _is_async: ClassVar[bool]
    _current_task: ClassVar[Callable[[], Any]] = staticmethod(current_task)
    _attempt: int
    _tokens: tuple[int, ...]

    def __init__(self, client: LockClient, spec: Spec, on_lost: OnLost | None) -> None:
        self._state = HoldState()
        self._client = client
        self._spec = spec
        self._on_lost = on_lost
        self._span: HoldSpan | None = None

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
        return self._state.is_held

    def check(self) -> None:
        """Raises `LockLost` unless the lock is `held`."""
        self._state.check()

    def __repr__(self) -> str:
        tokens = getattr(self, "_tokens", [None])
        return f"<Hold {self.name!r} token={tokens[0]} held={self.held}>"

    def _acquiring(
        self, within: BaseHold | None, is_scope: bool, try_once: bool = False
    ) -> Command:
        # Kept, so that no later task or thread gets its id and passes for it.
        self._task = task = type(self)._current_task()
        outer = None if within is None else within._state
        return Command.acquire(
            self._state, self._spec, SCOPES.get(), outer, id(task), is_scope, try_once
        )

    def _wait(self, command: Command) -> Any:
        """Makes the call that acquires this hold. Under asyncio these steps can be awaited."""
        steps, telemetry = self._client._run(command), self._client._telemetry
        return steps if telemetry is None else awaitable(telemetry.follow_wait(self, steps))

    def _end_span(self, aim: str, error: BaseException | None = None) -> None:
        if self._span is not None:
            self._span.end(aim, error)

    def _take(self, command: Command) -> Steps[Self]:
        try:
            self._begin((yield from self._wait(command)))
            return self
        except BaseException:
            self._state.cancel()
            raise

    def _acquire(self, within: BaseHold | None) -> Steps[Self]:
        return self._take(self._acquiring(within, is_scope=False))

    def _try_acquire(self, within: BaseHold | None) -> Steps[Self | None]:
        try:
            return (yield from self._take(self._acquiring(within, is_scope=False, try_once=True)))
        except Busy:
            return None

    def _reenter(self) -> Steps[Self]:
        hold = type(self)(self._client, self._spec, self._on_lost)
        return hold._take(Command.reenter(hold._state, self._state))

    def _extend(self, duration: Duration) -> Steps[None]:
        return self._client._run(Command.extend(self._state, duration))

    def _detach(self, keep: Duration) -> Steps[str]:
        call = HoldState()
        command = Command.detach(call, self._state, keep)
        is_refused = False
        try:
            ticket: str = yield from self._client._run(command)
            self._end_span(command.aim)
            return ticket
        except BaseException as error:
            is_refused = isinstance(error, InvalidArgument)
            self._end_span(command.aim, error)
            raise
        finally:
            call.cancel()
            if not is_refused:
                self._state.release_in_background()

    def _release(self, error_type: type[BaseException] | None = None) -> Steps[None]:
        """An error that is already on its way out of a block goes before `LockLost`."""
        try:
            # A coroutine that is being closed cannot wait.
            if not (error_type is GeneratorExit and self._is_async):
                yield from self._client._run(Command.release(self._state))
        except LockLost as loss:
            self._end_span("released", loss)
            if error_type is None:
                raise
        finally:
            self._state.release_in_background()
            if self._span is not None:
                self._span.end("released")

    def _begin(self, granted: tuple[tuple[int, ...], int]) -> None:
        self._tokens, self._attempt = granted
        if self._on_lost is not None:
            self._state.listen(self._relay_of(self._on_lost))

    def _relay_of(self, on_lost: OnLost) -> OnLost:
        """What the dispatcher calls to have `on_lost` run elsewhere. It must not keep the hold."""
        raise NotImplementedError
