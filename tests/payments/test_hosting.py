"""The Python example under a host that runs its start-up and shutdown more than once."""

import os
import subprocess
import sys

from .support import EXAMPLES, Shop

HOST = EXAMPLES.parent / "bindings-python/tests/programs/hosting.py"


def test_a_host_may_start_and_stop_it_many_times(tmp_path):
    with Shop(tmp_path) as shop:
        output = subprocess.check_output(
            [sys.executable, HOST, "start_and_stop", "name", "payments"],
            env={**os.environ, **shop.env, "PYTHONPATH": str(EXAMPLES / "python")},
            text=True,
            timeout=60,
        )
    assert output.split() == ["open", "closed"] * 3
