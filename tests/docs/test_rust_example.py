import contextlib
import subprocess

from harness import RedisServer, eventually
from harness.pages import ROOT, blocks

PROGRAM = ROOT / "target/debug/leader-election"


def test_leader_election():
    with RedisServer() as server, contextlib.ExitStack() as stack:
        options = {"env": {"WATCHLOCK_URL": server.url}, "text": True}

        def candidate():
            process = subprocess.Popen([PROGRAM], stdout=subprocess.PIPE, **options)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        def who():
            return subprocess.check_output([PROGRAM, "who"], **options).split()

        def next_news(process):
            return next(line for line in process.stdout if line != "working\n").split()

        assert who() == ["nobody"]
        first = candidate()
        terms = [next_news(first)[-1]]
        second = candidate()
        eventually(lambda: server.admin.exists("watchlock:{leader}:queue:leader"))
        assert who()[1] == str(first.pid)

        server.admin.delete("leader")
        terms.append(next_news(second)[-1])
        assert next_news(first)[0] == "deposed:"
        second.kill()
        terms.append(next_news(first)[-1])
        assert int(terms[0]) < int(terms[1]) < int(terms[2])


def test_traces():
    (block,) = [it for it in blocks(ROOT / "docs/guides/observability.md", "rust") if it.original]
    with RedisServer() as server:
        options = {"env": {"WATCHLOCK_URL": server.url}, "text": True}
        assert subprocess.check_output([ROOT / "target/debug/traces"], **options) == block.output
