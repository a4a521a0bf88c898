"""What happened in a run, and whether the lock kept its promises."""

import bisect
import itertools
from dataclasses import dataclass, field

# After a fault has ended, a write must be accepted within the longest lease and a long turn, with
# some to spare; and one of every worker's within the time that a round of long turns takes.
FIRST_WRITE_WITHIN = 15
EVERY_WORKER_WITHIN = 40


@dataclass(frozen=True, order=True)
class Moment:
    """Each line of the journal is one atomic append, so `line` gives the true order."""

    line: int
    at: float


@dataclass
class Turn:
    worker: str
    token: int
    entered: Moment
    last_heard: Moment
    #: The hold said `held` from `entered` until after this. None if it was never seen to.
    held_until: Moment | None = None
    outcome: str | None = None  # wrote or refused
    concluded: Moment | None = None


@dataclass
class Fault:
    name: str
    victim: str
    began: Moment
    ended: Moment | None = None

    @property
    def makes_redis_forget(self):
        return self.name == "restart"


@dataclass
class History:
    turns: list = field(default_factory=list)
    faults: list = field(default_factory=list)
    _lines: int = 0
    _current: dict = field(default_factory=dict)

    def add(self, line):
        event, who, detail, at = line.split()
        self._lines += 1
        now, turn = Moment(self._lines, float(at)), self._current.get(who)
        match event:
            case "fault":
                self.faults.append(Fault(detail, who, now))
            case "healed":
                self.faults[-1].ended = now
            case "enter":
                self._current[who] = Turn(who, int(detail), now, now)
                self.turns.append(self._current[who])
            case "held":
                # The check came after the line before, but maybe long before this one.
                turn.held_until = turn.last_heard
            case "wrote" | "refused":
                turn.outcome, turn.concluded = event, now
        if event in ("held", "lost", "wrote", "refused"):
            turn.last_heard = now

    def count(self, outcome):
        return sum(turn.outcome == outcome for turn in self.turns)

    def first_writes(self, fault):
        """For each worker, the seconds from the fault's end to its next accepted write."""
        start = bisect.bisect(self.turns, fault.began, key=lambda turn: turn.entered)
        writes = (
            t for t in self.turns[start:] if t.outcome == "wrote" and t.concluded > fault.ended
        )
        return {turn.worker: turn.concluded.at - fault.ended.at for turn in reversed(list(writes))}

    def clashes(self):
        """Pairs of holds that were held at once, or in the reverse order of their tokens."""
        inside, previous = [], []
        for turn in (turn for turn in self.turns if turn.held_until):
            inside = [other for other in inside if other.held_until > turn.entered]
            disorderly = [o for o in previous if o.token >= turn.token and o not in inside]
            yield from ((other, turn) for other in inside + disorderly)
            inside.append(turn)
            previous = [turn]

    def is_excused(self, earlier, later):
        """Whether Redis forgot its keys between two grants, which no lock can make up for."""
        return any(
            fault.makes_redis_forget
            and earlier.entered < fault.ended
            and fault.began < later.entered
            for fault in self.faults
        )


def violations(history, balance, accepted, workers):
    """Each broken promise, in words. `accepted` is the token of each write that the store took."""
    if lost := len(accepted) - balance:
        yield f"{lost} of {len(accepted)} accepted updates were lost"
    acknowledged = {turn.token for turn in history.turns if turn.outcome == "wrote"}
    if missing := acknowledged - set(accepted):
        yield f"{len(missing)} acknowledged writes are not in the store"
    if disorder := sum(a >= b for a, b in itertools.pairwise(accepted)):
        yield f"{disorder} writes were accepted out of token order"
    if repeats := len(history.turns) - len({turn.token for turn in history.turns}):
        yield f"{repeats} tokens were granted twice"
    for earlier, later in history.clashes():
        if not history.is_excused(earlier, later):
            yield f"{later.worker} at line {later.entered.line} clashes with {earlier}"
    for fault in history.faults:
        waits = history.first_writes(fault)
        late = [w for w in workers if waits.get(w, float("inf")) > EVERY_WORKER_WITHIN]
        if late or min(waits.values()) > FIRST_WRITE_WITHIN:
            yield f"no progress after {fault.name} at line {fault.began.line}: {waits}"
