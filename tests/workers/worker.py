"""Drives the Python binding for the tests: `worker.py blocking` or `worker.py asyncio`.

The operations are written once, as coroutines. Under the blocking API they never suspend, so a
thread runs each to its end with no event loop.
"""

import asyncio
import contextlib
import contextvars
import ctypes
import dataclasses
import datetime
import gc
import json
import math
import os
import queue
import signal
import sys
import threading
import time
import traceback
from pathlib import Path

import watchlock
import watchlock.aio

BLOCKING = sys.argv[1] == "blocking"

clients, holds, mailboxes, running = {}, {}, {}, {}
cancelled = set()
output = threading.Lock()


class BodyError(Exception):
    pass


def emit(call, **fields):
    with output:
        print(json.dumps({"id": call, **fields}, default=to_json), flush=True)


def to_json(value):
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    return dataclasses.asdict(value)


def describe_error(error):
    if isinstance(error, watchlock.Busy):
        busy = {
            field: getattr(error, field)
            for field in ("name", "holder", "waited", "waited_for_itself")
        }
        return {"code": error.code, "message": str(error), "busy": busy}
    if isinstance(error, watchlock.WatchlockError):
        return {"code": error.code, "message": str(error), "reason": getattr(error, "reason", None)}
    if isinstance(error, (KeyboardInterrupt, asyncio.CancelledError)):
        return {"code": "CANCELLED", "message": repr(error)}
    return {
        "code": "BODY" if isinstance(error, BodyError) else "UNEXPECTED",
        "message": repr(error),
    }


async def settle(value):
    return value if BLOCKING else await value


def finish(coroutine):
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return stop.value
    raise RuntimeError("a blocking operation suspended")


def spawn(coroutine):
    """Starts a thread or task that inherits the current scope."""
    if not BLOCKING:
        return asyncio.create_task(coroutine)
    thread = threading.Thread(target=contextvars.copy_context().run, args=(finish, coroutine))
    thread.start()
    return thread


async def sleep(seconds):
    if seconds:
        await settle((time if BLOCKING else asyncio).sleep(seconds))


def keep_gil(seconds):
    # PyDLL, unlike CDLL, keeps the GIL for the length of the call.
    ctypes.PyDLL(None).usleep(int(seconds * 1e6))


def stall_soon(seconds):
    """Blocks the loop, or keeps the GIL, as soon as the caller next waits."""
    if not BLOCKING:
        return asyncio.get_running_loop().call_soon(keep_gil, seconds)
    go = threading.Event()
    threading.Thread(target=lambda: go.wait() and keep_gil(seconds)).start()
    go.set()


async def scoped(lock, body):
    if BLOCKING:
        with lock as hold:
            return await body(hold)
    async with lock as hold:
        return await body(hold)


def options_of(source):
    return {key: math.nan if value == "NaN" else value for key, value in source["options"].items()}


def lock_of(request):
    spec = request["lock"]
    client, options = clients[spec["client"]], options_of(spec)
    options["on_lost"] = lambda *_: emit(request["id"], note="lost", at=time.time())
    match spec["kind"]:
        case "lock":
            return client.lock(spec["name"], **options)
        case "read" | "write" as side:
            return getattr(client.rw_lock(spec["name"], **spec.get("both", {})), side)(**options)
        case "semaphore":
            return client.semaphore(spec["name"], spec["permits"], count=spec["count"], **options)
        case "adopt":
            return client.adopt(spec["ticket"], **options)
        case "all":
            return client.lock_all(spec["names"], **options)


def keep(request, hold):
    if hold is None:
        return None
    holds[request["id"]] = hold
    tokens = dict(hold.tokens)
    return {"name": hold.name, "token": hold.token, "tokens": tokens, "attempt": hold.attempt}


async def obey(request, hold):
    """The body of a scope: serves the requests sent into it until told to leave."""
    emit(request["id"], note="entered", hold=keep(request, hold))
    if "returns" in request:
        return request["returns"][0]
    while True:
        try:
            order = await settle(mailboxes[request["id"]].get())
        except asyncio.CancelledError:
            if request.get("stubborn"):
                continue
            raise
        if order["op"] != "leave":
            start(order) if order["spawn"] else await answer(order)
        elif order.get("fail"):
            raise BodyError
        elif "number" in order:
            return [float(order["number"])]
        else:
            return object() if order.get("not_json") else order.get("value")


