"""What each HTTP adapter, and its peer, adds to a bare handler.

Requests go one at a time, in batches that take turns, so that a change in load falls on all alike.
With no options, it rewrites its part of the page of figures.
"""

import argparse
import contextlib
import http.client
import json
import subprocess
import sys
import time
import uuid
from collections import defaultdict
from pathlib import Path
from statistics import median

import psutil
from page import rewrite
from tabulate import tabulate

from harness import RedisServer, free_port
from harness.server import ROOT
from harness.web import wait_for_port

PYTHON = [sys.executable, Path(__file__).with_name("server.py")]
NODE = ["node", ROOT / ".tools/bench-http/server.mjs"]
# The command of each adapter's server, and whether it has a peer.
ADAPTERS = {
    "asgi": (PYTHON, True),
    "fastapi": (PYTHON, True),
    "wsgi": (PYTHON, False),
    "django": (PYTHON, False),
    "express": (NODE, True),
    "fastify": (NODE, True),
    "fetch": (NODE, True),
    "hono": (NODE, True),
    "tower": ([ROOT / "target/release/watchlock-bench-http"], False),
}
# The bytes of each body, and the requests in a batch.
SIZES = {"1 KB": (1000, 100), "1 MB": (1_000_000, 10)}
WARM_UP_ROUNDS = 3


def order_of(size: int) -> bytes:
    item = {"sku": "A-100042", "quantity": 2, "price": 19.95, "note": "Leave it by the side door."}
    return json.dumps({"items": [item] * (size // (len(json.dumps(item)) + 2) - 1)}).encode()


def cpu_ns(pids: list[int]) -> int:
    """Of all their threads, from Linux's scheduler, which does not count in ticks."""
    files = [file for pid in pids for file in Path(f"/proc/{pid}/task").glob("*/schedstat")]
    return sum(int(file.read_text().split()[0]) for file in files)


def batch(port: int, pids: list[int], subject: str, body: bytes, count: int) -> tuple[float, float]:
    """Microseconds for each request: the CPU time of `pids`, and the median wait."""
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        waits, before = [], cpu_ns(pids)
        for _ in range(count):
            headers = {"Content-Type": "application/json", "Idempotency-Key": str(uuid.uuid4())}
            started = time.perf_counter()
            connection.request("POST", f"/{subject}", body, headers)
            response = connection.getresponse()
            assert response.read() and response.status == 201, response.status
            waits.append(time.perf_counter() - started)
        return (cpu_ns(pids) - before) / count / 1000, median(waits) * 1e6


def measure(adapter: str, rounds: int) -> dict[tuple[str, str], list[tuple[float, float]]]:
    (command, has_peer), port = ADAPTERS[adapter], free_port()
    subjects, samples = ["bare", "watchlock", *["peer"] * has_peer], defaultdict(list)
    with (
        RedisServer() as redis,
        subprocess.Popen([*command, adapter, str(port), redis.url]) as server,
    ):
        try:
            wait_for_port(port)
            batch(port, [], "bare", order_of(1000), 1)
            workers = [child.pid for child in psutil.Process(server.pid).children()]
            pids = [server.pid, *workers, redis.process.pid]
            for name, (size, count) in SIZES.items():
                for turn in range(-WARM_UP_ROUNDS, rounds):
                    first = turn % len(subjects)
                    for subject in subjects[first:] + subjects[:first]:
                        sample = batch(port, pids, subject, order_of(size), count)
                        samples[name, subject] += [sample] * (turn >= 0)
        finally:
            server.terminate()
    return samples


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=ADAPTERS, default=list(ADAPTERS))
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()
    results = {adapter: measure(adapter, options.rounds) for adapter in options.only}

    sections = []
    for column, title in enumerate(["CPU time of the server and Redis", "time to the response"]):
        rows = []
        for adapter, samples in results.items():
            rows.append(row := [adapter])
            for size in SIZES:
                bare = [sample[column] for sample in samples[size, "bare"]]
                row.append(f"{median(bare) / 1000:.2f}")
                ours, peers = (
                    [it[column] - base for it, base in zip(samples[size, subject], bare)]  # noqa: B905
                    for subject in ("watchlock", "peer")
                )
                row += [f"{median(added) / 1000:+.2f}" if added else "" for added in (ours, peers)]
                row.append(f"{median(ours) / median(peers):.2f}x" if peers else "")
        columns = ["bare", "watchlock", "peer", "ratio"]
        names = [f"{size}: {name}" for size in SIZES for name in columns]
        table = tabulate(rows, ["Adapter", *names], "github", disable_numparse=True)
        sections.append(f"## HTTP adapters: {title}, in milliseconds for each request\n\n{table}")
    print(text := "\n\n".join(sections))
    if len(sys.argv) == 1:
        rewrite("HTTP", text)


main()
