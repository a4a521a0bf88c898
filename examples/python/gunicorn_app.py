"""A WSGI application whose client is used before gunicorn forks, and then in every worker.

gunicorn --preload --workers 4 gunicorn_app:app
"""

import json
import os
import time
from collections.abc import Callable

import watchlock

client = watchlock.Client(os.environ.get("WATCHLOCK_URL", "redis://127.0.0.1:6379"))
client.ping()  # Fail at start-up, rather than on the first request.


def app(environ: dict[str, str], start_response: Callable[..., object]) -> list[bytes]:
    with client.lock("printer") as hold:
        started = time.time()
        time.sleep(0.05)
        turn = {"pid": os.getpid(), "token": hold.token, "started": started, "ended": time.time()}
    start_response("200 OK", [("Content-Type", "application/json")])
    return [json.dumps(turn).encode()]
