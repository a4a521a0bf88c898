"""What is particular to Python in `once`."""

import tracemalloc

import pytest

import watchlock


def raising(error):
    def operation(_):
        raise error

    return operation


@pytest.mark.parametrize("retry_on", [OSError, (KeyError, OSError), [ConnectionError]])
def test_retry_on_takes_types_and_covers_their_subclasses(client, name, retry_on):
    with pytest.raises(ConnectionRefusedError):
        client.once(name, raising(ConnectionRefusedError), retry_on=retry_on)
    assert client.once(name, lambda hold: hold.attempt) == 1


@pytest.mark.parametrize("retry_on", [True, "OSError", OSError(), print, [KeyboardInterrupt]])
def test_any_other_retry_on_is_refused_before_the_run(client, name, retry_on):
    with pytest.raises(watchlock.InvalidArgument, match="retry_on"):
        client.once(name, pytest.fail, retry_on=retry_on)


@pytest.mark.parametrize("error", [StopIteration(), watchlock.LockLost("an inner lock")])
def test_the_operations_error_comes_out_as_it_is_and_is_named_later(client, name, error):
    with pytest.raises(type(error)) as raised:
        client.once(name, raising(error))
    assert raised.value is error
    with pytest.raises(watchlock.OutcomeUnknown, match=type(error).__name__):
        client.once(name, lambda _: "again")


def test_a_coroutine_has_not_run_and_so_does_not_use_up_the_key(client, name):
    async def charge():
        pass

    with pytest.raises(watchlock.InvalidArgument, match="coroutine"):
        client.once(name, lambda _: charge())
    assert client.once(name, lambda _: "charged") == "charged"


@pytest.mark.parametrize("result", ["x" * 2**25, [[0] * 4000] * 4000], ids=["text", "shared-lists"])
def test_a_huge_result_is_refused_without_being_copied(client, name, result):
    tracemalloc.start()
    try:
        with pytest.raises(watchlock.InvalidArgument, match="1 MiB"):
            client.once(name, lambda _: result)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 2**23


def test_a_dict_that_would_lose_an_entry_is_refused(client, name):
    assert client.once(name, lambda _: {1: "a", "2": "b"}) == {"1": "a", "2": "b"}
    with pytest.raises(watchlock.InvalidArgument, match="keys"):
        client.once(f"{name}-clash", lambda _: [{1: "a", "1": "b"}])


class Unspeakable(Exception):
    def __str__(self):
        raise SystemExit


@pytest.mark.parametrize("error", [Unspeakable, ValueError("\ud800"), StopIteration, SystemExit])
def test_whatever_a_callback_raises_the_key_stops_running(client, name, error):
    ends = (Exception, SystemExit)
    with pytest.raises(ends):
        client.once(name, lambda _: 1, result=watchlock.Codec(raising(error), int))
    with pytest.raises(ends):
        client.once(f"{name}-2", raising(error))
    with pytest.raises(ends):
        client.once(f"{name}-2", lambda _: 1, recover=raising(error))
    assert client.stats().held == 0
    for key in (name, f"{name}-2"):
        with pytest.raises((watchlock.OutcomeUnknown, watchlock.InvalidArgument)):
            client.once(key, lambda _: 1, wait=10)


def test_recover_and_resolve_go_through_the_codec(client, name):
    codec, down = watchlock.Codec(sorted, set), OSError("down")
    for key in (name, f"{name}-2"):
        with pytest.raises(TimeoutError):
            client.once(key, raising(TimeoutError))
    with pytest.raises(watchlock.OutcomeUnknown) as unknown:
        client.once(name, pytest.fail, recover=raising(down))
    assert unknown.value.__cause__ is down
    healed = client.once_detailed(name, pytest.fail, result=codec, recover=lambda _: {7})
    assert (healed.value, healed.replayed) == ({7}, True)
    with pytest.raises(watchlock.InvalidArgument, match="cannot be stored"):
        client.resolve(f"{name}-2", {8})
    assert client.resolve(f"{name}-2", {8}, result=codec)
    assert client.once(f"{name}-2", pytest.fail, result=codec) == {8}


def test_an_operation_cannot_end_its_hold_with_a_block(client, name):
    def operation(hold):
        with pytest.raises(watchlock.InvalidArgument, match="returning"), hold:
            pass
        return hold.held

    assert client.once(name, operation) is True
