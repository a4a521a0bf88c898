"""FastAPI's route class and `locked`, among dependencies that validate, check and commit."""

# ruff: noqa: B008

from __future__ import annotations

import asyncio
import functools
import threading
from types import SimpleNamespace
from typing import Annotated

import anyio.to_thread
import pytest
from asgi_calls import post, posted, until
from fastapi import (
    APIRouter,
    BackgroundTasks,
    Body,
    Depends,
    FastAPI,
    Form,
    Header,
    HTTPException,
    Request,
)
from fastapi.responses import EventSourceResponse, FileResponse, StreamingResponse
from pydantic import BaseModel, field_validator

import watchlock
from watchlock.fastapi import idempotent, locked

either_scope = pytest.mark.parametrize("ends_with", ["request", "function"])


@pytest.fixture
def serving(aio_client, name):
    def serving(endpoint, options=None, **route):
        route_class = idempotent(aio_client, scope=lambda: name, **options or {})
        router, app = APIRouter(route_class=route_class), FastAPI()
        router.post("/", status_code=201, **route)(endpoint)
        app.include_router(router)
        return app

    return serving


def test_a_replay_passes_every_dependency(serving):
    state = SimpleNamespace(is_revoked=False, runs=0)

    def permission():
        if state.is_revoked:
            raise HTTPException(403)

    def session():
        try:
            yield
        except HTTPException:
            raise
        except Exception:
            raise HTTPException(500) from None

    def pay(amount: Annotated[int, Form()], _=Depends(session), __=Depends(permission)):
        state.runs += 1
        return {"amount": amount}

    app = serving(pay)
    for _ in range(2):
        reply = posted(app, body=b"amount=10")
        assert (reply.status, reply.json, reply.error) == (201, {"amount": 10}, None)
    assert posted(app, body=b"amount=20").status == 422
    state.is_revoked = True
    assert (posted(app, body=b"amount=10").status, state.runs) == (403, 1)
    plain = FastAPI()
    plain.post("/", status_code=201)(pay)
    assert app.openapi() == plain.openapi()


def plain(amount: Annotated[int, Body(embed=True)], request: Request):
    return request.scope["watchlock.hold"].token


async def asynchronous(amount: Annotated[int, Body(embed=True)], request: Request):
    return plain(amount, request)


def generator(amount: Annotated[int, Body(embed=True)], request: Request):
    yield plain(amount, request)


async def async_generator(amount: Annotated[int, Body(embed=True)], request: Request):
    yield plain(amount, request)


class Callable:
    async def __call__(self, amount: Annotated[int, Body(embed=True)], request: Request):
        return plain(amount, request)


@functools.wraps(asynchronous)
def decorated(**values):
    return asynchronous(**values)


ENDPOINTS = {
    **{each.__name__: (each, {}) for each in (plain, asynchronous, generator, async_generator)},
    "object": (Callable(), {}),
    "decorated": (decorated, {}),
    "events": (generator, {"response_class": EventSourceResponse}),
    "async events": (async_generator, {"response_class": EventSourceResponse}),
}


@pytest.mark.parametrize(("endpoint", "route"), ENDPOINTS.values(), ids=ENDPOINTS)
def test_what_fails_validation_neither_takes_the_key_nor_gets_a_replay(serving, endpoint, route):
    def permission(role: Annotated[str, Header()]):
        assert role == "payer"

    app = serving(endpoint, dependencies=[Depends(permission)], **route)
    assert posted(app, body={"amount": "ten"}, role="payer").status == 422
    first, retry = (posted(app, body={"amount": 10}, role="payer") for _ in range(2))
    assert (first.status, first.is_replay, first.error) == (201, False, None)
    assert (retry.body, retry.is_replay, retry.error) == (first.body, True, None)
    without_header = posted(app, body={"amount": 10})
    assert (without_header.status, without_header.is_replay) == (422, False)


def test_a_def_endpoint_and_its_response_model_stay_off_the_loop(serving, aio_client):
    threads = []

    class Receipt(BaseModel):
        token: int

        @field_validator("token")
        @classmethod
        def load(cls, token):
            threads.append(threading.current_thread())
            return token

    def pay():
        threads.append(threading.current_thread())
        return {"token": aio_client.current_hold().token}

    assert posted(serving(pay, response_model=Receipt)).json["token"] > 0
    assert len(threads) == 2 and threading.current_thread() not in threads


