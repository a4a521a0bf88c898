"""Adds one to the balance under the lock, for ever. ../README.md describes a turn."""

import random
import subprocess
import sys
import time

import watchlock

url, timeout, name, journal_path, *psql = sys.argv[1:]
store = subprocess.Popen(psql, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1)
journal = open(journal_path, "ab", buffering=0)  # noqa: SIM115


def record(event, detail):
    journal.write(f"{event} {name} {detail} {time.time()}\n".encode())


def select(call):
    store.stdin.write(f"SELECT {call};\n")
    return store.stdout.readline().strip()


def turn(hold):
    record("enter", hold.token)
    balance = select(f"read_balance({hold.token})")
    for _ in range(60 if random.random() < 0.025 else 1):
        time.sleep(0.05)
        record("held" if hold.held else "lost", hold.token)
    is_accepted = balance and select(f"write_balance({hold.token}, {int(balance) + 1})")
    record("wrote" if is_accepted else "refused", hold.token)
    record("held" if hold.held else "lost", hold.token)


lock = watchlock.Client(url, watchdog_timeout=float(timeout)).lock("account")
while True:
    try:
        with lock as hold:
            turn(hold)
    except watchlock.WatchlockError as error:
        record("error", error.code)
        time.sleep(0.05)
