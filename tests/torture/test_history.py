"""The checker finds each kind of violation, and takes nothing else for one."""

import pytest

from .history import KINDS, History, violations


def check(story, balance=0, accepted=()):
    """Each line of the story takes a second. Its turns are on the account unless they say."""
    history = History()
    for at, line in enumerate(story.split(", ")):
        event, who, detail = line.split()
        history.add(
            f"{event} {who if '/' in who or who == '-' else f'{who}/account'} {detail} {at}"
        )
    return list(violations(history, balance, list(accepted), ["a", "b"]))


def turn(who, token):
    return f"enter {who} {token}, held {who} {token}, wrote {who} {token}, held {who} {token}"


def fault(name):
    return f"fault - {name}, healed - {name}"


def together(*holders):
    """They enter one after another, and then all say twice that they hold."""
    lines = [f"{who} {token}" for token, who in enumerate(holders, 1)]
    return ", ".join(f"{event} {line}" for event in ("enter", "held", "held") for line in lines)


IN_TURN = f"{turn('a', 1)}, {turn('b', 2)}"
EVERY_KIND = ", ".join(f"enter c/{kind} {90 + n}" for n, kind in enumerate(KINDS))
AFTERWARDS = f"{turn('b', 2)}, held a 1, held a 1, refused a 1, {turn('a', 3)}, {EVERY_KIND}"
RECOVERY = f"{IN_TURN}, {EVERY_KIND}"
RUN, RERUN = "enter a/once-7 1", "enter b/once-7 2"


@pytest.mark.parametrize(
    ("story", "accepted"),
    [
        (IN_TURN, [1, 2]),
        # Frozen between checking the hold and saying so.
        (f"enter a 1, {turn('b', 2)}, held a 1, refused a 1, lost a 1", [2]),
        # Frozen between the grant and saying so.
        (f"{turn('b', 2)}, enter a 1, lost a 1, refused a 1", [2]),
        (together("a/read", "b/read", "c/read"), []),
        (together("a/permit", "b/permit"), []),
        (together("a/left", "b/right"), []),
        (f"{RUN}, enter b/once-8 2, got b/once-7 1", []),
        (f"enter c-8s/left 1, {fault('partition')}, lost c-8s/left 1, {RECOVERY}", [1, 2]),
        (f"enter c-2s/left 1, {fault('switch-over')}, lost c-2s/left 1, {RECOVERY}", [1, 2]),
    ],
)
def test_a_sound_history_passes(story, accepted):
    assert check(story, len(accepted), accepted) == []


@pytest.mark.parametrize(
    ("story", "balance", "accepted", "complaint"),
    [
        (IN_TURN, 1, [1, 2], "1 of 2 accepted updates were lost"),
        (IN_TURN, 1, [1], "not in the store"),
        (IN_TURN, 2, [2, 1], "out of token order"),
        (f"{turn('a', 2)}, enter b 1, held b 1, refused b 1", 1, [2], "clashes"),
        (f"{turn('a', 1)}, enter b 1", 1, [1], "granted twice"),
        (f"enter a 1, {AFTERWARDS}", 2, [2, 3], "clashes"),
        *(
            (f"enter a 1, {fault(name)}, {AFTERWARDS}", 2, [2, 3], "clashes")
            for name in ("restart", "wipe", "switch-over", "kill-primary", "isolate-primary")
        ),
        (f"{fault('cut')}, {turn('a', 1)}, {EVERY_KIND}", 1, [1], "no progress"),
        (f"{fault('cut')}, {IN_TURN}", 2, [1, 2], "no turn of ['read'"),
        (together("a/read", "b/write"), 0, [], "clashes"),
        (together("a/write", "b/write"), 0, [], "clashes"),
        (together("a/permit", "b/permit", "c/permit"), 0, [], "clashes"),
        (together("a/both", "b/right"), 0, [], "clashes"),
        (f"{RUN}, {RERUN}", 0, [], "clashes"),
        (f"{RUN}, got b/once-7 2", 0, [], "no run returned"),
        ("enter c-8s/left 1, lost c-8s/left 1", 0, [], "through nothing"),
        (
            f"enter c-8s/left 1, {fault('switch-over')}, lost c-8s/left 1, {RECOVERY}",
            2,
            [1, 2],
            "lost a hold",
        ),
    ],
)
def test_a_violation_is_found(story, balance, accepted, complaint):
    (found,) = check(story, balance, accepted)
    assert complaint in found
