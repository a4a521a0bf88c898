"""`client.testing`, in both APIs."""

import asyncio
import math
from datetime import timedelta

import pytest

import watchlock
import watchlock.aio


@pytest.fixture
def url(request):
    return f"memory://{request.node.nodeid}"


@pytest.mark.parametrize("key", ["a b/[ç] #1?", "a b/[ç] #2?"])
def test_a_node_id_names_a_server_of_its_own(url, key):
    watchlock.Client(url).testing.hold("a")
    assert watchlock.Client(url).lock("a").try_acquire() is None


def test_a_loss_is_signalled_when_lose_or_advance_returns(url):
    client, testing = watchlock.Client(url), watchlock.Client(url).testing
    for round_ in range(50):
        removed, leased = client.lock("a").acquire(), client.lock(f"{round_}", lease=600).acquire()
        signals = removed.lost, leased.lost
        testing.lose("a")
        assert [signal.is_set() for signal in signals] == [True, False]
        testing.advance(timedelta(minutes=10))
        assert signals[1].is_set()
        for hold in (removed, leased):
            with pytest.raises(watchlock.LockLost):
                hold.release()


def test_waits_end_without_sleeping_in_asyncio(url):
    async def main():
        async with watchlock.aio.Client(url) as client, client.lock("kept") as kept:
            client.testing.hold("a")
            hasty, patient = (
                asyncio.create_task(client.lock("a", wait=wait).acquire()) for wait in (600, 6000)
            )
            await asyncio.sleep(0)
            client.testing.advance(601)
            with pytest.raises(watchlock.Busy):
                await hasty
            assert kept.held and not patient.done()
            client.testing.release("a")
            await (await patient).release()

    asyncio.run(main())


@pytest.mark.parametrize("duration", [-1, "1", None, math.nan, math.inf, timedelta(days=367)])
def test_a_bad_duration_is_refused(url, duration):
    with pytest.raises(watchlock.InvalidArgument, match="duration"):
        watchlock.Client(url).testing.advance(duration)
