"""One worker's way to every server, which can be slowed, blocked or cut."""

import asyncio
import contextlib
import functools
import re
import threading
import time

from harness import free_port
from harness.server import HOST

# A port as CLUSTER SLOTS, MOVED, ASK and the Sentinels give it. Every port here has five digits.
_PORT = re.compile(rb"(?<=[:\n])\d{5}(?=\r\n)")


@functools.cache
def _loop():
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


def _run(coroutine):
    return asyncio.run_coroutine_threadsafe(coroutine, _loop()).result()


class Network:
    """Relays each of `ports`, and rewrites replies so that they name the relays instead.

    As on a real network, bytes stay in order, and those held up still arrive in the end.
    """

    def __init__(self, ports):
        #: Seconds added to the way there, and again to the way back.
        self.delay = 0
        #: While it is set, nothing gets through.
        self.is_blocked = False
        self._relays = {port: free_port() for port in ports}
        self._links = set()
        self._listeners = [
            _run(asyncio.start_server(functools.partial(self._serve, port), HOST, relay))
            for port, relay in self._relays.items()
        ]

    def relay(self, port):
        return self._relays.get(port, port)

    def cut(self):
        _run(self._cut())

    def close(self):
        for listener in self._listeners:
            _loop().call_soon_threadsafe(listener.close)
        self.cut()

    async def _cut(self):
        for link in self._links:
            link.cancel()
        await asyncio.gather(*self._links, return_exceptions=True)

    async def _serve(self, port, from_client, to_client):
        self._links.add(asyncio.current_task())
        with contextlib.suppress(OSError, asyncio.CancelledError), contextlib.ExitStack() as end:
            end.callback(self._links.discard, asyncio.current_task())
            end.callback(to_client.close)
            from_server, to_server = await asyncio.open_connection(HOST, port)
            end.callback(to_server.close)
            requests, replies = asyncio.Queue(), asyncio.Queue()
            readers = [self._read(from_client, requests), self._read(from_server, replies)]
            writers = [
                self._write(requests, to_server, bytes),
                self._write(replies, to_client, self._rewrite),
            ]
            tasks = [asyncio.create_task(each) for each in writers + readers]
            for task in tasks:
                end.callback(task.cancel)
            await asyncio.wait(tasks[: len(writers)], return_when=asyncio.FIRST_COMPLETED)

    async def _read(self, reader, on_the_way):
        with contextlib.suppress(OSError):
            while data := await reader.read(1 << 16):
                on_the_way.put_nowait((data, time.monotonic() + self.delay))
        on_the_way.put_nowait((b"", 0))

    async def _write(self, on_the_way, writer, change):
        while True:
            data, due = await on_the_way.get()
            while self.is_blocked or time.monotonic() < due:
                await asyncio.sleep(0.02)
            if not data or writer.is_closing():
                return
            writer.write(change(data))

    def _rewrite(self, data):
        return _PORT.sub(lambda port: b"%05d" % self.relay(int(port[0])), data)
