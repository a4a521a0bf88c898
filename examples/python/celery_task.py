"""Celery tasks under the prefork pool. The client is made before the fork, and works in each child.

celery --app celery_task worker --concurrency 4
"""

import os
import time
import uuid

from celery import Celery

import watchlock

url = os.environ.get("WATCHLOCK_URL", "redis://127.0.0.1:6379")
app = Celery("celery_task", broker=url, backend=url)
client = watchlock.Client(url)


@app.task
def sync_account(account: str) -> dict[str, float]:
    """Runs for one account at a time, on any number of workers."""
    with client.lock(f"account:{account}") as hold:
        started = time.time()
        time.sleep(0.1)
        return {"token": hold.token, "started": started, "ended": time.time()}


@app.task(acks_late=True)
def send_invoice(order: str) -> str:
    """A message that is delivered twice sends one invoice."""
    return str(client.once(f"invoice:{order}", lambda hold: uuid.uuid4().hex))
