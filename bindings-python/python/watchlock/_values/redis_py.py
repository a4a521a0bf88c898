"""`Client.from_redis`: reads the settings of a redis-py client, which is neither used nor changed.

redis-py is not imported, so its classes are known by name.
"""

import codecs
import os
from collections.abc import Iterable, Mapping
from enum import Enum
from typing import Any, NoReturn
from urllib.parse import urlencode

from .._errors import InvalidArgument
from .options import ClientOptions

_Parameters = dict[str, str]


def settings_like(client: Any, options: ClientOptions) -> tuple[str, ClientOptions]:
    """The URL and the options for a client like this one. `credentials` replaces its login."""
    pool = getattr(client, "connection_pool", client)
    if hasattr(client, "nodes_manager"):
        settings, seeds, parameters = _read_cluster(client)
    elif hasattr(pool, "sentinel_manager"):
        settings, seeds, parameters = _read_sentinel(pool)
    elif hasattr(pool, "connection_kwargs") and hasattr(pool, "connection_class"):
        settings = _settings_of(pool)
        seeds, parameters = [_address(settings)], {"direct": "true"}
    elif hasattr(client, "master_for"):
        _cannot_copy("a Sentinel without its service", "pass sentinel.master_for(name)")
    else:
        raise InvalidArgument(
            f"client ({type(client)}) must be a redis-py client; for a URL, use Client(url)"
        )

    if codecs.lookup(settings.get("encoding", "utf-8")).name not in ("utf-8", "ascii"):
        _cannot_copy("an encoding other than UTF-8", "the same name would be another key")
    provider = settings.get("credential_provider")
    if provider and not options.get("credentials"):
        options = {**options, "credentials": lambda: _login_from(provider)}
    copied = ["db", "path", "username", *([] if options.get("credentials") else ["password"])]
    parameters |= {name: _text(name, settings[name]) for name in copied if settings.get(name)}

    (host, port), *others = seeds
    query = [("host", host), ("port", port), *parameters.items(), *_tls(settings).items()]
    query += [("addr", f"[{h}]:{p}" if ":" in h else f"{h}:{p}") for h, p in others]
    return f"redis://?{urlencode(query)}", options


_Found = tuple[Mapping[str, Any], list[tuple[str, int]], _Parameters]


def _read_cluster(cluster: Any) -> _Found:
    nodes = cluster.nodes_manager
    if getattr(nodes, "address_remap", None):
        _cannot_copy("address_remap")
    if getattr(cluster, "user_on_connect_func", None):
        _cannot_copy("redis_connect_func")
    # The blocking client has put a function of its own there.
    settings = {**nodes.connection_kwargs, "redis_connect_func": None}
    # The manager's list soon holds what the nodes announce, in place of the names that were given.
    seeds: Iterable[Any] = getattr(cluster, "startup_nodes", None) or nodes.startup_nodes.values()
    return _checked(settings), [(node.host, node.port) for node in seeds], {}


def _read_sentinel(pool: Any) -> _Found:
    if not pool.is_master:
        _cannot_copy("a client of replicas", "pass sentinel.master_for(name)")
    settings = _settings_of(pool)
    sentinels = [_settings_of(each.connection_pool) for each in pool.sentinel_manager.sentinels]
    if not sentinels:
        _cannot_copy("an empty list of Sentinels")
    if _tls(sentinels[0]) != _tls(settings):
        what = "TLS settings that differ between the Sentinels and the servers"
        _cannot_copy(what, "give sentinel_kwargs the same")
    if sentinels[0].get("credential_provider"):
        _cannot_copy("the Sentinels' credential_provider")
    parameters = {"master_name": _text("service_name", pool.service_name)}
    for name in ("username", "password"):
        if value := sentinels[0].get(name):
            parameters[f"sentinel_{name}"] = _text(name, value)
    return settings, [_address(each) for each in sentinels], parameters


def _settings_of(pool: Any) -> Mapping[str, Any]:
    return _checked({**pool.connection_kwargs, "connection_class": pool.connection_class})


def _checked(settings: Mapping[str, Any]) -> Mapping[str, Any]:
    """Refuses code that could lead anywhere, as that of fakeredis does."""
    kind = settings.get("connection_class")
    if kind and kind.__module__.partition(".")[0] not in ("redis", "valkey"):
        _cannot_copy(f"the connection class {kind.__name__}")
    if settings.get("redis_connect_func"):
        _cannot_copy("redis_connect_func")
    return settings


def _address(settings: Mapping[str, Any]) -> tuple[str, int]:
    return settings.get("host") or "localhost", settings.get("port") or 6379


def _tls(settings: Mapping[str, Any]) -> _Parameters:
    """The names are the URL's too, so it is the URL's reader that refuses what it cannot honour."""
    if not (
        settings.get("ssl") or "SSL" in getattr(settings.get("connection_class"), "__name__", "")
    ):
        return {}
    parameters = {"tls": "true"}
    for name, value in settings.items():
        if name == "ssl_cert_reqs":
            # It may be text, None or an `ssl.VerifyMode`, in which 0 is none.
            parameters[name] = value if isinstance(value, str) else "required" if value else "none"
        elif name == "ssl_ca_data" and isinstance(value, bytes | bytearray):
            _cannot_copy("ssl_ca_data in DER format", "give it as PEM text")
        elif name == "ssl_check_hostname" and value is not None:
            parameters[name] = str(bool(value))
        elif name.startswith("ssl_") and value:
            given = value.value if isinstance(value, Enum) else value
            parameters[name] = os.fspath(given) if isinstance(given, os.PathLike) else str(given)
    return parameters


def _text(name: str, value: object) -> str:
    try:
        return value.decode() if isinstance(value, bytes) else str(value)
    except UnicodeDecodeError:
        pass  # That error holds the bytes, which may be a password.
    _cannot_copy(f"a {name} that is not UTF-8")


def _login_from(provider: Any) -> str | tuple[str, str]:
    *username, password = (_text("login", part) for part in provider.get_credentials())
    return (username[0], password) if username else password


def _cannot_copy(what: str, remedy: str = "give Client() a URL instead") -> NoReturn:
    raise InvalidArgument(f"from_redis cannot carry over {what}; {remedy}")
