"""What a unit test can make happen on a `memory://` server."""

from .._runtime.client_state import ClientState
from .._values.options import Duration


class Testing:
    """Makes things happen on a `memory://` server, for all the clients that share it.

    The methods are the same for asyncio, and are not awaited.
    """

    __test__ = False

    def __init__(self, state: ClientState) -> None:
        state.native.check_testing()
        self._state = state

    def hold(self, name: str) -> None:
        """Makes a name busy for every primitive, `once` included, as if another process held it.

        That lasts until `release`. A name that is held already raises `InvalidArgument`.
        """
        self._state.native.hold(name)

    def release(self, name: str) -> None:
        """Ends what `hold` began, and lets waiters in. Any other name is left as it is."""
        self._state.native.release(name)

    def advance(self, duration: Duration) -> None:
        """Moves time ahead, by up to 366 days, without sleeping.

        Leases, waits and `keep` end, and the watchdog renews what it holds. The `lost` event of a
        hold that was lost is set when this returns.
        """
        self._state.native.advance(duration)
        self._state.process.flush()

    def lose(self, name: str) -> None:
        """Takes a name or a running `once` key from its holders, for good.

        Their `lost` events are set when this returns.
        """
        self._state.native.lose(name)
        self._state.process.flush()

    def set_outage(self, is_down: bool) -> None:
        """Begins or ends an outage, in which every request is refused and leases run on."""
        self._state.native.set_outage(is_down)
