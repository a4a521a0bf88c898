import os
import pty
import re
import select
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from harness import PATIENCE, eventually, free_port

# Prints the id of a grandchild that ignores SIGTERM.
STUBBORN_FAMILY = "(trap '' TERM; exec sleep 60) & echo $!; wait"


def is_running(pid):
    state = subprocess.run(
        ["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True
    ).stdout.strip()
    return bool(state) and not state.startswith("Z")


def test_streams_status_arguments_and_token_are_passed_on(watchlock, server):
    script = 'cat; echo "$WATCHLOCK_TOKEN $1"; echo oops >&2; exit 7'
    result = watchlock("run", "job", "--", "sh", "-c", script, "sh", "$HOME; *", input="fed\n")
    assert re.fullmatch(r"fed\n\d{16} \$HOME; \*\n", result.stdout)
    assert (result.returncode, result.stderr) == (7, "oops\n")
    assert not server.admin.exists("job")


def test_five_starts_with_a_minimum_hold_run_the_job_once(watchlock):
    jobs = []
    for _ in range(5):
        jobs.append(
            watchlock.start("run", "-n", "--min-hold", "10s", "nightly", "--", "echo", "ran")
        )
        time.sleep(0.4)
    outcomes = sorted((job.wait(PATIENCE), job.stdout.read(), job.stderr.read()) for job in jobs)
    assert outcomes == [(0, "ran\n", "")] + [(1, "", "")] * 4


def test_the_example_cron_line_runs_its_job_once(watchlock, tmp_path):
    crontab = (Path(__file__).resolve().parents[2] / "examples/crontab").read_text()
    [line] = [line for line in crontab.splitlines() if line[:1].isdigit()]
    job = tmp_path / "nightly-report"
    job.write_text("#!/bin/sh\necho reported\n")
    job.chmod(0o755)
    env = {**watchlock.env, "PATH": f"{tmp_path}:{watchlock.env['PATH']}"}
    runs = [
        subprocess.run(line.split(None, 5)[5], shell=True, env=env, capture_output=True, text=True)
        for _ in "ab"
    ]
    assert [(run.returncode, run.stdout, run.stderr) for run in runs] == [
        (0, "reported\n", ""),
        (0, "", ""),
    ]


@pytest.mark.parametrize("options", [["-n"], ["--wait", "200ms"]])
def test_a_busy_lock_gives_the_conflict_status(watchlock, options):
    watchlock.hold("job")
    result = watchlock("run", "job", *options, "--conflict-exit-code", "42", "--", "echo", "ran")
    assert (result.returncode, result.stdout) == (42, "")


def test_a_waiter_runs_after_the_holder(watchlock):
    holder = watchlock.hold("job")
    waiter = watchlock.start("run", "job", "--", "echo", "ran")
    watchlock.await_waiters("job", 1)
    holder.stdin.close()
    assert (waiter.wait(PATIENCE), waiter.stdout.read()) == (0, "ran\n")


def test_shared_jobs_overlap_and_keep_out_an_exclusive_one(watchlock):
    watchlock.hold("data", "--shared")
    watchlock.hold("data", "--shared")
    assert watchlock("run", "data", "-n", "--exclusive", "--", "true").returncode == 1
    plain = watchlock("run", "data", "-n", "--", "true")
    assert (plain.returncode, "read/write lock" in plain.stderr) == (2, True)


def test_permits_bound_the_jobs(watchlock):
    watchlock.hold("pool", "--permits", "2")
    watchlock.hold("pool", "--permits", "2")
    assert watchlock("run", "pool", "-n", "--permits", "2", "--", "true").returncode == 1


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1])
def test_signals_reach_the_command_while_the_lock_is_kept(watchlock, server, number):
    script = f"import signal, sys\nsignal.signal({int(number)}, lambda *_: print('caught'))\n"
    job = watchlock.start(
        "run", "job", "--", sys.executable, "-uc", script + "print('in'); sys.stdin.read()"
    )
    assert job.stdout.readline() == "in\n"
    job.send_signal(number)
    assert job.stdout.readline() == "caught\n"
    assert server.admin.exists("job")
    job.stdin.close()
    assert job.wait(PATIENCE) == 0


