"""The suite that every HTTP adapter passes, each on a real server."""

import pytest

import watchlock
from harness import RedisServer

from .support import ADAPTERS, USUAL, Payment, Provider, open_shops


def pytest_addoption(parser):
    parser.addoption("--adapters", default=",".join(USUAL), help="the adapters to test, or all")


def pytest_configure(config):
    config.addinivalue_line("markers", "applies_to(*adapters): the adapters that a test is for")


def chosen(config):
    given = config.getoption("adapters")
    return list(ADAPTERS) if given == "all" else given.split(",")


def pytest_generate_tests(metafunc):
    if "adapter" in metafunc.fixturenames:
        mark = metafunc.definition.get_closest_marker("applies_to")
        adapters = [it for it in chosen(metafunc.config) if not mark or it in mark.args]
        metafunc.parametrize("adapter", adapters)


@pytest.fixture(scope="session")
def server():
    with RedisServer() as server:
        yield server


@pytest.fixture(scope="session")
def redis(server):
    return server.admin


@pytest.fixture(scope="session")
def client(server):
    with watchlock.Client(server.url) as client:
        yield client


@pytest.fixture(scope="session")
def provider():
    with Provider() as provider:
        yield provider
        provider.shutdown()


@pytest.fixture(scope="session")
def ledger(tmp_path_factory):
    return tmp_path_factory.mktemp("ledger")


@pytest.fixture(scope="session")
def shops(pytestconfig, server, ledger):
    with open_shops(chosen(pytestconfig), server.url, ledger) as shops:
        yield shops


@pytest.fixture
def new_payment(shops, ledger, adapter):
    return lambda: Payment(ledger, shops[adapter])


@pytest.fixture
def payment(new_payment):
    return new_payment()


@pytest.fixture
def payments(shops, ledger):
    """One for each adapter, for tests that take long and so try them all at once."""
    return {adapter: Payment(ledger, shop) for adapter, shop in shops.items()}
