"""`run` and the job's processes."""

import os
import resource
import signal
import subprocess
import sys

import pytest

from harness import PATIENCE, eventually, throughout

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="only Linux follows descendants")

# Says its id, and lives until its input ends. SIGTERM only makes it say so.
WORKER = """
import os, signal, sys
if "daemon" in sys.argv:
    if os.fork():
        os._exit(0)
    os.setsid()
if "mortal" not in sys.argv:
    signal.signal(signal.SIGTERM, lambda *_: os.write(1, b"winding down\\n"))
os.write(1, b"%d\\n" % os.getpid())
os.read(3, 1)
"""


def start_worker(watchlock, script, *options):
    """Runs a script in which `worker` starts one, and gives the run and the worker's id."""
    script = f'exec 3<&0; python=$0 code=$1; worker() {{ "$python" -c "$code" "$@"; }}; {script}'
    job = watchlock.start("run", "job", *options, "--", "sh", "-c", script, sys.executable, WORKER)
    return job, int(job.stdout.readline())


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True)
    return state.stdout.strip()[:1] not in ("", "Z")


def keeps_the_lock_until_its_input_ends(job, server):
    throughout(0.5, lambda: job.poll() is None and server.admin.exists("job"))
    job.stdin.close()
    status = job.wait(PATIENCE)
    assert not server.admin.exists("job")
    return status


def test_after_sigterm_the_lock_is_kept_while_a_worker_winds_down(watchlock, server):
    job, _ = start_worker(watchlock, "worker; echo never")
    job.terminate()
    assert job.stdout.readline() == "winding down\n"
    assert keeps_the_lock_until_its_input_ends(job, server) == 143


@pytest.mark.parametrize("start", ["worker &", pytest.param("worker daemon;", marks=linux_only)])
def test_the_lock_is_kept_for_what_the_command_leaves_running(watchlock, server, start):
    job, _ = start_worker(watchlock, f"{start} exit 7")
    assert keeps_the_lock_until_its_input_ends(job, server) == 7


def test_command_only_releases_and_leaves_the_rest_running(watchlock, server):
    job, worker = start_worker(watchlock, "worker & exit 7", "--command-only")
    assert (job.wait(PATIENCE), server.admin.exists("job")) == (7, 0)
    throughout(0.3, lambda: is_running(worker))


@linux_only
def test_ctrl_c_ends_what_the_command_left_running(watchlock):
    job, worker = start_worker(watchlock, "worker daemon mortal")
    # The first may still find the command itself.
    eventually(lambda: job.send_signal(signal.SIGINT) or job.poll() is not None)
    assert not is_running(worker)


@linux_only
@pytest.mark.parametrize("script", ["worker daemon; read line", "worker daemon"])
def test_loss_stops_a_descendant_in_another_session(watchlock, server, script):
    job, worker = start_worker(watchlock, script, "--watchdog-timeout", "3s")
    server.admin.delete("job")
    assert (job.wait(PATIENCE), is_running(worker)) == (75, False)


@linux_only
def test_a_descendant_in_another_session_does_not_outlive_a_killed_watchlock(watchlock):
    job, worker = start_worker(watchlock, "worker daemon; read line")
    # The guard is told of new groups once a second.
    throughout(2.5, lambda: is_running(worker))
    job.kill()
    eventually(lambda: not is_running(worker))


def test_the_children_of_a_shell_that_execs_it_are_not_waited_for(watchlock):
    script = "exec > >(cat); exec watchlock run job -- echo ran"
    result = subprocess.run(
        ["bash", "-c", script], env=watchlock.env, capture_output=True, timeout=PATIENCE
    )
    assert (result.returncode, result.stdout) == (0, b"ran\n")


def test_a_script_with_no_interpreter_line_runs(watchlock, tmp_path):
    script = tmp_path / "old script"
    script.write_text('echo "$1 ${#WATCHLOCK_TOKEN}"; exit 3\n')
    script.chmod(0o755)
    watchlock.env["PATH"] += f":{tmp_path}"
    for program in (str(script), script.name):
        result = watchlock("run", "job", "--", program, "$HOME; *")
        assert (result.returncode, result.stdout) == (3, "$HOME; * 16\n")


@linux_only
@pytest.mark.parametrize("name", ["SIGRTMIN", "SIGRTMAX", "SIGXFSZ", "SIGPIPE"])
def test_death_by_any_signal_gives_128_and_its_number(watchlock, name):
    number = int(getattr(signal, name))
    result = watchlock("run", "job", "--", "sh", "-c", f"ulimit -c 0; kill -{number} $$")
    assert (result.returncode, result.stderr) == (128 + number, "")