def test_death_by_signal_is_reported_as_a_shell_does(watchlock):
    assert watchlock("run", "job", "--", "sh", "-c", "kill -KILL $$").returncode == 137


def test_an_interrupted_wait_leaves_the_queue(watchlock):
    watchlock.hold("job")
    waiter = watchlock.start("run", "job", "--", "echo", "ran")
    watchlock.await_waiters("job", 1)
    waiter.send_signal(signal.SIGTERM)
    assert (waiter.wait(PATIENCE), waiter.stdout.read()) == (143, "")
    assert watchlock.json("status", "job")["waiters"] == 0


def test_loss_stops_the_whole_process_group(watchlock, server):
    job = watchlock.start(
        "run", "job", "--watchdog-timeout", "3s", "--", "sh", "-c", STUBBORN_FAMILY
    )
    grandchild = int(job.stdout.readline())
    server.admin.delete("job")
    assert job.wait(PATIENCE) == 75
    eventually(lambda: not is_running(grandchild))
    assert "was lost" in job.stderr.read()


def test_max_hold_stops_a_hung_command(watchlock):
    result = watchlock("run", "job", "--max-hold", "1s", "--", "sleep", "60")
    assert (result.returncode, "max_hold" in result.stderr) == (75, True)


def test_no_part_of_the_command_outlives_a_killed_watchlock(watchlock):
    job = watchlock.start("run", "job", "--", "sh", "-c", "read go; " + STUBBORN_FAMILY)
    print("go", file=job.stdin, flush=True)
    grandchild = int(job.stdout.readline())
    assert is_running(grandchild)
    job.kill()
    eventually(lambda: not is_running(grandchild))


def test_a_missing_command_is_named_and_frees_the_lock(watchlock, server):
    result = watchlock("run", "job", "--", "no-such-command")
    assert (result.returncode, "no-such-command" in result.stderr) == (127, True)
    assert not server.admin.exists("job")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--wait", "soon"], "soon"),
        (["--wait", "5"], "unit"),
        (["--permits", "0"], "permits"),
        (["--url", "memory://"], "memory://"),
        (["--min-hold", "2s", "--max-hold", "1s"], "min_hold"),
        (["--shared", "--permits", "2"], "--shared"),
    ],
)
def test_bad_options_are_named_and_nothing_runs(watchlock, server, options, cause):
    result = watchlock("run", "job", *options, "--", "echo", "ran")
    assert (result.returncode, result.stdout, cause in result.stderr) == (2, "", True)
    assert server.admin.dbsize() == 0


def test_an_outage_is_not_taken_for_a_conflict(command_for):
    watchlock = command_for(f"redis://:hunter2@127.0.0.1:{free_port()}")
    result = watchlock("run", "job", "--wait", "1s", "--", "echo", "ran")
    assert (result.returncode, result.stdout, "refused" in result.stderr) == (69, "", True)
    assert "hunter2" not in result.stderr + watchlock("--help").stdout


def test_on_a_terminal_it_names_the_holder_and_the_command_can_read(watchlock):
    holder = watchlock.hold("job")
    screen, terminal = pty.openpty()
    become_controlled = (
        "import os, sys; os.open(os.ttyname(0), os.O_RDWR); os.execv(sys.argv[1], sys.argv[1:])"
    )
    job = subprocess.Popen(
        [
            sys.executable,
            "-c",
            become_controlled,
            watchlock.path,
            "run",
            "job",
            "--",
            "sh",
            "-c",
            'read a; echo "got $a"',
        ],
        env=watchlock.env,
        stdin=terminal,
        stdout=terminal,
        stderr=terminal,
        start_new_session=True,
    )
    seen = bytearray()

    def shows(text):
        while select.select([screen], [], [], 0)[0]:
            seen.extend(os.read(screen, 1024))
        return text.encode() in seen

    try:
        eventually(lambda: shows(f"pid {holder.pid}"))
        holder.stdin.close()
        os.write(screen, b"typed\n")
        eventually(lambda: shows("got typed"))
        assert job.wait(PATIENCE) == 0
    finally:
        job.kill()
        os.close(screen)
        os.close(terminal)
