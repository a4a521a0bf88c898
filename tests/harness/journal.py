"""The record of who was inside a lock, which workers append to as they go in and out."""

from dataclasses import dataclass
from pathlib import Path

from .waiting import eventually


@dataclass(frozen=True)
class Entry:
    event: str  # enter, leave, error or killed
    pid: int
    task: int = 0
    label: str = ""  # the kind of lock
    detail: str = ""  # the token, or the error's code
    at: float = 0.0  # Unix time

    @property
    def token(self):
        return int(self.detail)


class Journal:
    """Each line is one atomic append, so the file's order is the true order across processes."""

    def __init__(self, path):
        self.path = Path(path)
        self.path.touch()

    def record_kill(self, worker):
        """Kills the worker, and notes that it is no longer inside anything."""
        worker.kill()
        with self.path.open("a") as file:
            file.write(f"killed {worker.pid} 0 - - 0\n")

    def wait_for(self, churns):
        """Waits for churns to finish, however long that takes, provided that they make progress."""
        for churn in churns:
            while not churn.done:
                size = self.path.stat().st_size
                eventually(
                    lambda churn=churn, size=size: churn.done or self.path.stat().st_size > size,
                    what="another turn",
                )
            churn.result()

    def entries(self, event=None):
        *lines, _unfinished = self.path.read_text().split("\n")
        entries = [
            Entry(kind, int(pid), int(task), label, detail, float(at))
            for kind, pid, task, label, detail, at in map(str.split, lines)
        ]
        return [entry for entry in entries if event in (None, entry.event)]

    def crowds(self):
        """For each entry into the lock, everyone who was then inside, the newcomer included."""
        inside, crowds = {}, []
        for entry in self.entries():
            if entry.event == "enter":
                inside[entry.pid, entry.task] = entry
                crowds.append(list(inside.values()))
            elif entry.event == "killed":
                inside = {who: each for who, each in inside.items() if each.pid != entry.pid}
            else:
                inside.pop((entry.pid, entry.task), None)
        return crowds

    def most_inside(self):
        return max(map(len, self.crowds()))

    def tokens(self):
        return [entry.token for entry in self.entries("enter")]
