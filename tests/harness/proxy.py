"""A TCP proxy that understands the Redis protocol and misbehaves on demand.

    fault = proxy.hold(reply("acquire"))    # the next acquire runs, but its reply is kept back
    fault.wait()                            # ...until that has happened
    fault.lift()                            # ...and now the reply goes on

As on a real network, a connection's bytes stay in order: whatever follows a delayed frame waits
behind it, and a request that was kept back still arrives after its sender has hung up.
"""

import asyncio
import collections
import contextlib
import socket
import threading
import time
from dataclasses import dataclass

from .resp import Command, read_frame
from .server import HOST, free_port
from .waiting import PATIENCE, eventually

_PING = b"*1\r\n$4\r\nPING\r\n"
_MESSAGES = (b"message", b"smessage", b"pmessage")
_CONFIRMATIONS = tuple(p + s for p in (b"", b"s", b"p") for s in (b"subscribe", b"unsubscribe"))


def request(*what):
    """Matches a request on its way to Redis; with no arguments, every request.

    Each of `what` is a script's verb ("renew"), a command's name ("WAIT") or a predicate on a
    `Command`.
    """
    return lambda stage, command: stage == "request" and _is_one_of(command, what)


def reply(*what):
    """Matches the reply to such a request, which Redis has therefore run."""
    return lambda stage, command: stage == "reply" and _is_one_of(command, what)


def message():
    """Matches a pub/sub message on its way to a subscriber."""
    return lambda stage, _: stage == "message"


def _is_one_of(command, what):
    return not what or any(
        each(command) if callable(each) else each in (command.name, command.verb) for each in what
    )


class Fault:
    """A rule that strikes the next `times` matching frames, or all of them if that is None."""

    def __init__(self, loop, action, matches, times, detail=None):
        self.action, self.matches, self.times, self.detail = action, matches, times, detail
        self.hits = 0
        self.active = True
        self.lifted = asyncio.Event()
        self._loop = loop

    def strikes(self, stage, command):
        if self.active and self.hits != self.times and self.matches(stage, command):
            self.hits += 1
            return True
        return False

    def wait(self, hits=1, timeout=PATIENCE):
        """Blocks until the fault has struck that often."""
        eventually(lambda: self.hits >= hits, timeout, what=f"the {self.action} fault")

    def lift(self):
        """Ends the fault, and sends on whatever it kept back."""
        self.active = False
        self._loop.call_soon_threadsafe(self.lifted.set)


class Proxy:
    """Listens on `url` and forwards to the server on `upstream_port`."""

    def __init__(self, upstream_port):
        self.upstream_port = upstream_port
        self.port = free_port()
        self.url = f"redis://{HOST}:{self.port}"
        #: Every request seen so far.
        self.commands = []
        #: The connections that are open now, how many there have been, and the most at once.
        self.links = set()
        self.links_opened = 0
        self.most_links = 0
        #: Seconds of silence after which a connection is discarded without a word to the client.
        self.idle_timeout = None
        self.links_discarded = 0
        self._faults = []
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self.accept()

    def delay(self, matches, seconds, times=1):
        """Passes the frame on late."""
        return self._add("delay", matches, times, seconds)

    def hold(self, matches, times=1):
        """Keeps the frame back until the fault is lifted."""
        return self._add("hold", matches, times)

    def drop(self, matches, times=1):
        """Loses a message. Losing a request or reply silences its connection for good."""
        return self._add("drop", matches, times)

    def cut(self, matches, times=1):
        """Closes the frame's connection instead of passing it on."""
        return self._add("cut", matches, times)

    def reject(self, matches, error, times=1):
        """Answers with `error`. A request rejected in this way never reaches Redis."""
        return self._add("reject", matches, times, f"-{error}\r\n".encode())

    def answer(self, matches, text, times=1):
        """Like `reject`, but with `text` for a reply."""
        return self._add("reject", matches, times, f"${len(text)}\r\n{text}\r\n".encode())

    def edit(self, matches, change, times=None):
        """Passes on `change(text)` in place of a reply that is a text."""
        return self._add("edit", matches, times, change)

    def black_hole(self):
        """Lets nothing through, on old connections or new, until the fault is lifted."""
        return self.hold(lambda *_: True, times=None)

    def cut_all(self):
        """Closes every open connection."""
        self._run(self._cut_all())

    def refuse(self):
        """Acts as a server that is down, until `accept`."""
        self._loop.call_soon_threadsafe(self._listener.close)
        self.cut_all()

    def accept(self):
        self._listener = self._run(asyncio.start_server(self._serve, HOST, self.port))

    def heal(self):
        """Ends every fault."""
        self.idle_timeout = None
        for fault in self._faults:
            fault.lift()
        if not self._listener.is_serving():
            self.accept()

    def count(self, *what):
        """How many such requests have been seen; `what` is as for `request`."""
        return sum(_is_one_of(command, what) for command in list(self.commands))

    def wait_for_wake_channel(self, redis):
        """Blocks until a client of this proxy would be told of a hand-off. That goes to the
        client's own channel, which may be subscribed after those of the name."""

        def is_subscribed():
            asked = {each.args[0] for each in list(self.commands) if each.name == "SUBSCRIBE"}
            return asked.intersection(redis.pubsub_channels("watchlock:wake:*"))

        eventually(is_subscribed, what="the subscription")

    def close(self):
        self.refuse()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def fault_for(self, stage, command):
        return next((fault for fault in self._faults if fault.strikes(stage, command)), None)

    def _add(self, *rule):
        self._faults.append(Fault(self._loop, *rule))
        return self._faults[-1]

    def _run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _cut_all(self):
        while tasks := asyncio.all_tasks() - {asyncio.current_task()}:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)

    async def _serve(self, reader, writer):
        link = _Link(self)
        self.links.add(link)
        self.links_opened += 1
        self.most_links = max(self.most_links, len(self.links))
        try:
            with contextlib.suppress(OSError, asyncio.CancelledError):
                await link.serve(reader, writer)
        finally:
            self.links.discard(link)
            writer.close()