async def connect(request):
    def on_event(event):
        fields = ("type", "name", "token", "label", "reason", "time")
        emit(request["id"], note="event", **{field: getattr(event, field) for field in fields})

    options = options_of(request)
    if path := options.get("credentials"):
        options["credentials"] = lambda: tuple(json.loads(Path(path).read_text()))
    api = watchlock if BLOCKING else watchlock.aio
    clients[request["id"]] = api.Client(request["url"], on_event=on_event, **options)


def body_of(work, request):
    """`work(request, hold)` as a function that this API can be given."""

    async def body(hold):
        return await work(request, hold)

    return (lambda hold: finish(body(hold))) if BLOCKING else body


async def lead(request, hold):
    try:
        emit(request["id"], note="leading", token=hold.token, at=time.time())
        if request.get("fail"):
            raise BodyError
        if "returns" in request:
            return request["returns"][0]
        try:
            await settle(hold.lost.wait())
        finally:
            await sleep(request.get("linger"))
        return "stopped"
    finally:
        emit(request["id"], note="stopped", at=time.time())


async def watch(request, election):
    changes, end = election.watch(), object()
    while (leader := await settle((next if BLOCKING else anext)(changes, end))) is not end:
        emit(request["id"], note="leader", leader=leader)
        await sleep(request.get("pause"))


async def recover(request, hold):
    returns = {} if request["recover"] is True else {"returns": request["recover"]}
    found = await obey({"id": request["id"], **returns}, hold)
    return watchlock.NOT_DONE if found == "NOT_DONE" else found


async def once(request):
    function = body_of(obey, request)
    client = clients[request["client"]]
    options = options_of(request)
    if "retry_on" in options:
        options["retry_on"] = BodyError if options["retry_on"] else KeyError
    if "recover" in request:
        options["recover"] = body_of(recover, request)
    return await settle(client.once(request["key"], function, **options))


async def churn(request):
    lock = lock_of(request)
    counter = request["counter"] and Path(request["counter"])

    def record(event, task, detail):
        line = f"{event} {os.getpid()} {task} {request['label']} {detail} {time.time()}\n"
        journal.write(line.encode())

    async def take_turns(task):
        async def turn(hold):
            record("enter", task, hold.token)
            seen = counter and int(counter.read_text())
            await sleep(request["hold"])
            if counter:
                with counter.open("r+") as file:
                    file.write(str(seen + 1))
            record("leave", task, hold.token)

        rounds = 0
        while rounds != request["rounds"] and request["id"] not in cancelled:
            try:
                await scoped(lock, turn)
            except watchlock.WatchlockError as error:
                record("error", task, error.code)
                await sleep(0.05)
            rounds += 1
            await sleep(request["pause"])

    with open(request["journal"], "ab", buffering=0) as journal:
        for each in [spawn(take_turns(request["id"] * 1000 + n)) for n in range(request["tasks"])]:
            await settle(each.join() if BLOCKING else each)


