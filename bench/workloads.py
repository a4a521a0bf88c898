"""The measurements. In each round every subject takes one turn, so that all meet the same noise."""

import random
import statistics
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field

import coordination
import crowds
import sizes
from places import Place, place_called
from subjects import FORMS, Subject, Worker
from tqdm import tqdm

from harness import RedisServer

#: A machine's speed drifts within seconds, so rates are taken in many short turns.
TURNS_PER_ROUND = 5
KEY_PATTERNS = {"redis-semaphore": "mutex:held:*"}


@dataclass
class Bench:
    subjects: list[Subject]
    rounds: int
    places: list[str]
    #: The samples of each subject, by table and column.
    samples: dict[str, dict[Subject, dict[str, list[float]]]] = field(
        default_factory=lambda: defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    )

    def record(self, table: str, subject: Subject, figures: dict[str, float]) -> None:
        for column, value in figures.items():
            self.samples[table][subject][column].append(value)

    def turns(self, title: str, subjects: list[Subject]) -> Iterator[Subject]:
        yield from tqdm(subjects * self.rounds, desc=title, leave=False)

    def contenders(self) -> list[Subject]:
        locks = [s for s in self.subjects if not s.is_floor and s.worker_name != "watchlock-run"]
        return [each for s in locks for each in ([s, s.polling_fast()] if s.polls else [s])]


def start(stack: ExitStack, subject: Subject, place: Place, count: int) -> list[Worker]:
    """Warm workers. A JIT needs the longest."""
    url, environment = place.url_for(subject), place.environment_for_workers()
    workers = [stack.enter_context(Worker(subject, url, environment)) for _ in range(count)]
    warm_up_ms = 8000 if subject.worker_name == "redisson" else 300
    for tasks, ms in [(1, 100), (1 if subject.is_floor else 16, warm_up_ms)]:
        for worker in workers:
            worker.tell("pairs", tasks, ms)
        for worker in workers:
            worker.hear()
    return workers


def rate(worker: Worker, tasks: int) -> float:
    count, micros = worker.ask("pairs", tasks, 100)
    return count / micros * 1e6


def pairs(bench: Bench) -> None:
    for name in bench.places:
        with place_called(name) as place, ExitStack() as stack:
            subjects = [subject for subject in bench.subjects if place.suits(subject)]
            warming = tqdm(subjects, desc=f"warming up, {name}", leave=False)
            workers = {s: start(stack, s, place, 1)[0] for s in warming}
            for subject in bench.turns(f"pairs, {name}", subjects * TURNS_PER_ROUND):
                for tasks in [1] if subject.is_floor else [1, 64]:
                    bench.record(f"pairs {tasks}", subject, {name: rate(workers[subject], tasks)})


def forms(bench: Bench) -> None:
    with place_called("loopback") as place:
        for ours, other in tqdm(FORMS, desc="other forms", leave=False):
            with ExitStack() as stack:
                both = [start(stack, subject, place, 1)[0] for subject in (ours, other)]
                row = Subject(ours.language, f"{ours.label}, beside {other.label}", "")
                columns = [(1, "one at a time"), (64, "64 tasks")]
                for tasks, column in columns * bench.rounds * TURNS_PER_ROUND:
                    own, others = (rate(worker, tasks) for worker in both)
                    bench.record("forms", row, {column: own, f"{column}, ratio": own / others})


def contend(workers: list[Worker], tasks: int, ms: int) -> tuple[dict[str, float], int]:
    """The figures of one run on a hot name, and its number of grants."""
    name = f"hot:{random.getrandbits(32)}"
    for worker in workers:
        worker.tell("hot", name, tasks, ms)
    answers = [worker.hear() for worker in workers]
    grants = [count for answer in answers for count in answer[1 : 1 + tasks]]
    waits = [wait for answer in answers for wait in answer[1 + tasks :]]
    mean = statistics.mean(grants)
    return {
        "grants/s": len(waits) / max(answer[0] for answer in answers) * 1e6,
        "p99 wait, ms": statistics.quantiles(waits, n=100, method="inclusive")[98] / 1000,
        "worst share, % off": max(abs(count - mean) for count in grants) / mean * 100,
    }, len(waits)


def hand_off(holder: Worker, waiter: Worker) -> float:
    name = f"turn:{random.getrandbits(32)}"
    holder.ask("turn", name, random.randint(10, 30))
    [acquired_at] = waiter.ask("turn", name, 0)
    waiter.hear()
    return (acquired_at - holder.hear()[0]) / 1000


def hot(bench: Bench) -> None:
    for language in dict.fromkeys(subject.language for subject in bench.subjects):
        subjects = [subject for subject in bench.contenders() if subject.language == language]
        with place_called("loopback") as place, ExitStack() as stack:
            workers = {subject: start(stack, subject, place, 4) for subject in subjects}
            for subject in subjects:
                contend(workers[subject], 4, 200)
            for subject in bench.turns(f"hot name, {language}", subjects):
                bench.record("hot", subject, contend(workers[subject], 4, 1200)[0])
                delays = [hand_off(*workers[subject][:2]) for _ in range(9)]
                bench.record("hot", subject, {"hand-off, ms": statistics.median(delays)})


