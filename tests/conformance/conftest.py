"""Runs each test on every binding, and those marked `single_process` on memory:// as well."""

import collections
import contextlib
import pkgutil
import re
import uuid
import zlib
from pathlib import Path

import pytest

from harness import BINDINGS, Journal, Proxy, Worker

from .exceptions import EXCEPTIONS, NO_MEMORY_IN_WASM

SINGLE_SERVER = "harness:RedisServer"


def pytest_addoption(parser):
    group = parser.getgroup("conformance")
    group.addoption("--bindings", default=",".join(BINDINGS), help="default: %(default)s")
    group.addoption("--backends", default="redis,memory", help="default: %(default)s")
    group.addoption(
        "--sample",
        type=int,
        help="runs each test on only so many of the bindings and backends, which differ by test",
    )
    group.addoption(
        "--topology",
        default=SINGLE_SERVER,
        help="module:name of what starts the servers (see RedisServer); default: %(default)s",
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "single_process: needs no server, so runs on memory:// too")
    sources = "".join(path.read_text() for path in Path(__file__).parent.glob("test_*.py"))
    named = {name for table in EXCEPTIONS.values() for name in table}
    if stale := named - set(re.findall(r"def (test_\w+)", sources)):
        raise pytest.UsageError(f"exceptions.py names tests that do not exist: {sorted(stale)}")


def pytest_generate_tests(metafunc):
    option = metafunc.config.option
    if "binding" in metafunc.fixturenames:
        metafunc.parametrize("binding", option.bindings.split(","))
    if metafunc.definition.get_closest_marker("single_process"):
        metafunc.parametrize("backend", option.backends.split(","))


def pytest_report_header():
    return f"left out: {NO_MEMORY_IN_WASM}"


def _setting(item):
    params = item.callspec.params if hasattr(item, "callspec") else {}
    return params.get("binding"), params.get("backend")


def pytest_collection_modifyitems(config, items):
    items[:] = [item for item in items if _setting(item) != ("wasm", "memory")]
    # The long runs start first, so that they overlap with the rest.
    items.sort(key=lambda item: not item.get_closest_marker("timeout"))
    for item in items:
        binding, _ = _setting(item)
        if reason := EXCEPTIONS.get(binding, {}).get(item.originalname):
            item.add_marker(pytest.mark.skip(f"{binding}: {reason}"))
        elif "proxy" in item.fixturenames and config.option.topology != SINGLE_SERVER:
            item.add_marker(pytest.mark.skip("the fault proxy stands before a single server"))
    if config.option.sample:
        kept = _sample(items, config.option.sample)
        config.hook.pytest_deselected(items=[item for item in items if item not in kept])
        items[:] = [item for item in items if item in kept]


def _sample(items, count):
    """For each test and its other parameters, so many bindings, the first on a real server."""
    settings = collections.defaultdict(list)
    for item in items:
        params = item.callspec.params if hasattr(item, "callspec") else {}
        others = [repr(it) for name, it in params.items() if name not in ("binding", "backend")]
        if not item.get_closest_marker("skip"):
            settings[(item.path, item.originalname, *others)].append(item)
    kept = set()
    for alike in settings.values():
        alike.sort(key=lambda item: zlib.crc32(item.name.encode()))
        first = min(alike, key=lambda item: _setting(item)[1] == "memory")
        rest = [item for item in alike if _setting(item)[0] != _setting(first)[0]]
        kept.update([first, *rest[: count - 1]])
    return kept


@pytest.fixture(scope="session")
def server(pytestconfig):
    with pkgutil.resolve_name(pytestconfig.option.topology)() as server:
        yield server


@pytest.fixture
def redis(server):
    """A redis-py client on the emptied server, to see and disturb what is stored."""
    server.admin.flushall()
    return server.admin


@pytest.fixture
def proxy(server):
    with Proxy(server.port) as proxy:
        yield proxy


@pytest.fixture
def name():
    return f"lock-{uuid.uuid4().hex[:12]}"


@pytest.fixture
def backend():
    return "redis"


@pytest.fixture
def url(backend, server, name):
    return f"memory://{name}" if backend == "memory" else server.url


@pytest.fixture
def journal(tmp_path):
    return Journal(tmp_path / "journal")


@pytest.fixture(scope="session")
def idle_workers():
    workers = {}
    yield workers
    for worker in workers.values():
        worker.close()


@pytest.fixture
def worker(request, binding, idle_workers):
    """The binding's process. It is kept for the next test only if this one left it sound."""
    proxy = "proxy" in request.fixturenames and request.getfixturevalue("proxy")
    worker = idle_workers.pop(binding, None) or Worker(binding)
    with contextlib.ExitStack() as unless_sound:
        unless_sound.enter_context(worker)
        yield worker
        print(worker.stderr, end="")
        assert not re.search("panicked|Traceback|Unhandled", worker.stderr)
        if proxy:
            proxy.heal()
        worker.reset()
        unless_sound.pop_all()
        idle_workers[binding] = worker


@pytest.fixture
def connect(worker, url):
    """Makes a client in the binding's process, on the server unless given a proxy or URL."""

    def connect(through=url, **options):
        return worker.client(getattr(through, "url", through), **options)

    return connect


@pytest.fixture
def connect_nesting(connect, binding):
    """Makes a client on which a scope's own body re-enters, which JavaScript has to be told."""
    defaults = {"reentrant": True} if binding in ("node", "wasm") else {}
    return lambda **options: connect(**defaults, **options)


@pytest.fixture
def spawn(server):
    """Makes a client in a new process, which the test may block, freeze or kill."""

    def spawn(binding, **options):
        client = workers.enter_context(Worker(binding)).client(server.url, **options)
        # A cold process is slow to connect, which would come out of its first lease.
        client.ping()
        return client

    with contextlib.ExitStack() as workers:
        yield spawn


@pytest.fixture
def bindings(pytestconfig):
    return pytestconfig.option.bindings.split(",")
