"""Assertions over time."""

import time

# How long a test waits for something that should happen at once. It is far below the default
# lease of 30 s, so whatever happens within it was not caused by that lease running out.
PATIENCE = 10.0


def eventually(condition, timeout=PATIENCE, what=None):
    """Polls until `condition()` is truthy, and returns that value."""
    deadline = time.monotonic() + timeout
    pause = 0.002
    while True:
        expired = time.monotonic() > deadline
        if value := condition():
            return value
        assert not expired, f"{what or 'the condition'} did not come about in {timeout} s"
        time.sleep(pause)
        pause = min(pause * 2, 0.05)


def throughout(seconds, condition):
    """Checks that `condition()` is truthy from now until `seconds` have passed."""
    started = time.monotonic()
    while True:
        elapsed = time.monotonic() - started
        assert condition(), f"the condition stopped holding after {elapsed:.2f} of {seconds} s"
        if elapsed >= seconds:
            return
        time.sleep(0.1)