async def perform(request):
    client, hold = clients.get(request.get("client")), holds.get(request.get("hold"))
    within = holds.get(request.get("within"))
    match request["op"]:
        case "hello":
            return None
        case "reset":
            for each in clients.values():
                await settle(each.close(grace=0))
            clients.clear()
            holds.clear()
        case "connect":
            await connect(request)
        case "ping":
            await settle(client.ping())
        case "stats":
            return client.stats()
        case "close":
            await settle(
                client.close(**({"grace": request["grace"]} if "grace" in request else {}))
            )
        case "acquire" | "try_acquire" as verb:
            take = getattr(lock_of(request), verb)
            if "stall" in request:
                stall_soon(request["stall"])
            return keep(request, await settle(take(within=within)))
        case "resume":
            return keep(request, await settle(lock_of(request).resume()))
        case "run" if request.get("if_free"):
            run = lock_of(request).run_if_free
            return await settle(run(body_of(obey, request), within=within))
        case "extend":
            await settle(hold.extend(request["seconds"]))
        case "detach":
            return await settle(hold.detach(*([request["keep"]] if "keep" in request else [])))
        case "current_hold":
            return (current := client.current_hold(request.get("name"))) and current.token
        case "leader" | "campaign" | "watch" as verb:
            election = client.election(request["name"], **options_of(request))
            if verb == "campaign":
                return await settle(election.run(body_of(lead, request)))
            return await (
                watch(request, election) if verb == "watch" else settle(election.leader())
            )
        case "run":
            return await scoped(lock_of(request).within(within), lambda hold: obey(request, hold))
        case "once":
            return await once(request)
        case "resolve":
            options = options_of(request)
            return await settle(client.resolve(request["key"], request["value"], **options))
        case "forget":
            return await settle(client.forget(request["key"], **options_of(request)))
        case "once_status":
            return await settle(client.once_status(request["key"]))
        case "list":
            return await settle(client.list(request["pattern"]))
        case "status":
            return await settle(lock_of(request).status())
        case "force_release":
            options = {name: request[name] for name in ("token", "foreign") if name in request}
            return await settle(lock_of(request).force_release(**options))
        case "held":
            return hold.held
        case "check":
            hold.check()
        case "reenter":
            return keep(request, await settle(hold.reenter()))
        case "release":
            await settle(hold.release())
        case "drop":
            del hold, holds[request["hold"]]
            gc.collect()
        case "block":
            emit(request["id"], note="blocking")
            keep_gil(request["seconds"])
            return hold.held
        case "churn":
            await churn(request)
        case unknown:
            raise ValueError(f"unknown op {unknown}")


class CtrlC:
    """Interrupts the main thread's call, once, and only while it is outside this file's code."""

    target = None

    @classmethod
    def press(cls, call):
        while cls.target == call:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            time.sleep(0.005)

    @classmethod
    def handle(cls, _, frame):
        # This must be quick, or the next press interrupts it, and the next one that.
        callers = traceback.walk_stack(frame)
        inside_watchlock = any("watchlock" in each.f_globals["__name__"] for each, _ in callers)
        if cls.target in cancelled and inside_watchlock:
            cls.target = None
            raise KeyboardInterrupt


async def answer(request):
    call = request["id"]
    try:
        if not BLOCKING and request["op"] != "churn":
            running[call] = asyncio.current_task()
        if call in cancelled and request["op"] != "churn":
            raise asyncio.CancelledError
        await sleep(request.get("delay"))
        outcome = {"ok": await perform(request)}
    except BaseException as error:
        outcome = {"error": describe_error(error)}
    if CtrlC.target == call:
        CtrlC.target = None
    running.pop(call, None)
    mailboxes.pop(call, None)
    emit(call, **outcome)


tasks = set()
for_main_thread = queue.SimpleQueue()


def start(request):
    if not BLOCKING:
        tasks.add(task := spawn(answer(request)))
        task.add_done_callback(tasks.discard)
    elif request.get("cancellable"):
        for_main_thread.put(request)
    else:
        spawn(answer(request))


def dispatch(request):
    if request["op"] in ("run", "once"):
        mailboxes[request["id"]] = queue.Queue() if BLOCKING else asyncio.Queue()
    if request["op"] == "cancel":
        cancelled.add(request["call"])
        CtrlC.press(request["call"])
        if task := running.get(request["call"]):
            task.cancel()
    elif "scope" in request:
        with contextlib.suppress(KeyError):
            mailboxes[request["scope"]].put_nowait(request)
    else:
        start(request)


def read_requests(handle):
    for line in sys.stdin:
        handle(json.loads(line))
    os._exit(0)


def serve_blocking():
    signal.signal(signal.SIGINT, CtrlC.handle)
    threading.Thread(target=read_requests, args=(dispatch,)).start()
    while True:
        request = for_main_thread.get()
        CtrlC.target = request["id"]
        finish(answer(request))


async def serve_asyncio():
    loop = asyncio.get_running_loop()
    await asyncio.to_thread(read_requests, lambda r: loop.call_soon_threadsafe(dispatch, r))


if __name__ == "__main__":
    serve_blocking() if BLOCKING else asyncio.run(serve_asyncio())
