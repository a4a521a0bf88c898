"""What happened in a run, and whether the primitives kept their promises."""

import bisect
import collections
import itertools
from dataclasses import dataclass, field

# After a fault has ended, a write must be accepted within the longest lease and a long turn, with
# some to spare; and one of every worker's within the time that a round of long turns takes. So
# must a turn of every kind begin.
FIRST_WRITE_WITHIN = 15
EVERY_WORKER_WITHIN = 40

PERMITS = 2
KINDS = ("account", "read", "write", "permit", "left", "right", "both", "once")
# The names that a kind of turn holds, where that is not just its own.
_NAMES = {"read": ["ledger"], "write": ["ledger"], "both": ["left", "right"]}

# What a live holder has to outlast, provided that its watchdog timeout is the longer one.
MAINTENANCE = (
    *("switch-over", "switch-over-behind", "reshard", "restart-empty"),
    *("restart-replica", "reload-replica", "freeze-replica", "cut-off-replica"),
)
LONG_TIMEOUT = 8


@dataclass(frozen=True, order=True)
class Moment:
    """Each line of the journal is one atomic append, so `line` gives the true order."""

    line: int
    at: float


@dataclass
class Turn:
    worker: str
    #: One of `KINDS`; a `once` is followed by its key.
    kind: str
    token: int
    entered: Moment
    last_heard: Moment
    #: The hold said `held` from `entered` until after this. None if it was never seen to.
    held_until: Moment | None = None
    #: When it first said otherwise.
    lost: Moment | None = None
    outcome: str | None = None  # wrote or refused
    concluded: Moment | None = None

    @property
    def is_once(self):
        return self.kind.startswith("once")

    def excludes(self, other):
        """Whether two turns on one name have to be apart."""
        return self.kind != other.kind or self.kind not in ("read", "permit")

    def must_outrank(self, other):
        """A turn on two names tells the token of only one."""
        return self.excludes(other) and (self.kind == "both") == (other.kind == "both")


@dataclass
class Fault:
    name: str
    victim: str
    began: Moment
    ended: Moment | None = None


@dataclass
class History:
    #: The turns of each name, in order. Each `once` key is a name.
    names: dict = field(default_factory=lambda: collections.defaultdict(list))
    #: The turns of each of `KINDS`, in order.
    kinds: dict = field(default_factory=lambda: {kind: [] for kind in KINDS})
    #: What the callers of each `once` key were given.
    results: dict = field(default_factory=lambda: collections.defaultdict(set))
    faults: list = field(default_factory=list)
    _lines: int = 0
    _current: dict = field(default_factory=dict)

    @property
    def turns(self):
        """Those on the account."""
        return self.kinds["account"]

    def add(self, line):
        event, who, detail, at = line.split()
        worker, _, kind = who.partition("/")
        self._lines += 1
        now, turn = Moment(self._lines, float(at)), self._current.get(who)
        match event:
            case "fault":
                self.faults.append(Fault(detail, who, now))
            case "healed":
                self.faults[-1].ended = now
            case "enter":
                turn = self._current[who] = Turn(worker, kind, int(detail), now, now)
                self.kinds[kind.partition("-")[0]].append(turn)
                for name in _NAMES.get(kind, [kind]):
                    self.names[name].append(turn)
            case "held":
                # The check came after the line before, but maybe long before this one.
                turn.held_until = turn.last_heard
            case "lost":
                turn.lost = turn.lost or now
            case "wrote" | "refused":
                turn.outcome, turn.concluded = event, now
            case "got":
                self.results[kind].add(int(detail))
        if event in ("held", "lost", "wrote", "refused"):
            turn.last_heard = now

    def count(self, outcome):
        return sum(turn.outcome == outcome for turn in self.turns)

    def since(self, moment, kind):
        turns = self.kinds[kind]
        return turns[bisect.bisect(turns, moment, key=lambda turn: turn.entered) :]

    def first_writes(self, fault):
        """For each worker, the seconds from the fault's end to its next accepted write."""
        turns = self.since(fault.began, "account")
        writes = [t for t in turns if t.outcome == "wrote" and t.concluded > fault.ended]
        return {turn.worker: turn.concluded.at - fault.ended.at for turn in reversed(writes)}

    def stalled(self, fault):
        """The kinds that have had no turn soon after the fault."""
        deadline = fault.ended.at + EVERY_WORKER_WITHIN
        firsts = {kind: self.since(fault.ended, kind)[:1] for kind in KINDS}
        return [
            kind for kind, first in firsts.items() if not first or first[0].entered.at > deadline
        ]

    def clashes(self):
        """Each turn that should not have begun, with the earlier turns that forbid it."""
        for turns in self.names.values():
            if turns[0].is_once:
                yield from ((turns[:n], turn) for n, turn in enumerate(turns) if n)
            else:
                yield from _clashes([turn for turn in turns if turn.held_until])

    def needless_losses(self):
        """Holds that ended in routine maintenance, each with that fault."""
        lost = [turn for turns in self.kinds.values() for turn in turns if turn.lost]
        for turn in (turn for turn in lost if turn.worker.endswith(f"-{LONG_TIMEOUT}s")):
            # The faults that can have cost it its lease.
            since = turn.lost.at - LONG_TIMEOUT * 2
            causes = [f for f in self.faults if f.began < turn.lost and since < f.ended.at]
            causes = [f for f in causes if f.ended.at > turn.entered.at - LONG_TIMEOUT]
            if all(fault.name in MAINTENANCE for fault in causes):
                yield turn, [fault.name for fault in causes]