def distant(bench: Bench) -> None:
    """A hot name across a network, beside the only Python peer that is woken too."""
    labels = ("watchlock", "python-redis-lock")
    subjects = [s for s in bench.subjects if s.language == "Python" and s.label in labels]
    for name in ["+1 ms", "+1 ms, replica"]:
        with place_called(name) as place, ExitStack() as stack:
            workers = {subject: start(stack, subject, place, 4) for subject in subjects}
            for subject in bench.turns(f"hot name, {name}", subjects):
                grants = contend(workers[subject], 4, 1200)[0]["grants/s"]
                bench.record("distant", subject, {name: grants})


def count_scripts(server: RedisServer, workers: list[Worker], tasks: int) -> tuple[float, float]:
    """Scripts and heartbeats for each grant. It takes a run of its own, as MONITOR slows Redis."""
    scripts = heartbeats = 0
    last_heard: dict[str, float] = {}
    with server.admin.monitor() as monitor:
        grants = contend(workers, tasks, 2000)[1]
        server.admin.echo("end")
        while (words := (seen := monitor.next_command())["command"].split())[0] != "ECHO":
            if words[0] == "EVALSHA":
                owner = words[3 + int(words[2])]
                silence = seen["time"] - last_heard.get(owner, seen["time"])
                last_heard[owner] = seen["time"]
                # An attempt with no TTL about a second after the last, or a shared one.
                is_heartbeat = (words[-1] == "0" and silence > 0.9) or words[2] == "2"
                heartbeats += is_heartbeat
                scripts += not is_heartbeat
    return scripts / grants, heartbeats / grants


def crowd(bench: Bench) -> None:
    for subject in [s for s in bench.subjects if (s.language, s.label) == ("Rust", "watchlock")]:
        with RedisServer() as server, ExitStack() as stack:
            workers = start(stack, subject, Place("loopback", server.url), 4)
            for _ in bench.turns("many waiters", [subject]):
                for waiters in [4, 64, 1000]:
                    column, tasks = f"{waiters} waiters", waiters // 4
                    rate = contend(workers, tasks, 2000)[0]["grants/s"]
                    bench.record("crowd", subject, {column: rate})
                    scripts, heartbeats = count_scripts(server, workers, tasks)
                    bench.record("scripts", subject, {column: scripts})
                    bench.record("heartbeats", subject, {column: heartbeats})


def keep(subject: Subject, count: int, timeout_ms: int, seconds: float) -> dict[str, float]:
    with RedisServer() as server, Worker(subject, server.url) as worker:
        worker.ask("pairs", 1, 100)
        # The holds have a new client, which would pause on a Redis that has only just started.
        time.sleep(2)
        memory = worker.process.memory_info().rss
        [micros] = worker.ask("hold", count, timeout_ms)
        cpu = worker.cpu_seconds()
        time.sleep(seconds)
        figures = {
            "CPU, % of a core": (worker.cpu_seconds() - cpu) / seconds * 100,
            "bytes each": (worker.process.memory_info().rss - memory) / count,
            "µs to take each": micros / count,
            "threads": worker.process.num_threads(),
            "connections": len(worker.process.net_connections("tcp")),
        }
        # Not every peer notices a loss, so Redis is asked too.
        in_redis = len(
            set(server.admin.scan_iter(KEY_PATTERNS.get(subject.label, "held:*"), 10_000))
        )
        return {"lost": count - min(in_redis, worker.ask("free")[0]), **figures}


def held(bench: Bench) -> None:
    subjects = [
        subject
        for subject in bench.subjects
        if subject.worker_name in ("watchlock", "redlock", "redis-semaphore", "node-redisson")
    ]
    for subject in tqdm(subjects, desc="10,000 held", leave=False):
        bench.record("held", subject, keep(subject, 10_000, 3000, 5))


def scale(bench: Bench) -> None:
    """One run each, for longer than the watchdog timeout."""
    runs = [(s, 100_000) for s in bench.subjects if s.worker_name == "watchlock"]
    runs += [(subject, 1_000_000) for subject, _ in runs if subject.language == "Rust"]
    for subject, count in tqdm(runs, desc="many held", leave=False):
        label = f"watchlock, {count:,} held"
        bench.record("scale", Subject(subject.language, label, ""), keep(subject, count, 9000, 12))


def limits(bench: Bench) -> None:
    for what, value in crowds.measure().items():
        bench.record("limits", Subject("asyncio", what, ""), {"result": value})


def coordinating(bench: Bench) -> None:
    for what, value in coordination.measure():
        bench.record("coordination", Subject("Python", what, ""), {"result": value})


def sized(bench: Bench) -> None:
    for what, value in sizes.measure():
        bench.record("sizes", Subject("Python", what, ""), {"ms": value})


WORKLOADS = {
    workload.__name__: workload
    for workload in (pairs, forms, hot, distant, crowd, limits, held, scale, coordinating, sized)
}
