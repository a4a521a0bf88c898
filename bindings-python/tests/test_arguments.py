"""Python's own ways of passing something wrong. The conformance suite has the rest."""

import asyncio
import pickle
from datetime import timedelta
from fractions import Fraction

import pytest
from celery import Celery

import watchlock
from watchlock import InvalidArgument


async def coroutine(*_):
    pass


def generator(*_):
    yield


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"wait": True}, r"wait \(True\)"),
        ({"wait": "5"}, r"wait \('5'\)"),
        ({"wait": 10**400}, r"wait \(10+\.\.\.\)"),
        ({"lease": timedelta(seconds=-1)}, r"lease \(datetime.timedelta\(days=-1"),
        ({"lease": float("inf")}, "infinity"),
        ({"reentrant": "no"}, r"reentrant \('no'\)"),
        ({"on_lost": 3}, "on_lost"),
        ({"on_lost": coroutine}, "must not be async"),
        ({"timeout": 3}, "unknown option 'timeout'; use wait .* or lease"),
        ({"blocking_timeout": 3}, "use wait"),
        ({"max_hld": 3}, r"did you mean max_hold\?"),
        ({"colour": 3}, "the options here are wait, "),
    ],
)
def test_a_bad_lock_option_is_named(client, options, message):
    for make in (client.lock, lambda name, **options: client.rw_lock(name).write(**options)):
        with pytest.raises(InvalidArgument, match=message):
            make("name", **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda client: client.lock(42), r"name \(42\)"),
        (lambda client: client.lock(b"a"), r"name \(b'a'\)"),
        (lambda client: client.lock("\ud800"), "valid Unicode"),
        (lambda client: client.rw_lock(""), "empty"),
        (lambda client: client.lock_all("abc"), r"names \('abc'\)"),
        (lambda client: client.lock_all(None), r"names \(None\)"),
        (lambda client: client.lock_all(["a", 1]), r"name \(1\)"),
        (lambda client: client.semaphore("a", -1), r"permits \(-1\)"),
        (lambda client: client.semaphore("a", 2**32), r"permits \(4294967296\)"),
        (lambda client: client.semaphore("a", 2, count=1.5), r"count \(1.5\)"),
        (lambda client: client.lock("a").acquire(within="a"), r"within \('a'\)"),
        (lambda client: client.lock("a").force_release(token="7"), r"token \('7'\)"),
        (lambda client: client.lock("a")(coroutine), "must not be async"),
        (lambda client: client.lock("a")(generator), "generator"),
        (lambda client: client.once("a", None), "callable"),
        (lambda client: client.once("a", coroutine), "must not be async"),
        (lambda client: client.once("a", print, fingerprint={}), "fingerprint"),
        (lambda client: client.close(grace=-1), r"grace \(-1\)"),
        (lambda client: client.testing, "memory://"),
    ],
)
def test_a_bad_argument_is_named_and_nothing_is_written(client, redis, call, message):
    with pytest.raises(InvalidArgument, match=message):
        call(client)
    assert redis.keys() == []
    client.ping()


@pytest.mark.parametrize(
    ("url", "options"),
    [
        (b"redis://:hunter2@127.0.0.1:1", {}),
        ("redis://127.0.0.1:1", {"credentials": "hunter2"}),
        ("redis://127.0.0.1:1", {"password": "hunter2"}),
        ("redis://:hunter2@127.0.0.1:1", {"credentials": str}),
        ("redis://:hunter2@127.0.0.1:1", {"credentials_refresh": 5}),
        ("redis://:hunter2@127.0.0.1:1", {"on_event": coroutine}),
        ("redis://:hunter2@127.0.0.1:1", {"replicas": -1}),
    ],
)
def test_a_bad_client_is_refused_without_showing_its_password(url, options):
    with pytest.raises(InvalidArgument) as refusal:
        watchlock.Client(url, **options)
    assert "hunter2" not in str(refusal.value)


def test_an_asyncio_lock_decorates_only_async_functions(aio_client):
    with pytest.raises(InvalidArgument, match="must be async"):
        aio_client.lock("a")(print)


def test_a_blocking_lock_refuses_an_async_function_behind_a_plain_one(client, name):
    with pytest.raises(InvalidArgument, match="gave a coroutine"):
        client.lock(name)(lambda: asyncio.sleep(0))()
    assert not client.lock(name).status().locked


@pytest.mark.parametrize("lease", [90, 90.0, timedelta(minutes=1.5), Fraction(180, 2)])
def test_a_duration_is_seconds_or_a_timedelta(client, name, lease):
    with client.lock(name, lease=lease):
        assert 60 < client.lock(name).status().time_left <= 90


@pytest.mark.parametrize("result", [float("nan"), {1, 2}, "\ud800", b"bytes"], ids=ascii)
def test_a_result_that_other_languages_could_not_read_is_refused(client, name, result):
    for operation in (lambda _: result, lambda _: "would be fine"):
        with pytest.raises(InvalidArgument, match=name):
            client.once(name, operation)


def test_the_first_caller_also_gets_the_result_through_json(client, aio_client, name):
    assert client.once(name, lambda _: {1: (2, 3)}, fingerprint="é") == {"1": [2, 3]}
    again = aio_client.once(name, pytest.fail, fingerprint="é".encode())
    assert asyncio.run(again) == {"1": [2, 3]}


def test_errors_can_be_sent_to_another_process():
    error = pickle.loads(pickle.dumps(watchlock.LockLost("gone", "removed")))
    assert (str(error), error.code, error.reason) == ("gone", "LOCK_LOST", "removed")


def test_the_reason_for_a_loss_survives_celerys_json_backend():
    with Celery(backend="cache+memory://") as app:
        assert app.backend.serializer == "json"
        app.backend.mark_as_failure("task", watchlock.LockLost("gone", "removed"))
        error = app.AsyncResult("task").result
    assert (type(error), str(error), error.reason) == (watchlock.LockLost, "gone", "removed")


@pytest.mark.parametrize("name_of", [str, lambda _: "same"], ids=["distinct", "repeated"])
def test_lock_all_stops_reading_names_at_the_limit(client, name_of):
    numbers = iter(range(1_100_000))
    with pytest.raises(watchlock.InvalidArgument, match="names"):
        client.lock_all(map(name_of, numbers))
    assert next(numbers, None) is not None
