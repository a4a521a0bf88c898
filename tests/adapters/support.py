"""Shops, as `shops/README.md` describes them, and the payments that tests send to them."""

import contextlib
import hashlib
import json
import os
import signal
import socketserver
import subprocess
import sys
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import eventually, free_port, web
from harness.server import ROOT

SHOPS = Path(__file__).parent / "shops"
LEASE = 1.5
JSON = "application/json"
FORM = "application/x-www-form-urlencoded"
# The bytes of a receipt with no padding.
RECEIPT_BYTES = 41

PYTHON = ["fastapi", "flask", "drf", "django-view", "asgi", "wsgi", "django", "django-async"]
NODE = [
    *["express5", "express4", "serverless", "fastify"],
    *["nest-express", "nest-fastify", "hono", "fetch"],
]
ADAPTERS = {
    **dict.fromkeys(PYTHON, (sys.executable, SHOPS / "shop.py")),
    **dict.fromkeys(NODE, ("node", SHOPS / "shop.mjs")),
    "next": (ROOT / ".tools/node-22/bin/node", ROOT / ".tools/next-shop/start.mjs"),
    **dict.fromkeys(["tower", "axum"], (ROOT / "target/debug/watchlock-shop",)),
}
# `make test` has one of each kind of code, and `make test-all` has them all.
USUAL = ["fastapi", "flask", "django-view", "express5", "nest-fastify", "hono", "tower", "axum"]
# These take the key after the framework's own checks. The others are around a whole application.
AT_THE_HANDLER = {
    *["fastapi", "flask", "drf", "django-view"],
    *["express5", "serverless", "fastify", "nest-express", "nest-fastify", "hono", "axum"],
}
# These see what the handler raises. The others see only what the framework makes of it.
SEE_ERRORS = (AT_THE_HANDLER - {"axum"}) | {"fetch", "next"}


def applies_to(*adapters):
    """For a test of something that only these adapters or their frameworks have."""
    return pytest.mark.applies_to(*adapters)


class Service:
    """A process that serves HTTP, in a group of its own."""

    def __init__(self, command, port, env, **options):
        self.port = port
        command, env = list(map(str, command)), {**os.environ, **env}
        self.process = subprocess.Popen(command, env=env, start_new_session=True, **options)

    def kill(self):
        if self.process.returncode is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()


@contextlib.contextmanager
def open_shops(adapters, url, ledger):
    env = {"WATCHLOCK_URL": url, "LEDGER": str(ledger), "LEASE_MS": str(int(LEASE * 1000))}
    with contextlib.ExitStack() as stack:
        shops = {}
        for adapter in adapters:
            port = free_port()
            shops[adapter] = shop = Service([*ADAPTERS[adapter], adapter, port], port, env)
            stack.callback(shop.kill)
        for adapter, shop in shops.items():
            # gunicorn listens before its worker is ready.
            web.wait_for_port(shop.port)
            reply = Payment(ledger, shop).send()
            assert reply.status == 201, (adapter, reply)
        yield shops


class Payment:
    """One idempotency key, with the shop that its requests go to unless another is named."""

    def __init__(self, ledger, shop):
        self.ledger, self.shop, self.key = ledger, shop, uuid.uuid4().hex

    def begin(self, body=b"", kind=None, *, at=None, path="/pay", method="POST", sent=(), **plan):
        """`sent` has further headers. `gate=True` and `linger=True` wait for `open`."""
        gates = {gate: f"{self.key}.{gate}" for gate in ("gate", "linger") if plan.get(gate)}
        headers = {
            "Request-Id" if method == "PUT" else "Idempotency-Key": self.key,
            "User": "ann",
            "Content-Type": kind or ("application/octet-stream" if body else None),
            "Plan": json.dumps({"order": self.key, **plan, **gates}),
            **dict(sent),
        }
        return web.begin((at or self.shop).port, path, body, method, headers)

    def send(self, *arguments, **options):
        return web.finish(self.begin(*arguments, **options))

    def settled(self, *arguments, **options):
        """Retries for as long as the first request is in progress."""
        return eventually(
            lambda: (reply := self.send(*arguments, **options)).status != 409 and reply, timeout=30
        )

    def open(self, gate="gate"):
        (self.ledger / f"{self.key}.{gate}").touch()

    @property
    def attempts(self):
        """Of each run of the handler; 0 for one without a hold."""
        return self._numbers(self.key)

    @property
    def recoveries(self):
        """The attempt of each call of `recover`."""
        return self._numbers(f"{self.key}.recovered")

    def _numbers(self, name):
        runs = self.ledger / name
        return [int(line) for line in runs.read_text().split()] if runs.exists() else []

    def status(self, client):
        return client.once_status(f"http:{hashlib.sha256(b'ann').hexdigest()}:{self.key}")

    def records(self, redis):
        return redis.keys(f"watchlock:once:*{self.key}")


class Provider(socketserver.ThreadingTCPServer):
    """A payment provider that makes the charge, and then never answers."""

    daemon_threads = True

    class Charge(socketserver.StreamRequestHandler):
        def handle(self):
            self.server.lines.append(self.rfile.readline().decode())
            with contextlib.suppress(ConnectionError):
                self.rfile.read()

    def __init__(self):
        super().__init__(("127.0.0.1", 0), self.Charge)
        self.lines = []
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def url(self, payment):
        return f"http://127.0.0.1:{self.server_address[1]}/{payment.key}"

    def charges(self, payment):
        return sum(payment.key in line for line in self.lines)


def for_each(items, function):
    """Calls `function` with each value at once, and gives the results under the same keys."""
    with ThreadPoolExecutor(len(items)) as threads:
        return dict(zip(items, threads.map(function, items.values()), strict=True))


def upload(content=b"\x00scan\xff", note="May", filename="invoice.pdf"):
    """A body and its type, with a new boundary each time."""
    boundary = uuid.uuid4().hex
    parts = [
        ('name="note"', note.encode()),
        (f'name="file"; filename="{filename}"\r\nContent-Type: application/pdf', content),
    ]
    head = "--{}\r\nContent-Disposition: form-data; {}\r\n\r\n".format
    body = b"".join(head(boundary, named).encode() + data + b"\r\n" for named, data in parts)
    return body + f"--{boundary}--\r\n".encode(), f"multipart/form-data; boundary={boundary}"
