import json
import socket
import uuid

import pytest

from harness import RedisServer, free_port


def hold_as_redisson(admin, name):
    admin.hset(name, f"{uuid.uuid4()}:1", 2)
    admin.pexpire(name, 30_000)


def test_status_shows_the_holder_and_the_waiters(watchlock):
    holder = watchlock.hold("job")
    watchlock.start("run", "job", "--", "true")
    watchlock.await_waiters("job", 1)
    status = watchlock.json("status", "job")
    assert status["holder"] == {"host": socket.gethostname(), "pid": holder.pid, "label": None}
    assert (status["kind"], status["hold_count"]) == ("lock", 1)
    assert 0 < status["age"] < 30
    assert 0 < status["time_left"] <= 30
    assert f"pid {holder.pid}" in watchlock("status", "job").stdout
    assert watchlock.json("status", "other")["locked"] is False


def test_list_shows_every_kind_and_no_data(watchlock, server):
    watchlock.hold("a:lock")
    watchlock.hold("a:read", "--shared")
    watchlock.hold("b:pool", "--permits", "3")
    hold_as_redisson(server.admin, "a:java")
    server.admin.hset("a:user", mapping={"name": "x", "mode": "read"})
    server.admin.hset("a:counters", "page:1", 4)
    server.admin.hset(b"a:\xff", "x", 1)
    server.admin.mset({f"filler:{number}": 1 for number in range(5000)})

    kinds = {lock["name"]: lock["kind"] for lock in watchlock.json("list")}
    assert kinds == {"a:java": "lock", "a:lock": "lock", "a:read": "read", "b:pool": "semaphore"}
    assert [lock["name"] for lock in watchlock.json("list", "b:*")] == ["b:pool"]
    assert "Redisson" in watchlock("list").stdout
    assert "cmdstat_keys" not in server.admin.info("commandstats")


def test_a_list_without_the_prefix_does_not_blame_redisson(watchlock):
    watchlock.hold("pool", "--permits", "3", "--prefix", "app:")
    listed = watchlock("list").stdout
    assert "under another --prefix" in listed and "Redisson" not in listed


def test_a_prefix_is_text_and_not_a_glob(watchlock):
    watchlock.hold("job", "--prefix", "a*[")
    watchlock.hold("job", "--prefix", "ab[")
    assert [lock["name"] for lock in watchlock.json("list", "--prefix", "a*[")] == ["job"]


def test_names_cannot_drive_the_terminal(watchlock):
    watchlock.hold("it's \x1b[2J\n\u202eé")
    assert watchlock("list").stdout.splitlines()[1].endswith(r"it's \u{1b}[2J\n\u{202e}é")


def test_watch_lists_again(watchlock):
    watcher = watchlock.start("list", "--watch", "--json")
    assert json.loads(watcher.stdout.readline()) == []
    watchlock.hold("job")
    listings = (json.loads(watcher.stdout.readline()) for _ in range(15))
    assert any([lock["name"] for lock in listing] == ["job"] for listing in listings)


@pytest.mark.parametrize(("answer", "is_freed"), [("", False), ("n\n", False), (" Y\r\n", True)])
def test_unlock_shows_the_holder_and_asks(watchlock, server, answer, is_freed):
    holder = watchlock.hold("job")
    result = watchlock("unlock", "job", input=answer)
    assert f"pid {holder.pid}" in result.stderr
    assert (result.returncode == 0, not server.admin.exists("job")) == (is_freed, is_freed)


def test_a_yes_does_not_free_a_later_holder(watchlock, server):
    first = watchlock.hold("job")
    unlock = watchlock.start("unlock", "job")
    assert "KIND" in unlock.stderr.readline()
    first.stdin.close()
    watchlock.hold("job")
    unlock.communicate("y\n")
    assert (unlock.returncode, server.admin.exists("job")) == (1, 1)


@pytest.mark.parametrize("later", ["redisson", "watchlock"])
def test_a_yes_about_redisson_does_not_free_a_later_holder(watchlock, server, later):
    hold_as_redisson(server.admin, "job")
    unlock = watchlock.start("unlock", "job")
    assert "KIND" in unlock.stderr.readline()
    server.admin.delete("job")
    hold_as_redisson(server.admin, "job") if later == "redisson" else watchlock.hold("job")
    unlock.communicate("y\n")
    assert (unlock.returncode, server.admin.exists("job")) == (1, 1)


def test_a_yes_frees_the_redisson_holder_that_was_shown(watchlock, server):
    hold_as_redisson(server.admin, "job")
    assert watchlock("unlock", "job", input="y\n").returncode == 0
    assert not server.admin.exists("job")


@pytest.mark.parametrize("options", [["--force"], []])
def test_unlock_deletes_a_string_only_when_told_that_it_is_foreign(watchlock, server, options):
    server.admin.set("page", "cached", ex=60)
    result = watchlock("unlock", "page", *options, input="y\n")
    assert (result.returncode, "--foreign" in result.stderr) == (2, True)
    assert server.admin.get("page") == "cached"
    assert watchlock("unlock", "page", "--foreign", *options, input="y\n").returncode == 0
    assert not server.admin.exists("page")


def test_a_yes_about_a_string_does_not_delete_a_later_one(watchlock, server):
    server.admin.set("job", "first", ex=60)
    unlock = watchlock.start("unlock", "job", "--foreign")
    assert "KIND" in unlock.stderr.readline()
    server.admin.set("job", "second", ex=60)
    unlock.communicate("y\n")
    assert (unlock.returncode, server.admin.get("job")) == (1, "second")


def test_unlock_by_token_or_force_does_not_ask(watchlock, server):
    watchlock.hold("job")
    token = watchlock.json("status", "job")["token"]
    assert watchlock("unlock", "job", "--token", str(token - 1)).returncode == 1
    assert watchlock.json("unlock", "job", "--token", str(token)) == {"name": "job", "freed": True}
    hold_as_redisson(server.admin, "java")
    assert watchlock("unlock", "java", "--force").returncode == 0
    assert server.admin.exists("job", "java") == 0


def levels(result):
    findings = json.loads(result.stdout)
    assert all(finding["advice"] for finding in findings if finding["level"] != "ok")
    return {
        finding["check"]: finding["level"]
        for finding in findings
        if finding["check"] != "round trip"
    }


def test_doctor_passes_a_plain_server_with_advice(watchlock):
    result = watchlock("doctor", "--json")
    fine = dict.fromkeys(["topology", "rights", "version", "eviction", "pub/sub"], "ok")
    assert (result.returncode, levels(result)) == (
        0,
        {**fine, "persistence": "warn", "replicas": "warn"},
    )
    assert "round trip" in watchlock("doctor").stdout


def test_doctor_finds_eviction_and_missing_rights(command_for):
    with RedisServer("--maxmemory-policy", "allkeys-lru") as server:
        server.admin.execute_command("ACL SETUSER app on >secret ~* resetchannels +@all -zadd")
        result = command_for(server.url.replace("//", "//app:secret@"))("doctor", "--json")
    found = levels(result)
    assert (result.returncode, found["eviction"], found["rights"], found["pub/sub"]) == (
        1,
        "warn",
        "fail",
        "warn",
    )


def test_doctor_reports_an_unreachable_server(command_for):
    result = command_for(f"redis://127.0.0.1:{free_port()}")("doctor", "--json")
    assert (result.returncode, levels(result)) == (1, {"connection": "fail"})


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_completions_know_the_options(watchlock, shell):
    assert "conflict-exit-code" in watchlock("completions", shell).stdout