def test_the_command_may_start_a_session_and_still_gets_signals(watchlock):
    code = "import os, sys; os.setsid(); print('in', flush=True); sys.stdin.read()"
    job = watchlock.start("run", "job", "--", sys.executable, "-c", code)
    assert job.stdout.readline() == "in\n"
    job.terminate()
    assert job.wait(PATIENCE) == 143


def ignore_signals():
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
        signal.signal(number, signal.SIG_IGN)


def change_the_rest():
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR1, signal.SIGALRM})
    resource.setrlimit(resource.RLIMIT_NOFILE, (100, 200))
    os.umask(0o027)
    os.nice(1)
    os.dup2(0, 7)


@linux_only
@pytest.mark.parametrize("package", ["rust", "npm"])
@pytest.mark.parametrize("prepare", [None, ignore_signals, change_the_rest])
def test_the_job_inherits_what_it_would_under_flock(
    server, command_for, package, prepare, tmp_path
):
    env = {"PATH": os.environ["PATH"], "PWD": str(tmp_path), "WATCHLOCK_URL": server.url}
    options = {"env": env, "cwd": tmp_path, "preexec_fn": prepare, "close_fds": False, "text": True}

    def inherited(*start):
        def ask(*probe):
            return subprocess.check_output([*start, *probe], **options).splitlines()

        status = dict(line.split(":\t", 1) for line in ask("cat", "/proc/self/status"))
        return {
            **{name: status[name] for name in ("Umask", "SigBlk", "NoNewPrivs", "Cpus_allowed")},
            # glibc takes over signal 33 once there is a thread, so that one may have been reset.
            "ignored": int(status["SigIgn"], 16) & ~(1 << 32),
            "environment": sorted(line for line in ask("env") if not line.startswith("WATCHLOCK_")),
            "descriptors": ask("ls", "/proc/self/fd"),
            "the rest": ask("sh", "-c", "cat /proc/self/limits; nice; pwd -P"),
        }

    ours = inherited(command_for(server.url, package).path, "run", "job", "--")
    assert ours == inherited("flock", "-o", "file")


def nested(watchlock, outer, script):
    return watchlock("run", "job", *outer.split(), "--", "sh", "-c", script)


@pytest.mark.parametrize(
    ("outer", "inner"), [("", ""), ("-x", "-x"), ("-x", "-s"), ("--permits 1", "--permits 1")]
)
def test_a_nested_run_re_enters_with_the_same_token(watchlock, server, outer, inner):
    run, show = f"watchlock run job -w 5s {inner} --", "printenv WATCHLOCK_TOKEN"
    between = "watchlock run other --"
    result = nested(watchlock, outer, f"{show}; {run} {between} {run} {show}; watchlock list job")
    first, second, _, listed = result.stdout.splitlines()
    assert (result.returncode, second, first in listed) == (0, first, True)
    assert not server.admin.exists("job")


def test_nested_runs_side_by_side_take_turns(watchlock):
    step = "watchlock run job -w 9s -- sh -c 'echo in; sleep 0.3; echo out'"
    assert nested(watchlock, "", f"{step} & {step} & {step}").stdout == "in\nout\n" * 3


@pytest.mark.parametrize(
    ("outer", "inner", "cause"), [("-s", "-x", "for ever"), ("", "-s", "plain lock")]
)
def test_a_nested_run_that_cannot_re_enter_is_refused(watchlock, outer, inner, cause):
    result = nested(watchlock, outer, f"watchlock run job -w 2s {inner} -- echo ran")
    assert (result.returncode, result.stdout, cause in result.stderr) == (2, "", True)


def test_a_nested_run_on_another_prefix_is_no_re_entry(watchlock):
    watchlock.hold("job", "--prefix", "b:")
    result = nested(watchlock, "", "watchlock run job -n --prefix b: -- echo ran")
    assert (result.returncode, result.stdout) == (1, "")


@linux_only
def test_a_copy_of_the_jobs_environment_does_not_re_enter(watchlock):
    job = watchlock.start("run", "job", "--", "sh", "-c", 'echo "$WATCHLOCK_RUNS"; cat')
    watchlock.env["WATCHLOCK_RUNS"] = job.stdout.readline().strip()
    assert watchlock.env["WATCHLOCK_RUNS"]
    assert watchlock("run", "job", "-n", "--", "true").returncode == 1


def test_a_nested_run_is_stopped_when_the_outer_one_leaves_it_behind(watchlock):
    inner = """watchlock run job -w 5s -- sh -c 'echo $$; exec sleep 60' & read line"""
    job = watchlock.start("run", "job", "--command-only", "--", "sh", "-c", inner)
    sleeper = int(job.stdout.readline())
    job.stdin.close()
    job.wait(PATIENCE)
    assert "has ended; the command was stopped" in job.stderr.readline()
    assert not is_running(sleeper)
