"""A payment provider for the examples, on 127.0.0.1:4000. It keeps its charges in memory.

`POST /charges` makes one charge for each `Idempotency-Key`, and declines more than 10,000 with a
402. `GET /charges?key=...` gives the same answer again, or a 404.
"""

import contextlib
import json
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, ClassVar
from urllib.parse import parse_qs, urlsplit


class Provider(BaseHTTPRequestHandler):
    charges: ClassVar[dict[str, dict[str, Any]]] = {}
    lock = threading.Lock()

    def do_POST(self) -> None:
        # There is no body if the caller has died after sending the headers.
        if body := self.rfile.read(int(self.headers["Content-Length"])):
            self.answer(self.charge(self.headers["Idempotency-Key"], json.loads(body)))

    def do_GET(self) -> None:
        self.answer(self.find(parse_qs(urlsplit(self.path).query)["key"][0]))

    def charge(self, key: str, order: dict[str, Any]) -> dict[str, Any]:
        with self.lock:
            return self.charges.setdefault(key, {**order, "id": f"ch_{uuid.uuid4().hex}"})

    def find(self, key: str) -> dict[str, Any] | None:
        return self.charges.get(key)

    def answer(self, charge: dict[str, Any] | None) -> None:
        body = json.dumps(charge).encode()
        with contextlib.suppress(ConnectionError):  # The caller may have given up.
            self.send_response(404 if not charge else 402 if charge["amount"] > 10_000 else 200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)


if __name__ == "__main__":
    ThreadingHTTPServer(("127.0.0.1", 4000), Provider).serve_forever()