def test_duplicates_that_wait_leave_threads_for_the_first_request(serving):
    has_begun, may_end = threading.Event(), threading.Event()

    def pay():
        has_begun.set()
        assert may_end.wait(30)
        return 1

    async def main():
        pool = anyio.to_thread.current_default_thread_limiter()
        pool.total_tokens = 2
        app = serving(pay, {"wait": 30}, response_model=int)
        calls = [post(app)]
        await until(has_begun.is_set)
        calls += [post(app) for _ in range(4)]
        await until(lambda: pool.borrowed_tokens == 5)
        may_end.set()
        return [(await call).status for call in calls], pool.total_tokens

    assert asyncio.run(main()) == ([201] * 5, 2)


def failing_commit(error):
    def session():
        yield
        raise error

    return session


@either_scope
@pytest.mark.parametrize(("error", "status"), [(OSError(), 500), (HTTPException(409), 409)])
def test_a_failed_commit_is_an_unknown_outcome(serving, unknown, ends_with, error, status):
    runs = []
    session = Depends(failing_commit(error), scope=ends_with)
    app = serving(lambda: runs.append(1), dependencies=[session])
    first, retry = posted(app), posted(app)
    assert (first.status, retry.status, runs, len(unknown())) == (status, status, [1], 1)


def test_a_stream_does_not_end_if_its_commit_fails(serving):
    session = Depends(failing_commit(OSError()))
    app = serving(lambda: StreamingResponse(iter([b"paid"])), dependencies=[session])
    first, retry = posted(app), posted(app)
    assert (first.body, first.is_whole, retry.status) == (b"paid", False, 500)


def test_a_file_is_sent_before_the_dependency_that_made_it_ends(serving, tmp_path):
    def receipt():
        (path := tmp_path / "receipt").write_text("paid")
        yield path
        path.unlink()

    app = serving(lambda path=Depends(receipt): FileResponse(path))
    first, retry = posted(app), posted(app)
    assert (first.body, first.is_whole, retry.body, retry.is_replay) == (b"paid", True) * 2


@either_scope
def test_a_response_with_background_tasks_is_sent_after_the_commit(serving, ends_with):
    calls, steps = [], []

    async def session():
        yield
        steps.append(("commit", bool(calls[0].sent)))

    async def mail():
        steps.append(("mail", bool(calls[0].sent)))

    async def pay(tasks: BackgroundTasks):
        tasks.add_task(mail)

    async def main():
        app = serving(pay, dependencies=[Depends(session, scope=ends_with)])
        calls.append(post(app))
        await calls[0].is_answered.wait()
        return await post(app), await calls[0]

    retry, first = asyncio.run(main())
    assert (first.status, retry.status, retry.is_replay) == (201, 201, True)
    if ends_with == "request":
        assert steps == [("mail", False), ("commit", False)]
    else:
        assert steps == [("commit", False), ("mail", True)]


@pytest.mark.parametrize("failing", ["task", "commit"])
def test_background_tasks_let_no_success_out_that_is_rolled_back(serving, unknown, failing):
    def session():
        yield
        assert failing != "commit"

    def mail():
        assert failing != "task"

    def pay(tasks: BackgroundTasks):
        tasks.add_task(mail)

    app = serving(pay, dependencies=[Depends(session)])
    first, retry = posted(app), posted(app)
    assert (first.status, first.is_whole, retry.status, len(unknown())) == (500, True, 500, 1)


@either_scope
@pytest.mark.parametrize("lock_first", [False, True], ids=["session first", "lock first"])
@pytest.mark.parametrize("has_keys", [False, True], ids=["no keys", "keys"])
def test_locked_lasts_until_the_commit(serving, aio_client, name, ends_with, lock_first, has_keys):
    table = {"total": 0}

    async def session():
        yield (changes := {})
        await asyncio.sleep(0.002)
        table.update(changes)

    async def add(changes=Depends(session, scope=ends_with)):
        changes["total"] = table["total"] + 1

    async def main():
        needs = [Depends(session, scope=ends_with), locked(aio_client.lock(name))]
        app = serving(add, dependencies=needs[:: -1 if lock_first else 1])
        calls = [post(app, key=has_keys and f"k{n}") for n in range(20)]
        return {(await call).status for call in calls}

    assert (asyncio.run(main()), table) == ({201}, {"total": 20})


