"""One class for each outcome that a caller treats differently."""

from typing import TYPE_CHECKING, ClassVar, Literal

if TYPE_CHECKING:
    from ._records import Holder

LossReason = Literal["expired", "lease", "max_hold", "removed", "closed", "released"]


class WatchlockError(Exception):
    """The base of every error here. `code` is stable, and the same in every language."""

    code: ClassVar[str]


class Busy(WatchlockError):
    """The lock was held for the whole wait."""

    code = "BUSY"

    name: str = ""
    """The name or `once` key; of several names, the one that was busy."""
    holder: "Holder | None" = None
    """One of its holders when Redis last refused it, if that was a watchlock client."""
    waited: float = 0.0
    """How many seconds the call took."""
    waited_for_itself: bool = False
    """Whether it was behind a hold that it is inside or was given, so that a retry may not help."""


class LockLost(WatchlockError):
    """The hold ended before it was released, so others may have got in. `reason` says why."""

    code = "LOCK_LOST"

    def __init__(self, message: str, reason: LossReason = "expired") -> None:
        # Celery's JSON backend, like others, makes an exception again from its `args` alone.
        super().__init__(message, reason)
        self.reason = reason

    def __str__(self) -> str:
        return str(self.args[0])


class Unavailable(WatchlockError):
    """Redis did not answer in time, or refused the client."""

    code = "UNAVAILABLE"


class InvalidArgument(WatchlockError, ValueError):
    """A name, an option or what the key holds makes the call impossible."""

    code = "INVALID_ARGUMENT"


class Closed(WatchlockError):
    """The client is closed."""

    code = "CLOSED"


class Mismatch(WatchlockError):
    """A `once` key was used before with another fingerprint."""

    code = "MISMATCH"


class OutcomeUnknown(WatchlockError):
    """The run of a `once` key raised or was cut short, so its effect may have happened."""

    code = "OUTCOME_UNKNOWN"


_BY_CODE = {error.code: error for error in WatchlockError.__subclasses__()}


def code_of(error: BaseException | None) -> str | None:
    """An error as the native module's rules take it. One that is not ours has ended the call."""
    if error is None:
        return None
    return error.code if isinstance(error, WatchlockError) else "CANCELLED"


def from_code(code: str, message: str, reason: LossReason | None) -> WatchlockError:
    """Makes the exception for an error of the native module."""
    return LockLost(message, reason) if reason else _BY_CODE[code](message)
