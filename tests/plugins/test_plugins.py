"""The examples that plug watchlock into other projects, each on a server of its own."""

import os
import subprocess

import pytest

from harness import RedisServer
from harness.pages import ROOT

FOLDER = ROOT / "examples/plugins"


# Medusa's own Redis provider never closes its connection.
@pytest.mark.parametrize(
    "arguments", ["verrou-store.test.mjs", "--test --test-force-exit medusa-provider.test.cjs"]
)
def test_plugin(arguments):
    with RedisServer() as server:
        env = {**os.environ, "WATCHLOCK_URL": server.url}
        subprocess.run(["node", *arguments.split()], cwd=FOLDER, env=env, check=True)
