"""What is compared, and the worker process of each."""

import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

ROOT = Path(__file__).resolve().parents[1]
TOOLS = ROOT / ".tools/bench"
RUST_WORKER = str(ROOT / "target/release/watchlock-bench")


@dataclass(frozen=True)
class Subject:
    #: Subjects of one language are compared with each other.
    language: str
    label: str
    worker_name: str
    polls: bool = False
    #: Whether it is measured on every deployment.
    is_compared: bool = False
    poll_ms: int = 0

    @property
    def is_ours(self) -> bool:
        return self.worker_name.startswith("watchlock")

    @property
    def is_floor(self) -> bool:
        return self.worker_name == "floor"

    def polling_fast(self) -> "Subject":
        return replace(self, label=f"{self.label}, 1 ms poll", poll_ms=1)

    def command(self) -> list[str]:
        if self.worker_name == "redisson":
            classes = f"{TOOLS / 'java'}:{TOOLS / 'java/jars'}/*"
            quiet = "-Dorg.slf4j.simpleLogger.defaultLogLevel=error"
            return ["java", quiet, "-cp", classes, "Bench", self.worker_name]
        program = {"Rust": [RUST_WORKER], "Node": ["node", str(TOOLS / "node/worker.mjs")]}
        python = [sys.executable, str(ROOT / "bench/python/worker.py")]
        return [*program.get(self.language, python), self.worker_name]


SUBJECTS = [
    Subject("Python", "watchlock", "watchlock", is_compared=True),
    Subject("Python", "redis-py", "redis-py", polls=True, is_compared=True),
    Subject("Python", "python-redis-lock", "python-redis-lock"),
    Subject("Python", "floor", "floor"),
    Subject("asyncio", "watchlock", "watchlock-asyncio", is_compared=True),
    Subject("asyncio", "redis-py", "redis-py-asyncio", polls=True, is_compared=True),
    Subject("Node", "watchlock", "watchlock", is_compared=True),
    Subject("Node", "watchlock `run`", "watchlock-run"),
    Subject("Node", "watchlock/wasm", "watchlock-wasm"),
    Subject("Node", "redlock", "redlock", polls=True),
    Subject("Node", "redis-semaphore", "redis-semaphore", polls=True, is_compared=True),
    Subject("Node", "node-redisson", "node-redisson"),
    Subject("Node", "floor", "floor"),
    Subject("Rust", "watchlock", "watchlock", is_compared=True),
    Subject("Rust", "rslock", "rslock", polls=True, is_compared=True),
    Subject("Rust", "Redisson (Java)", "redisson"),
    Subject("Rust", "floor", "floor"),
]

#: The other primitives and interfaces, each with what it is held against.
FORMS = [
    (Subject("Node", label, f"watchlock-{name}"), Subject("Node", other_label, other))
    for label, name, other_label, other in [
        ("`lockAll` of 10 names", "all", "redlock", "redlock-all"),
        ("a permit", "permit", "redis-semaphore", "redis-semaphore-permit"),
        ("a read lock", "read", "our lock", "watchlock"),
        ("a write lock", "write", "our lock", "watchlock"),
        ("`once`", "once", "our `run`", "watchlock-run"),
        ("a named owner", "owner", "our lock", "watchlock"),
        ("`watchlock/redlock`", "redlock", "redlock", "redlock"),
    ]
] + [
    (Subject("Python", label, f"watchlock-{name}"), Subject("Python", other_label, other))
    for label, name, other_label, other in [
        ("a write lock", "write", "our lock", "watchlock"),
        ("`once`", "once", "our lock", "watchlock"),
        ("a decorator", "decorator", "our lock", "watchlock"),
        ("`watchlock.redis_py`", "redis-py", "redis-py", "redis-py"),
    ]
]


class Worker:
    """A subject's process; see README.md for its protocol."""

    def __init__(
        self, subject: Subject, url: str, environment: dict[str, str] | None = None
    ) -> None:
        self.subject = subject
        command = [*subject.command(), url, str(subject.poll_ms)]
        if subject.worker_name == "rslock" and environment and "CLUSTER" in environment:
            command[1] = "rslock-cluster"
        self.process = psutil.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            bufsize=1,
            env=environment,
        )

    def tell(self, *words: object) -> None:
        print(*words, file=self.process.stdin)

    def hear(self) -> list[int]:
        line = self.process.stdout.readline()
        if not line:
            raise RuntimeError(f"the worker of {self.subject} has died")
        return [int(word) for word in line.split()]

    def ask(self, *words: object) -> list[int]:
        self.tell(*words)
        return self.hear()

    def cpu_seconds(self) -> float:
        return float(sum(self.process.cpu_times()[:2]))

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()
