"""The story of a customer who was charged twice, told by running it. Start it with `make demo`."""

import contextlib
import logging
import os
import queue
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import watchlock

HERE = Path(__file__).resolve().parent
TARGET = HERE.parents[1] / os.environ.get("CARGO_TARGET_DIR", "target")
WORKERS: dict[str, list[str | Path]] = {
    "Rust": [TARGET / "debug/watchlock-demo"],
    "Node": ["node", HERE / "worker.mjs"],
    "Python": [sys.executable, HERE / "worker.py"],
}
LEASE = 1.5
CHARGE_TAKES = 3.0


class Timeline:
    """One part of the story. Each line is printed when it happens."""

    def __init__(self, title: str) -> None:
        print(f"\n{title}\n")
        self.started = time.monotonic()

    def say(self, who: str, what: str) -> None:
        sys.stdout.write(f"  {time.monotonic() - self.started:5.2f} s  {who:<10} {what}\n")


@dataclass
class Order:
    timeline: Timeline
    paid: bool = False
    charges: list[str] = field(default_factory=list)

    def charge(self, who: str) -> str:
        self.timeline.say(who, f"charges the card, which takes {CHARGE_TAKES:g} s")
        time.sleep(CHARGE_TAKES)
        self.charges.append(receipt := f"receipt-{len(self.charges) + 1}")
        self.timeline.say(who, f"has charged the card: {receipt}")
        return receipt

    def conclude(self, expected_charges: int) -> None:
        count = len(self.charges)
        print(f"\n  Charges on the customer's card: {count}")
        if count != expected_charges:
            sys.exit(f"The demo went wrong: expected {expected_charges}.")


def send_twice(handle: Callable[[str], None]) -> None:
    """A double click: the same request again, while the first is still at work."""
    with ThreadPoolExecutor() as pool:
        first = pool.submit(handle, "request 1")
        time.sleep(0.3)
        second = pool.submit(handle, "request 2")
    first.result()
    second.result()


def connect(url: str) -> watchlock.Client:
    """Each request has a client of its own, as it would on a server of its own."""
    return watchlock.Client(url, watchdog_timeout=LEASE)


def pay_under_lock(title: str, url: str, name: str, lease: float | None, charges: int) -> None:
    timeline = Timeline(title)
    order = Order(timeline)

    def pay(who: str) -> None:
        timeline.say(who, "asks for the lock")
        try:
            with connect(url) as client, client.lock(name, lease=lease):
                timeline.say(who, "has the lock")
                if order.paid:
                    timeline.say(who, "finds the order paid, and does nothing")
                else:
                    order.charge(who)
                    order.paid = True
        except watchlock.LockLost as error:
            timeline.say(who, f"LockLost: {error}")

    send_twice(pay)
    order.conclude(expected_charges=charges)


def take_turns(title: str, url: str) -> None:
    timeline = Timeline(title)
    lines: queue.Queue[tuple[str, str]] = queue.Queue()

    def relay(language: str, worker: "subprocess.Popen[str]") -> None:
        for line in worker.stdout or ():
            lines.put((language, line.strip()))

    def next_holder() -> str:
        while True:
            language, line = lines.get(timeout=20)
            timeline.say(language, line)
            if line.startswith("has the lock"):
                return language

    with contextlib.ExitStack() as stack:
        workers = {}
        for language, command in WORKERS.items():
            worker = subprocess.Popen([*command, url], stdout=subprocess.PIPE, text=True)
            stack.callback(worker.wait)
            stack.callback(worker.kill)
            threading.Thread(target=relay, args=(language, worker), daemon=True).start()
            workers[language] = worker

        holders: list[str] = []
        while len(holders) < 5 or set(holders) != set(workers):
            holders.append(next_holder())
            if len(holders) > 30:
                sys.exit(f"The demo went wrong: only {set(holders)} got a turn.")
        victim = holders[-1]
        workers[victim].kill()
        killed_at = time.monotonic()
        timeline.say(victim, "is KILLED while it holds the lock")
        successor = next_holder()
        gap = time.monotonic() - killed_at
        next_holder()
    print(f"\n  {successor} took over {gap:.1f} s after the kill.")


def pay_once(title: str, url: str) -> None:
    timeline = Timeline(title)
    order = Order(timeline)

    def pay(who: str) -> None:
        timeline.say(who, "calls once()")
        with connect(url) as client:
            receipt = client.once("payment:3", lambda _hold: order.charge(who))
        timeline.say(who, f"answers with {receipt}")

    send_twice(pay)
    time.sleep(0.5)
    pay("late retry")
    order.conclude(expected_charges=1)


@contextlib.contextmanager
def private_redis() -> Iterator[str]:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    binary = os.environ.get("REDIS_SERVER", "redis-server")
    command = [binary, "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
        try:
            yield f"redis://127.0.0.1:{port}"
        finally:
            server.kill()


def main() -> None:
    logging.getLogger("watchlock").setLevel(logging.ERROR)  # The timeline reports the losses.
    with private_redis() as url:
        # Unlike ping(), taking a lock keeps trying until the server is up.
        with connect(url) as client, client.lock("ready"):
            print(f"Started a private Redis at {url}")
        title = f"1. A lock with a fixed lease of {LEASE:g} s, and work that takes longer"
        pay_under_lock(title, url, "order:1", lease=LEASE, charges=2)
        title = f"2. The same {LEASE:g} s, renewed by the watchdog"
        pay_under_lock(title, url, "order:2", lease=None, charges=1)
        take_turns("3. Three languages take turns on one lock, and a holder dies", url)
        pay_once("4. once(): every duplicate gets the first answer, however late", url)
    print("\nStopped Redis and the workers.")


if __name__ == "__main__":
    main()
