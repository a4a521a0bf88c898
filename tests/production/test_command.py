"""The `watchlock` command finds every primary, whichever way the URL leads to it."""

import pytest

from harness import eventually

from .support import command_output


@pytest.mark.parametrize("topology", ["cluster", "sentinel", "tls"])
def test_list_and_doctor_cover_every_primary(request, connect, name, topology):
    servers = request.getfixturevalue(topology)
    if topology == "cluster":
        url, primaries = servers.url, servers.primaries()
        names = [servers.name_on(primary, name) for primary in primaries]
    elif topology == "sentinel":
        url, primaries, names = servers.url, [servers.primary_of()], [name]
    else:
        primaries, names = [servers("no")], [name]
        url = f"{primaries[0].url}?ca={request.getfixturevalue('pki')}/ca.crt"

    connect(url)[0].lock_all(names).acquire()
    assert sorted(lock["name"] for lock in command_output(url, "list")) == sorted(names)
    examined = {finding["server"] for finding in command_output(url, "doctor")} - {None}
    assert examined == {f"127.0.0.1:{primary.port}" for primary in primaries}


@pytest.mark.every_build
@pytest.mark.parametrize("prefix", ["app:", "{app}:"])
def test_every_language_lists_a_deadlock_across_a_cluster(connect, cluster, name, prefix):
    names = [cluster.name_on(primary, name) for primary in cluster.primaries()]
    clients = connect(cluster, prefix=prefix)
    scopes = [clients[0].lock(each).enter() for each in names]
    for scope, wanted in zip(scopes, names[1:] + names[:1], strict=True):
        clients[0].lock(wanted).start_acquire(inside=scope)
        clients[0].start_once(wanted).entered()
    eventually(lambda: clients[0].list()["deadlocks"], what="a deadlock")
    for client in clients:
        listing = client.list()
        (cycle,) = listing["deadlocks"]
        for found, field in [(listing["locks"], "name"), (listing["once"], "key"), (cycle, "name")]:
            assert sorted(each[field] for each in found) == sorted(names)
