"""Real HTTP, to servers that a test has started."""

import contextlib
import http.client
import json
import socket
from dataclasses import dataclass

from .waiting import eventually


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def is_replay(self):
        return self.headers["idempotent-replayed"] == "true"

    def is_problem(self, status):
        kind = self.headers["content-type"]
        return kind == "application/problem+json" and self.status == self.json["status"] == status


def begin(port, path, body=b"", method="POST", headers=()):
    """Sends a request, and gives its connection. A body that is a list goes in chunks.

    Headers whose value is `None` are left out.
    """
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
    connection.putrequest(method, path)
    is_chunked = isinstance(body, list)
    framing = ("Transfer-Encoding", "chunked") if is_chunked else ("Content-Length", len(body))
    headers = list(headers.items() if isinstance(headers, dict) else headers)
    for name, value in headers if framing[0] in dict(headers) else [framing, *headers]:
        if value is not None:
            connection.putheader(name, value)
    connection.endheaders(body, encode_chunked=is_chunked)
    return connection


def finish(connection):
    with contextlib.closing(connection):
        response = connection.getresponse()
        return Reply(response.status, response.headers, response.read())


def fetch(*arguments, **options):
    return finish(begin(*arguments, **options))


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def wait_for_port(port):
    eventually(lambda: is_listening(port), timeout=60, what="a listening server")
