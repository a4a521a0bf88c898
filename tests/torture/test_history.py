"""The checker finds each kind of violation, and takes nothing else for one."""

import pytest

from .history import History, violations


def check(story, balance, accepted):
    history = History()
    for at, line in enumerate(story.split(", ")):
        history.add(f"{line} {at}")
    return list(violations(history, balance, accepted, ["a", "b"]))


def turn(who, token):
    return f"enter {who} {token}, held {who} {token}, wrote {who} {token}, held {who} {token}"


IN_TURN = f"{turn('a', 1)}, {turn('b', 2)}"
RESTART = "fault - restart, healed - restart"
AFTERWARDS = f"{turn('b', 2)}, held a 1, held a 1, refused a 1, {turn('a', 3)}"


@pytest.mark.parametrize(
    ("story", "accepted"),
    [
        (IN_TURN, [1, 2]),
        # Frozen between checking the hold and saying so.
        (f"enter a 1, {turn('b', 2)}, held a 1, refused a 1, lost a 1", [2]),
        # Frozen between the grant and saying so.
        (f"{turn('b', 2)}, enter a 1, lost a 1, refused a 1", [2]),
        (f"enter a 1, {RESTART}, {AFTERWARDS}", [2, 3]),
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
        (f"{RESTART}, enter a 1, {AFTERWARDS}", 2, [2, 3], "clashes"),
        (f"enter a 1, fault - cut, healed - cut, {AFTERWARDS}", 2, [2, 3], "clashes"),
        (f"{RESTART}, {turn('a', 1)}", 1, [1], "no progress"),
    ],
)
def test_a_violation_is_found(story, balance, accepted, complaint):
    (found,) = check(story, balance, accepted)
    assert complaint in found