def _clashes(turns):
    """Holds of one name that were held at once, or in the reverse order of their tokens."""
    inside, previous = [], []
    for turn in turns:
        inside = [other for other in inside if other.held_until > turn.entered]
        if turn.kind == "permit" and len(inside) >= PERMITS:
            yield list(inside), turn
        disorderly = [o for o in previous if turn.must_outrank(o) and o.token >= turn.token]
        for other in inside + [each for each in disorderly if each not in inside]:
            if turn.excludes(other):
                yield [other], turn
        inside.append(turn)
        previous = [turn]


def violations(history, balance, accepted, workers):
    """Each broken promise, in words. `accepted` is the token of each write that the store took."""
    if lost := len(accepted) - balance:
        yield f"{lost} of {len(accepted)} accepted updates were lost"
    acknowledged = {turn.token for turn in history.turns if turn.outcome == "wrote"}
    if missing := acknowledged - set(accepted):
        yield f"{len(missing)} acknowledged writes are not in the store"
    if disorder := sum(a >= b for a, b in itertools.pairwise(accepted)):
        yield f"{disorder} writes were accepted out of token order"
    for name, turns in history.names.items():
        tokens = [(turn.kind == "both", turn.token) for turn in turns]
        if repeats := len(tokens) - len(set(tokens)):
            yield f"{repeats} tokens of {name} were granted twice"
    for earlier, later in history.clashes():
        yield f"{later.worker} at line {later.entered.line} clashes with {earlier}"
    for key, results in history.results.items():
        if strange := results - {turn.token for turn in history.names.get(key, [])}:
            yield f"the callers of {key} got {strange}, which no run returned"
    for turn, causes in history.needless_losses():
        yield f"{turn.worker} lost a hold at line {turn.lost.line} through {causes or 'nothing'}"
    for fault in history.faults:
        waits = history.first_writes(fault)
        late = [w for w in workers if waits.get(w, float("inf")) > EVERY_WORKER_WITHIN]
        if late or min(waits.values()) > FIRST_WRITE_WITHIN:
            yield f"no progress after {fault.name} at line {fault.began.line}: {waits}"
        if stalled := history.stalled(fault):
            yield f"no turn of {stalled} after {fault.name} at line {fault.began.line}"
