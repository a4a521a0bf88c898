"""Real HTTP, to servers that a test has started."""

import http.client
import json
import socket
from dataclasses import dataclass

from harness import eventually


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


def begin(port, path, key=None, body=b"", method="POST", user="ann", headers=()):
    """Sends a request, and gives its connection."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
    connection.putrequest(method, path)
    keys = [] if key is None else [("Idempotency-Key", key)]
    users = [] if user is None else [("Authorization", user)]
    for header in [*users, ("Content-Length", len(body)), *keys, *headers]:
        connection.putheader(*header)
    connection.endheaders(body)
    return connection


def fetch(*arguments, **options):
    connection = begin(*arguments, **options)
    try:
        response = connection.getresponse()
        return Reply(response.status, response.headers, response.read())
    finally:
        connection.close()


def wait_for_port(port):
    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    eventually(is_listening, timeout=60, what="a listening server")
