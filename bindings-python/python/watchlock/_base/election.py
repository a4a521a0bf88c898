"""What the elections of the blocking and the asyncio API have in common."""

from __future__ import annotations

from typing import Any, Generic, TypeVar

from .._errors import Closed, code_of
from .._native import Command, HoldState, Seen, after_term
from .._records import Leader
from .hold import BaseHold
from .lock import BaseLock
from .steps import Steps

LockT = TypeVar("LockT", bound=BaseLock[Any])


class BaseElection(Generic[LockT]):
    def __init__(self, lock: LockT) -> None:
        self._lock = lock

    @property
    def name(self) -> str:
        """The election's name."""
        return self._lock.name

    def __repr__(self) -> str:
        return f"<Election {self.name!r}>"

    def _leader(self) -> Steps[Leader | None]:
        return self._lock._client._run(Command.leader(self._lock._spec))


class Watch:
    """Follows an election's leader, one change at a time."""

    def __init__(self, lock: BaseLock[Any]) -> None:
        self._lock = lock
        self._seen = Seen()
        self.leader: Leader | None = None

    def advance(self) -> Steps[bool]:
        """Waits for the next change. Gives false once the client is closing."""
        call = HoldState()
        command = Command.next_leader(call, self._lock._spec, self._seen)
        try:
            self.leader = leader = yield from self._lock._client._run(command)
        except Closed:
            return False
        finally:
            call.cancel()
        self._seen = self._seen.then(leader.token if leader else None)
        return True


class Term:
    """Goes around one campaign and its scope, and says whether another is to follow."""

    def __init__(self) -> None:
        self.hold: BaseHold | None = None
        self.result: Any = None
        self.is_last = False
        self._has_returned = False

    def note_return(self, result: object) -> None:
        self.result, self._has_returned = result, True

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, *__: object) -> bool:
        is_lost = self.hold is not None and self.hold._state.is_lost
        step = after_term(self.hold is not None, self._has_returned, is_lost, code_of(error))
        self.is_last = step != "campaign"
        return step != "raise"
