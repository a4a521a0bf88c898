"""Locks whose names come from a call's arguments, and what else only Python has."""

import asyncio
import dataclasses
import datetime
import decimal
import enum
import inspect
import pathlib
import sys
import uuid

import pydantic
import pytest

import watchlock
from harness import eventually
from watchlock import Busy, InvalidArgument


@dataclasses.dataclass
class Order:
    id: int


def test_the_name_comes_from_the_arguments(client):
    @client.locked("{{shop}}:{order.id}:{lines[0]}:{region}", wait=0)
    def ship(order, lines, *, region="eu"):
        return client.current_hold().name

    assert ship(Order(7), ["a"]) == "{shop}:7:a:eu"
    assert ship(lines=["b"], order=Order(8), region="{x}") == "{shop}:8:b:{x}"
    assert list(inspect.signature(ship).parameters) == ["order", "lines", "region"]
    with client.lock("{shop}:7:a:eu").acquire(), pytest.raises(Busy):
        ship(Order(7), ["a"])
    assert client.current_hold() is None


def test_the_name_may_come_from_a_callable_under_asyncio(aio_client):
    @aio_client.locked(lambda first, second: f"pair:{min(first, second)}")
    async def match(first, second):
        return aio_client.current_hold().name

    assert asyncio.run(match(9, second=4)) == "pair:4"


@pytest.mark.parametrize("template", ["a:{customer}", "a:{}", "a:{0}", "a:{customer_id", 42])
def test_a_bad_template_is_refused_when_decorating(client, template):
    with pytest.raises(InvalidArgument, match="name"):
        client.locked(template)(lambda customer_id: None)


def test_bad_options_and_functions_are_refused_when_decorating(client, aio_client):
    async def later(key):
        pass

    with pytest.raises(InvalidArgument, match="timeout"):
        client.locked("{key}", timeout=1)(lambda key: None)
    with pytest.raises(InvalidArgument, match="must not be async"):
        client.locked("{key}")(later)
    with pytest.raises(InvalidArgument, match="must be async"):
        aio_client.locked("{key}")(lambda key: None)


class Cart(pydantic.BaseModel):
    items: set[str]


class Code:
    def __str__(self):
        return "A-7"


Colour = enum.Enum("Colour", {"RED": "red"})
Size = enum.IntEnum("Size", {"SMALL": 1})


def name_of(client, template, value):
    return client.locked(template)(lambda value: client.current_hold().name)(value)


@pytest.mark.parametrize("template", ["{value}", "{value!s}", "{value!r}"])
@pytest.mark.parametrize(
    "value",
    [
        *(object(), [object()], ("a", {"b", "c"}), {"a", "b"}, frozenset("ab"), {"a": 1, "b": 2}),
        *(name_of, (each for each in "ab"), Order({"a", "b"}), Cart(items={"a", "b"})),
    ],
    ids=lambda value: type(value).__name__,
)
def test_an_argument_whose_text_differs_between_processes_is_refused(client, template, value):
    with pytest.raises(InvalidArgument, match=f"{type(value).__name__}, .* attributes"):
        name_of(client, template, value)


def test_an_argument_whose_text_is_fixed_names_the_lock_as_format_does(client):
    day = datetime.datetime(2027, 1, 2, tzinfo=datetime.timezone.utc)
    for value in [
        *(
            "é",
            b"a",
            7,
            1.5,
            True,
            None,
            uuid.UUID(int=7),
            decimal.Decimal("1.50"),
            day,
            day.date(),
        ),
        *(pathlib.PurePosixPath("a/b"), Colour.RED, Size.SMALL, ("eu", 7), [1, [2]]),
    ]:
        assert name_of(client, "{value}", value) == format(value)
    assert name_of(client, "{value:%Y-%m}", day) == "2027-01"


def test_a_classs_own_text_is_taken_only_when_the_template_says_so(client):
    with pytest.raises(InvalidArgument, match=r"\{field!s\}"):
        name_of(client, "{value}", Code())
    assert name_of(client, "{value!s}", Code()) == "A-7"


def test_an_enum_that_pythons_print_differently_never_gives_a_second_name(client):
    member = enum.Enum("Kind", {"GIFT": "gift"}, type=str).GIFT
    assert name_of(client, "{value.value}", member) == "gift"
    if sys.version_info < (3, 11):
        assert name_of(client, "{value}", member) == "gift"
    else:
        with pytest.raises(InvalidArgument, match="value"):
            name_of(client, "{value}", member)


def test_an_annotation_that_only_a_checker_can_resolve_is_never_evaluated(client, aio_client):
    source = """
def ship(order_id: int, order: Unknown = None) -> Unknown:
    return client.current_hold().name

async def later(order_id: int, order: Unknown = None) -> Unknown:
    return aio_client.current_hold().name
"""
    # Such annotations need this import only before 3.14.
    future = "from __future__ import annotations" * (sys.version_info < (3, 14))
    exec(future + source, module := {"client": client, "aio_client": aio_client})
    ship, later = module["ship"], module["later"]
    assert client.locked("order:{order_id}")(ship)(7) == "order:7"
    assert client.lock("{shop}:all")(ship)(7) == "{shop}:all"
    assert asyncio.run(aio_client.locked("order:{order_id}")(later)(7)) == "order:7"
    assert asyncio.run(aio_client.lock("{shop}:all")(later)(7)) == "{shop}:all"


def test_a_fixed_name_that_looks_like_a_template_is_refused(client, aio_client):
    async def later(customer_id):
        pass

    with pytest.raises(InvalidArgument, match=r"client\.locked"):
        client.lock("customer:{customer_id}")(lambda customer_id: None)
    with pytest.raises(InvalidArgument, match=r"client\.locked"):
        aio_client.lock("customer:{customer_id}")(later)
    for tagged in ["{billing}:report", "{customer_id:1}:report"]:
        assert client.lock(tagged)(lambda customer_id: client.current_hold().name)(1) == tagged


def test_a_busy_lock_inside_run_if_free_is_not_taken_for_a_skip(client, name):
    with client.lock(f"{name}-inner").acquire(), pytest.raises(Busy):
        client.lock(name).run_if_free(lambda _: client.lock(f"{name}-inner", wait=0).acquire())


def test_the_loss_of_another_lock_ends_a_leaders_run(client, name):
    def lead(_):
        raise watchlock.LockLost("another lock")

    with pytest.raises(watchlock.LockLost, match="another"):
        client.election(name).run(lead)


def test_a_cancelled_watch_stops_asking(aio_client, redis, name):
    async def main():
        changes = aio_client.election(name).watch()
        assert await anext(changes) is None
        waiting = asyncio.ensure_future(anext(changes))
        await asyncio.to_thread(eventually, lambda: redis.pubsub_channels(name))
        waiting.cancel()
        await asyncio.to_thread(eventually, lambda: not redis.pubsub_channels(name))

    asyncio.run(main())
