"""Takes turns on a lock until it is killed."""

import sys
import time

import watchlock

client = watchlock.Client(sys.argv[1], watchdog_timeout=1.5)
while True:
    with client.lock("printer") as hold:
        print(f"has the lock, with token {hold.token}", flush=True)
        time.sleep(0.6)
        print("is done", flush=True)
