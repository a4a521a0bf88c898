"""Django, Node and Rust, each in a program of its own."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from harness.server import ROOT

from .support import DIALECTS

HERE = Path(__file__).parent


def run(*command, **env):
    result = subprocess.run(command, capture_output=True, text=True, env={**os.environ, **env})
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def debits(url, server, mode):
    applied, refusal = run(sys.executable, HERE / "django_shop.py", url, server.url, mode).split(
        "\n", 1
    )
    assert "not in a transaction" in refusal
    return int(applied)


@pytest.mark.usefixtures("begin")
@pytest.mark.parametrize("dialect", DIALECTS)
def test_atomic_requests_lose_no_debit(urls, servers, dialect):
    assert debits(urls[dialect], servers[0], "fenced") == 100


@pytest.mark.usefixtures("begin")
@pytest.mark.parametrize("dialect", ["postgres", "mysql"])
def test_atomic_requests_lose_debits_without_the_fence(urls, servers, dialect):
    assert debits(urls[dialect], servers[0], "unfenced") < 100


def test_node(urls, servers):
    given = json.dumps({**urls, "redis": [server.url for server in servers]})
    assert "# fail 0" in run("node", "--test-reporter=tap", HERE / "node/drivers.mjs", URLS=given)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_rust(urls, servers, dialect):
    program = ROOT / "target/debug/watchlock-sql-tests"
    assert run(program, urls[dialect], *(server.url for server in servers)) == "passed\n"