@dataclass
class _Unanswered:
    command: Command
    replies: int
    substitute: bytes | None = None


class _Link:
    """One client connection and its connection to the server."""

    def __init__(self, proxy):
        self._proxy = proxy
        self._unanswered = collections.deque()
        self._subscriber = False
        self._silent = False
        self._last_traffic = time.monotonic()

    async def serve(self, from_client, to_client):
        address = (HOST, self._proxy.upstream_port)
        from_server, to_server = await asyncio.open_connection(*address, family=socket.AF_INET)
        requests, replies = asyncio.Queue(), asyncio.Queue()
        readers = [
            asyncio.create_task(self._read(from_client, self._on_request, requests)),
            asyncio.create_task(self._read(from_server, self._on_reply, replies)),
        ]
        writers = [
            asyncio.create_task(self._write(requests, to_server)),
            asyncio.create_task(self._write(replies, to_client)),
        ]
        try:
            await asyncio.wait(writers, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in readers + writers:
                task.cancel()
            to_server.close()

    async def _read(self, reader, inspect, queue):
        with contextlib.suppress(OSError, asyncio.IncompleteReadError):
            while True:
                raw, value = await read_frame(reader)
                self._note_traffic()
                if not self._silent:
                    queue.put_nowait((*inspect(raw, value), time.monotonic()))
        queue.put_nowait((None, None, None))

    def _note_traffic(self):
        idle, self._last_traffic = time.monotonic() - self._last_traffic, time.monotonic()
        if not self._silent and idle > (self._proxy.idle_timeout or float("inf")):
            self._silent = True
            self._proxy.links_discarded += 1

    async def _write(self, queue, writer):
        while True:
            raw, fault, arrived = await queue.get()
            action = fault and fault.action
            if raw is None or action == "cut":
                return
            if action == "delay":
                await asyncio.sleep(arrived + fault.detail - time.monotonic())
            elif action == "hold":
                await fault.lifted.wait()
            if action != "drop" and not writer.is_closing():
                writer.write(raw)

    def _on_request(self, raw, value):
        command = Command.parse(value)
        subscribes = command.name.lower().encode() in _CONFIRMATIONS
        self._subscriber |= subscribes
        entry = _Unanswered(command, replies=max(len(command.args), 1) if subscribes else 1)
        self._unanswered.append(entry)
        if not command.unknown_script:
            self._proxy.commands.append(command)
        fault = self._strike("request", command)
        if fault and fault.action == "reject":
            entry.substitute = fault.detail
        elif command.unknown_script:
            # As a fresh server would; the client then shows the source, which names the script.
            entry.substitute = b"-NOSCRIPT No matching script. Please use EVAL.\r\n"
        if entry.substitute:
            # A PING takes the request's place, so that the answer comes in its turn.
            raw, entry.replies = _PING, 1
        return raw, fault

    def _on_reply(self, raw, value):
        head = value[0] if self._subscriber and isinstance(value, list) and value else None
        if head in _MESSAGES:
            return raw, self._proxy.fault_for("message", None)
        entry = self._unanswered[0] if self._unanswered else None
        if not entry or (head in _CONFIRMATIONS and head.decode().upper() != entry.command.name):
            return raw, None
        entry.replies -= 1
        if entry.replies == 0 or raw.startswith(b"-"):
            self._unanswered.popleft()
        if entry.substitute or raw.startswith(b"-NOSCRIPT"):
            return entry.substitute or raw, None
        fault = self._strike("reply", entry.command)
        if fault and fault.action == "reject":
            raw = fault.detail
        elif fault and fault.action == "edit" and raw.startswith(b"$"):
            text = fault.detail(value.decode()).encode()
            raw = b"$%d\r\n%s\r\n" % (len(text), text)
        return raw, fault

    def _strike(self, stage, command):
        fault = self._proxy.fault_for(stage, command)
        self._silent |= bool(fault) and fault.action == "drop"
        return fault