def test_locked_ends_before_the_response_unless_work_is_left(aio_client, client, name):
    app, lock, seen = FastAPI(), locked(aio_client.lock(name)), []

    async def session():
        yield

    @app.post("/", dependencies=[Depends(session, scope="function")])
    def pay(tasks: BackgroundTasks, hold=lock):
        tasks.add_task(lambda: seen.append(hold.held))

    @app.post("/export")
    def export(hold=lock):
        yield hold.held

    assert (posted(app).status, seen, posted(app, "/export").json) == (200, [False], True)
    assert not client.lock(name).status().locked


def test_only_the_refusal_of_locked_itself_leaves_the_key(serving, aio_client, client, name):
    runs = []

    async def pay(hold=locked(aio_client.lock(name, wait=0))):
        runs.append(hold.name)
        raise watchlock.Busy("another lock, after the charge")

    app = serving(pay)
    with client.lock(name):
        refusal = posted(app)
    assert (refusal.status, refusal.headers["retry-after"]) == (409, "1")
    assert isinstance(posted(app).error, watchlock.Busy)
    assert (posted(app).status, runs) == (500, [name])


@pytest.mark.parametrize("lost_in", ["thread", "request", "function"])
def test_an_endpoint_that_returns_keeps_its_response_after_a_loss(
    serving, aio_client, client, name, caplog, lost_in
):
    lock, commits = locked(aio_client.lock(name)), []

    async def lose(hold):
        client.lock(name).force_release()
        await hold.lost.wait()
        await until(lambda: f"{name!r} was lost" in caplog.text)

    async def session(request: Request):
        yield
        if lost_in != "thread":
            await lose(request.state.hold)
        commits.append(1)

    unit = Depends(session, scope="request" if lost_in == "thread" else lost_in)

    def in_thread(hold=lock, _=unit):
        anyio.from_thread.run(lose, hold)
        return "paid"

    async def on_loop(request: Request, hold=lock, _=unit):
        request.state.hold = hold
        return "paid"

    app = serving(in_thread if lost_in == "thread" else on_loop)
    first, retry = posted(app), posted(app)
    assert (first.status, first.json, first.error, commits) == (201, "paid", None, [1])
    assert (retry.json, retry.is_replay) == ("paid", True)


def test_a_loss_cancels_an_async_endpoint_and_rolls_it_back(serving, aio_client, client, name):
    errors = []

    def session():
        try:
            yield
        except Exception as error:
            errors.append(type(error))
            raise

    async def pay(_=locked(aio_client.lock(name)), __=Depends(session)):
        client.lock(name).force_release()
        await asyncio.Event().wait()

    first = posted(serving(pay))
    assert (first.status, type(first.error)) == (500, watchlock.LockLost)
    assert errors == [watchlock.LockLost]


@pytest.mark.parametrize("endpoint", [plain, asynchronous])
def test_recover_gives_what_the_endpoint_would(serving, unknown, endpoint):
    def time_out(**_):
        raise HTTPException(504)

    def look_up(hold, request):
        assert threading.current_thread() is not threading.main_thread()
        return {"token": hold.attempt, "secret": request.url.path}

    class Receipt(BaseModel):
        token: int

    app = serving(functools.wraps(endpoint)(time_out), {"recover": look_up}, response_model=Receipt)
    assert (posted(app, body={"amount": 10}).status, len(unknown())) == (504, 1)
    for _ in range(2):
        retry = posted(app, body={"amount": 10})
        assert (retry.status, retry.json, unknown()) == (201, {"token": 2}, [])


def test_an_endpoint_may_call_its_own_application(serving):
    async def pay(request: Request):
        if "idempotency-key" not in request.headers:
            return "inner"
        return (await post(request.app, key=None)).json + " and outer"

    app = serving(pay)
    assert [posted(app).json for _ in range(2)] == ["inner and outer"] * 2
