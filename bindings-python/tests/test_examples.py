"""The programs in examples/python, under their real hosts."""

import itertools
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from celery import Celery

from harness import eventually, free_port
from harness.web import begin, fetch, finish, wait_for_port


def assert_took_turns(turns):
    turns = sorted(turns, key=lambda turn: turn["token"])
    for earlier, later in itertools.pairwise(turns):
        assert earlier["token"] < later["token"] and earlier["ended"] <= later["started"]


def test_leader_election(python, client, redis):
    def who():
        asking = python("-m", "leader_election", "who", stdout=subprocess.PIPE)
        return asking.communicate(timeout=30)[0].split()

    def next_news(candidate):
        return next(line for line in candidate.stdout if line != "working\n").split()

    leadership = client.lock("leader")
    assert who() == ["nobody"]
    first = python("-m", "leader_election", stdout=subprocess.PIPE)
    terms = [next_news(first)[-1]]
    second = python("-m", "leader_election", stdout=subprocess.PIPE)
    eventually(lambda: leadership.status().waiters == 1)
    assert who()[1] == str(first.pid)

    leadership.force_release()
    terms.append(next_news(second)[-1])
    assert next_news(first) == ["stopped"]
    second.kill()
    terms.append(next_news(first)[-1])
    assert int(terms[0]) < int(terms[1]) < int(terms[2])
    first.terminate()
    assert (next_news(first), first.wait(timeout=30), who()) == (["stopped"], 0, ["nobody"])


def test_a_periodic_job_on_three_processes(python, redis, tmp_path):
    with (tmp_path / "runs").open("a") as runs:
        for _ in range(3):
            python("-m", "periodic_job", 0.5, stdout=runs)

    def tokens():
        return [int(line.split()[-1]) for line in (tmp_path / "runs").read_text().splitlines()]

    eventually(lambda: len(tokens()) >= 5)
    # A token is the server's time in microseconds, and min_hold is 0.4 s.
    assert all(later - earlier > 390_000 for earlier, later in itertools.pairwise(sorted(tokens())))


def test_fastapi(python, client, name):
    python("-m", "uvicorn", "fastapi_app:app", "--port", port := free_port())
    wait_for_port(port)
    lock, path = client.lock(f"report:{name}"), f"/reports/{name}"
    with lock:
        refusal = fetch(port, f"{path}?wait=0", method="PUT")
        assert (refusal.status, refusal.headers["Retry-After"]) == (409, "1")
        # More wait than there are threads for `def` handlers, and the server goes on.
        waiting = [begin(port, path, method="PUT") for _ in range(60)]
        eventually(lambda: lock.status().waiters == 60)
        assert fetch(port, "/reports/another", method="PUT").status == 200
    assert_took_turns([finish(connection).json for connection in waiting])


@pytest.mark.parametrize("worker", ["sync", "gthread", "gevent"])
def test_gunicorn_preload(python, redis, worker):
    port = free_port()
    options = ["--preload", "--workers", 3, "--worker-class", worker, "--no-control-socket"]
    python("-m", "gunicorn", *options, "--bind", f"127.0.0.1:{port}", "gunicorn_app:app")
    wait_for_port(port)
    turns = []

    def several_workers_have_served():
        turns.extend(threads.map(lambda _: fetch(port, "/").json, range(12)))
        return len({turn["pid"] for turn in turns}) > 1

    with ThreadPoolExecutor(12) as threads:
        eventually(several_workers_have_served, timeout=60)
    assert_took_turns(turns)


def test_celery_prefork(python, client, server, redis, name):
    options = ["--pool", "prefork", "--concurrency", 3, "--without-mingle", "--without-gossip"]
    worker = python("-m", "celery", "--app", "celery_task", "worker", *options)
    with Celery(broker=server.url, backend=server.url) as app:

        def results(task):
            sent = [app.send_task(f"celery_task.{task}", [name]) for _ in range(9)]
            return [each.get(timeout=60) for each in sent]

        assert_took_turns(results("sync_account"))
        assert len(set(results("send_invoice"))) == 1

        request = f"import celery_task; print(celery_task.request_export({name!r}))"
        task = python("-c", request, stdout=subprocess.PIPE).communicate(timeout=60)[0].strip()
        assert app.AsyncResult(task).get(timeout=60)["token"] > 0

        account = client.lock(f"account:{name}")
        hanging = app.send_task("celery_task.sync_account", [name, 600], soft_time_limit=0.5)
        assert "SoftTimeLimitExceeded" in repr(hanging.get(timeout=60, propagate=False))
        assert not account.status().locked

        running = app.send_task("celery_task.sync_account", [name, 1])
        eventually(lambda: account.status().locked)
        worker.terminate()
        assert running.get(timeout=60)["token"] > 0
        worker.wait(timeout=60)
        assert not account.status().locked


def test_a_host_may_start_and_stop_an_application_many_times(run):
    output, _ = run("hosting", "start_and_stop", "fastapi_app")
    assert output.split() == ["open", "closed"] * 3
