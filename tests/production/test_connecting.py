"""What the URL chooses: TLS, Unix sockets, users, databases; and rotating passwords."""

import json
import os
from urllib.parse import quote

import pytest

from harness import RedisServer, Worker, eventually, free_port, raises, throughout

from .support import (
    LANGUAGES,
    TIMEOUT,
    hand_over,
    queue_up,
    stay_held,
    unique,
    use_every_primitive,
    version,
)
from .topologies import Cluster


def test_tls_with_a_custom_authority(connect, tls, pki):
    for client in connect(f"{tls('no').url}?ca={pki}/ca.crt"):
        use_every_primitive(client, unique())


def test_tls_with_the_systems_roots(started, tls, pki, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(pki / "ca.crt"))
    url = tls("no").url
    for language in LANGUAGES:
        assert started(Worker(language)).client(url).lock(unique()).try_acquire()


def test_node_trusts_its_own_authorities_where_the_system_has_none(
    started, tls, pki, tmp_path, monkeypatch
):
    monkeypatch.setenv("SSL_CERT_FILE", os.devnull)
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path))
    url = tls("no").url
    # Its bundled authorities are trusted, and none of them has signed this server's certificate.
    with raises("UNAVAILABLE", "not signed by a trusted authority"):
        started(Worker("node")).client(url).ping()
    monkeypatch.setenv("NODE_EXTRA_CA_CERTS", str(pki / "ca.crt"))
    node = started(Worker("node"))
    assert node.client(url).lock(unique()).try_acquire()
    with raises("UNAVAILABLE", "not signed by a trusted authority"):
        node.client(f"{url}?ca={pki}/other-ca.crt").ping()


def test_a_server_that_cannot_be_verified_is_refused_at_once(connect, tls, pki, name):
    server = tls("no")
    for url in (
        server.url,
        f"{server.url}?ca={pki}/other-ca.crt",
        f"rediss://localhost:{server.port}?ca={pki}/ca.crt",
    ):
        for client in connect(url, unavailable_after=60):
            with raises("UNAVAILABLE", "certificate"):
                client.lock(name).acquire()


def test_tls_with_a_client_certificate(connect, tls, pki):
    url = f"{tls('yes').url}?ca={pki}/ca.crt"
    for client in connect(f"{url}&cert={pki}/client.crt&key={pki}/client.key"):
        use_every_primitive(client, unique())
    for client in connect(url):
        with raises("UNAVAILABLE"):
            client.ping()


def test_tls_with_certificates_given_as_text(connect, tls, pki):
    ca, cert, key = (
        quote((pki / file).read_text(), safe="") for file in ("ca.crt", "client.crt", "client.key")
    )
    for client in connect(f"{tls('yes').url}?ca={ca}&cert={cert}&key={key}"):
        client.ping()


def test_a_self_signed_server_is_trusted_only_when_the_url_says_so(connect, tls, pki):
    url = tls("no", "own").url
    for query in (f"ca={pki}/own.crt", "ssl_cert_reqs=none"):
        for client in connect(f"{url}?{query}"):
            client.ping()
    for query in ("", f"ca={pki}/ca.crt", "ssl_check_hostname=false"):
        for client in connect(f"{url}?{query}"):
            with raises("UNAVAILABLE", "ca=FILE"):
                client.ping()


def test_tls_to_cluster_nodes_that_are_announced_by_ip(connect, started, tls_options, pki):
    cluster = started(Cluster(more_options=lambda: tls_options(free_port(), shown="named")))
    if version(cluster.servers[0]) < (7, 2):
        pytest.skip("before 7.2, a Cluster whose bus is plain announces no TLS ports")
    port = cluster.servers[0].admin.config_get("tls-port")["tls-port"]
    clients = connect(f"rediss://localhost:{port}?ca={pki}/ca.crt")
    for client, primary in zip(clients * 3, cluster.primaries(), strict=False):
        use_every_primitive(client, cluster.name_on(primary, unique()))


def test_a_missing_certificate_file_is_named(connect, tls, name):
    for client in connect(f"{tls('no').url}?ca=/no/such.crt", unavailable_after=60):
        with raises("UNAVAILABLE", "/no/such.crt"):
            client.lock(name).acquire()


@pytest.mark.parametrize("transport", ["tcp", "unix"])
def test_user_password_and_database(connect, started, transport):
    server = started(RedisServer("--unixsocket", "redis.sock", password="not this one"))
    server.admin.execute_command("ACL", "SETUSER", "me", "on", ">p@ss/word", "~*", "&*", "+@all")
    url = {
        "tcp": f"redis://me:p%40ss%2Fword@127.0.0.1:{server.port}/3",
        "unix": f"unix://{server.directory}/redis.sock?db=3&user=me&pass=p%40ss%2Fword",
    }
    for client in connect(url[transport]):
        use_every_primitive(client, unique())
    assert list(server.admin.info("keyspace")) == ["db3"]


