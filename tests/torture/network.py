"""One worker's way to every server, which can be slowed, blocked or cut."""

import contextlib
import queue
import re
import socket
import threading
import time

from harness import free_port
from harness.server import HOST

# A port as CLUSTER SLOTS, MOVED, ASK and the Sentinels give it. Every port here has five digits.
_PORT = re.compile(rb"(?<=[:\n])\d{5}(?=\r\n)")


class Network:
    """Relays each of `ports`, and rewrites replies so that they name the relays instead.

    As on a real network, bytes stay in order, and those held up still arrive in the end.
    """

    def __init__(self, ports):
        #: Seconds added to the way there, and again to the way back.
        self.delay = 0
        #: While it is clear, nothing gets through.
        self.is_open = threading.Event()
        self.is_open.set()
        self._relays = {port: free_port() for port in ports}
        self._sockets = set()
        self._listeners = [socket.create_server((HOST, relay)) for relay in self._relays.values()]
        for port, listener in zip(self._relays, self._listeners, strict=True):
            _spawn(self._accept, listener, port)

    def relay(self, port):
        return self._relays.get(port, port)

    def cut(self):
        _shut(*self._sockets.copy())

    def close(self):
        self.is_open.set()
        _shut(*self._listeners)
        for listener in self._listeners:
            listener.close()
        self.cut()

    def _accept(self, listener, port):
        with contextlib.suppress(OSError):
            while True:
                _spawn(self._serve, listener.accept()[0], port)

    def _serve(self, client, port):
        with client, contextlib.suppress(OSError), socket.create_connection((HOST, port)) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._sockets.update((client, server))
            replies = _spawn(self._carry, server, client, self._rewrite)
            self._carry(client, server, lambda data: data)
            replies.join()
            self._sockets.difference_update((client, server))

    def _rewrite(self, data):
        return _PORT.sub(lambda port: b"%05d" % self.relay(int(port[0])), data)

    def _carry(self, source, target, change):
        on_the_way = queue.SimpleQueue()

        def read():
            with contextlib.suppress(OSError):
                while data := source.recv(1 << 16):
                    on_the_way.put((change(data), time.monotonic() + self.delay))
            on_the_way.put(None)

        reader = _spawn(read)
        with contextlib.suppress(OSError):
            for data, due in iter(on_the_way.get, None):
                time.sleep(max(0, due - time.monotonic()))
                self.is_open.wait()
                target.sendall(data)
        self.is_open.wait()
        _shut(source, target)
        reader.join()


def _spawn(function, *arguments):
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread


def _shut(*sockets):
    for each in sockets:
        with contextlib.suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
