"""A network made of loopback relays, which can be slowed, blocked, cut and partitioned.

    network = Network()
    sentinel = Sentinel(network=network)          # its servers reach each other through relays
    route = Route(sentinel.hosts, network)        # one client's way to them
    client = worker.client(sentinel.url_through(route.relay))
    network.partition([route, primary], others)

As on a real network, bytes stay in order, and those held up still arrive in the end.
"""

import asyncio
import collections
import contextlib
import functools
import re
import threading
import time

from .server import CLUSTER_BUS_OFFSET, HOST, RedisServer, free_port

# A port as CLUSTER SLOTS, MOVED, ASK and the Sentinels give it. Every port here has five digits.
_PORT = re.compile(rb"(?<=[:\n])\d{5}(?=\r\n)")
# How often a connection that is blocked looks whether it still is.
_RETRY = 0.05


@functools.cache
def _loop():
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


def _run(coroutine):
    return asyncio.run_coroutine_threadsafe(coroutine, _loop()).result()


class Network:
    """Knows which hosts cannot reach each other. A host is one of its servers, or a `Route`."""

    def __init__(self):
        self.servers = []
        self._sides = ((), ())

    def start_server(self, *args, **options):
        """Takes the place of `RedisServer`."""
        return _RelayedServer(self, *args, **options)

    def partition(self, these, those):
        """Lets nothing pass between the two groups. A host that is in neither reaches both."""
        self._sides = (tuple(these), tuple(those))

    def heal(self):
        self.partition((), ())

    def separates(self, one, other):
        these, those = self._sides
        return (one in these and other in those) or (one in those and other in these)

    def sender_of(self, data):
        """The server that names itself in these bytes. All connect from one address, so only
        their greetings tell them apart."""
        named = [(data.find(name), server) for server in self.servers for name in server.names()]
        found = [each for each in named if each[0] >= 0]
        return min(found, key=lambda each: each[0])[1] if found else None


class _Relays:
    """Listeners, and the connections that they have accepted."""

    def __init__(self, links):
        """`links` has, for each port to listen on, a function that makes a `_Link`."""
        self._links = set()
        self._listeners = [
            _run(_loop().create_server(functools.partial(self._accept, make_link), HOST, port))
            for port, make_link in links.items()
        ]

    def _accept(self, make_link):
        return make_link().open(self._links)

    def cut(self):
        async def cut():
            for link in list(self._links):
                link.close()

        _run(cut())

    def close(self):
        for listener in self._listeners:
            _loop().call_soon_threadsafe(listener.close)
        self.cut()


class Route(_Relays, contextlib.AbstractContextManager):
    """One client's way to each of `servers`. It rewrites replies to name its own relays."""

    def __init__(self, servers, network=None):
        #: Seconds added to the way there, and again to the way back.
        self.delay = 0
        #: While it is set, nothing gets through.
        self.is_blocked = False
        #: Changes the bytes that a server sends, and has to keep their length.
        self.edit = lambda data: data
        self._ports = {server.port: free_port() for server in servers}
        link = functools.partial(_ClientLink, network or Network(), self)
        super().__init__({self.relay(s.port): functools.partial(link, s) for s in servers})

    def relay(self, port):
        return self._ports.get(port, port)

    def __exit__(self, *_):
        self.close()


class _RelayedServer(RedisServer):
    """Announces the `port` of a relay as its own, so that other servers come by way of that."""

    def __init__(self, network, *args, port=None, config=""):
        port, own_port = port or free_port(), free_port()
        #: Its Sentinel id, or its Cluster node id once the topology has filled that in.
        self.id = config.partition("sentinel myid ")[2][:40]
        self._greeting = b"listening-port\r\n$5\r\n%d\r\n" % port
        # Before it starts, since it may greet another at once.
        network.servers.append(self)
        self._relays = _Relays(
            {
                port + offset: functools.partial(_ServerLink, network, self, own_port + offset)
                for offset in (0, CLUSTER_BUS_OFFSET)
            }
        )
        if "--sentinel" in args:
            config += f"sentinel announce-port {port}\n"
        else:
            args += ("--replica-announce-port", port, "--cluster-announce-port", port)
            args += ("--cluster-announce-bus-port", port + CLUSTER_BUS_OFFSET)
        super().__init__(*args, port=own_port, config=config)
        self.port, self.url = port, f"redis://{HOST}:{port}"

    def names(self):
        """What it greets with: as a replica, and as a Sentinel or on the Cluster bus."""
        yield self._greeting
        if self.id:
            yield self.id[:8].encode()

    def close(self):
        super().close()
        self._relays.close()


class _Link:
    """One relayed connection to `server`, which listens on `port`."""

    def __init__(self, network, server, port):
        self._network, self._server, self._port = network, server, port
        self._sender = None
        self._near, self._far = _Socket(self, self.on_request), _Socket(self, self.on_reply)

    def open(self, links):
        self._links = links
        links.add(self)
        self._dialling = _loop().create_task(self._dial())
        return self._near

    async def _dial(self):
        try:
            await _loop().create_connection(lambda: self._far, HOST, self._port)
        except OSError:
            self._far.connection_lost(None)

    def on_request(self, data):
        self._far.send(data)

    def on_reply(self, data):
        self._near.send(data)

    def delay(self):
        return 0

    def is_blocked(self):
        return self._network.separates(self._sender, self._server)

    def close(self):
        self._links.discard(self)
        self._dialling.cancel()
        self._near.close()
        self._far.close()


class _ServerLink(_Link):
    def on_request(self, data):
        self._sender = self._sender or self._network.sender_of(data)
        super().on_request(data)


class _ClientLink(_Link):
    def __init__(self, network, route, server):
        super().__init__(network, server, server.own_port)
        self._sender = route

    def on_reply(self, data):
        data = self._sender.edit(data)
        super().on_reply(_PORT.sub(lambda port: b"%05d" % self._sender.relay(int(port[0])), data))

    def delay(self):
        return self._sender.delay

    def is_blocked(self):
        return self._sender.is_blocked or super().is_blocked()


class _Socket(asyncio.Protocol):
    """One end of a link. Empty bytes stand for the end of the connection."""

    def __init__(self, link, on_data):
        self._link, self.data_received = link, on_data
        self._transport = None
        self._is_closed = False
        self._on_the_way = collections.deque()

    def connection_made(self, transport):
        self._transport = transport
        if self._is_closed:
            transport.close()
        self._deliver()

    def connection_lost(self, _error):
        self.close()
        self.data_received(b"")

    def send(self, data):
        if self._is_closed:
            return None if data else self._link.close()
        self._on_the_way.append((data, time.monotonic() + self._link.delay()))
        if len(self._on_the_way) == 1 and self._transport:
            self._deliver()

    def _deliver(self):
        while self._on_the_way:
            data, due = self._on_the_way[0]
            pause = _RETRY if self._link.is_blocked() else due - time.monotonic()
            if pause > 0:
                return _loop().call_later(pause, self._deliver)
            self._on_the_way.popleft()
            if not data:
                self._link.close()
            elif not self._transport.is_closing():
                self._transport.write(data)

    def close(self):
        self._is_closed = True
        self._on_the_way.clear()
        if self._transport:
            self._transport.close()