def test_a_database_that_does_not_exist_is_refused_at_once(connect, server, name):
    for client in connect(f"{server.url}/99", unavailable_after=60):
        with raises("UNAVAILABLE", "DB index"):
            client.lock(name).acquire()


def test_two_unrelated_servers_are_not_taken_for_a_cluster(connect, started, server, name):
    other = started(RedisServer())
    for client in connect(f"{server.url}?addr=127.0.0.1:{other.port}", unavailable_after=60):
        with raises("UNAVAILABLE", "addr", "Cluster"):
            client.lock(name).acquire()
    assert server.admin.dbsize() == other.admin.dbsize() == 0


def test_a_listing_waits_through_a_restart(connect, server):
    server.kill()
    listings = [client.start("list", pattern="*") for client in connect(server)]
    throughout(0.3, lambda: not any(listing.done for listing in listings))
    server.start()
    assert all(listing.result()["locks"] == [] for listing in listings)


def test_no_request_leaves_on_the_connection_of_another_thread(started, server, name):
    # With this timeout, a request that nobody reads is not sent again.
    client = started(Worker("python")).client(server.url, watchdog_timeout=600, command_timeout=60)
    outer, both = client.lock(name).acquire(), client.lock_all([name, f"{name}-too"])
    hold = both.acquire(within=outer)
    for _ in range(30):
        turn = both.start_acquire(within=outer)
        eventually(lambda: client.stats()["waiting"] == 1)
        hold.release()
        hold = turn.result()


class Passwords:
    """A user whose password rotates, and the file from which the workers' callbacks read it."""

    def __init__(self, server, path):
        self.admin, self.path = server.admin, path
        self.set_user("on", "~*", "&*", "+@all")

    def set_user(self, *rules):
        self.admin.execute_command("ACL", "SETUSER", "app", *rules)

    def issue(self, password):
        self.set_user(f">{password}")
        self.publish("app", password)

    def publish(self, *login):
        draft = self.path.with_suffix(".draft")
        draft.write_text(json.dumps(login))
        draft.replace(self.path)

    def revoke(self, password):
        self.set_user(f"<{password}")
        assert self.admin.client_kill_filter(user="app") > 0


@pytest.fixture
def locked_server(started):
    return started(RedisServer(password="the administrator's"))


@pytest.fixture
def passwords(locked_server, tmp_path):
    passwords = Passwords(locked_server, tmp_path / "credentials.json")
    passwords.issue("first")
    return passwords


def test_a_blocked_holder_reconnects_with_a_password_fetched_ahead(
    connect, locked_server, passwords
):
    options = {"credentials": str(passwords.path), "credentials_refresh": 0.1}
    clients = connect(locked_server, watchdog_timeout=TIMEOUT, **options)
    holds = [client.lock(unique()).acquire() for client in clients]
    passwords.issue("second")
    stay_held(holds, 1.5)

    blocked = [hold.start_blocking(TIMEOUT * 1.6) for hold in holds]
    for call in blocked:
        call.wait_until(lambda call=call: call.noted("blocking"), "its blocking")
    passwords.revoke("first")
    assert all(call.result() for call in blocked)
    assert all(client.stats()["reconnects"] for client in clients)


def test_a_refused_password_is_fetched_again_ahead_of_schedule(connect, locked_server, passwords):
    clients = connect(locked_server, credentials=str(passwords.path), credentials_refresh=3600)
    holds = [client.lock(unique()).acquire() for client in clients]
    passwords.issue("second")
    passwords.revoke("first")
    for client, hold in zip(clients, holds, strict=True):
        assert client.lock(unique()).acquire().held
        hold.release()


def test_open_connections_log_in_again_with_a_new_password(connect, locked_server, passwords):
    clients = connect(locked_server, credentials=str(passwords.path), credentials_refresh=0.1)
    locks = [client.lock(unique()) for client in clients]
    holds = [lock.acquire() for lock in locks]
    waiters = [queue_up(lock) for lock in locks]
    admin = locked_server.admin
    ids = {each["id"] for each in admin.client_list("normal") if each["user"] == "app"}

    # Another user, since that is what the server shows of a connection's login.
    admin.execute_command("ACL", "SETUSER", "next", "on", ">second", "~*", "&*", "+@all")
    passwords.publish("next", "second")
    eventually(lambda: all(each["user"] != "app" for each in admin.client_list()))
    assert ids & {each["id"] for each in admin.client_list()}
    admin.acl_deluser("app")
    hand_over(holds, waiters)
    assert not any(client.stats()["reconnects"] for client in clients)


def test_a_failing_callback_leaves_the_last_password_in_use(connect, locked_server, passwords):
    clients = connect(locked_server, credentials=str(passwords.path), credentials_refresh=0.1)
    for client in clients:
        client.ping()
    passwords.path.unlink()
    for client in clients:
        eventually(lambda c=client: "credentials callback failed" in c.worker.stderr)
    locked_server.admin.client_kill_filter(user="app")
    for client in clients:
        assert client.lock(unique()).acquire().held
