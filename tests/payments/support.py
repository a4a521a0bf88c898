"""The payment examples, with the Redis, the database and the provider that they need."""

import contextlib
import functools
import json
import os
import runpy
import subprocess
import sys
import threading
from http.server import ThreadingHTTPServer

import psycopg

import watchlock
import watchlock.sql
from harness import RedisServer, databases, eventually, free_port, web
from harness.process import Faultable
from harness.server import ROOT

EXAMPLES = ROOT / "examples"
LANGUAGES = ("python", "node", "rust")
# The examples' watchdog timeout, which is also how long they wait for the provider.
TIMEOUT = 3
Provider = runpy.run_path(EXAMPLES / "payments/provider.py")["Provider"]

# For each language, the text to take out of its example.
CUTS = {
    "fence": {
        "python": "await fence(db, hold)",
        "node": "await fence(db, hold);",
        "rust": "fence(&mut db, &hold).await?;",
    },
    "recover": {
        "python": ", recover=recover",
        "node": ", recover",
        "rust": ".recover(|hold, _| shop.recover(hold))",
    },
}


@functools.cache
def programs(without=None):
    """Builds the examples, perhaps without `fence` or `recover`. Gives a command for each."""
    # Inside the checkout, where Node finds the packages.
    folder = ROOT / f"target/payments/without-{without}"
    folder.mkdir(parents=True, exist_ok=True)
    for language, suffix in zip(LANGUAGES, ("py", "mts", "rs"), strict=True):
        source = (EXAMPLES / language / f"payments.{suffix}").read_text()
        if without:
            assert source.count(CUTS[without][language]) == 1
            source = source.replace(CUTS[without][language], "")
        (folder / f"payments.{suffix}").write_text(source)
    esbuild = [ROOT / "node_modules/.bin/esbuild", "payments.mts", "--outfile=payments.mjs"]
    subprocess.run([*esbuild, "--log-level=error"], cwd=folder, check=True)
    rustc = ["rustc", "payments.rs", "--edition=2024", "-Awarnings", *rust_libraries()]
    subprocess.run(rustc, cwd=folder, check=True)
    uvicorn = [sys.executable, "-m", "uvicorn", "--no-access-log", "--app-dir", folder]
    return {
        "python": [*uvicorn, "payments:app"],
        "node": ["node", folder / "payments.mjs"],
        "rust": [folder / "payments"],
    }


@functools.cache
def rust_libraries():
    """The rustc options that link the crates as cargo has built them for the example."""
    make = ["make", "--silent", "build-sqlx", "CARGO_ARGS=--message-format=json"]
    options = [f"-Ldependency={ROOT / 'target/debug/deps'}"]
    for line in subprocess.check_output(make, cwd=ROOT, text=True).splitlines():
        message = json.loads(line)
        options += [f"-L{path}" for path in message.get("linked_paths", [])]
        target = message.get("target", {})
        wanted = ("axum", "reqwest", "serde", "serde_json", "sqlx", "tokio", "watchlock")
        if "filenames" in message and target["name"] in wanted and target["kind"] == ["lib"]:
            options.append(f"--extern={target['name']}={message['filenames'][0]}")
    return options


class Program(Faultable):
    def __init__(self, command, env, log):
        self.port, self.log = free_port(), log
        ports = dict.fromkeys(["PORT", "UVICORN_PORT"], str(self.port))
        self._command, self.env = command, {**os.environ, **env, **ports}
        self.start()

    def start(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(self._command, env=self.env, stdout=log, stderr=log)

    def wait_until_listening(self):
        def is_ready():
            assert self.process.poll() is None, self.log.read_text()
            return web.is_listening(self.port)

        eventually(is_ready, timeout=60, what="a listening worker")

    def begin(self, key, amount, user="ada"):
        headers = {"User": user, "Content-Type": "application/json", "Idempotency-Key": key}
        body = json.dumps({"amount": amount}).encode()
        return web.begin(self.port, "/payments", body, "POST", headers)

    def pay(self, *arguments, **options):
        return web.finish(self.begin(*arguments, **options))


class Shop(contextlib.ExitStack):
    """Everything but the workers. Each program that it starts has a log in `logs`."""

    def __init__(self, logs):
        super().__init__()
        self.logs = logs
        #: By key, as the provider has them.
        self.charges = {}
        #: Each call to the provider, as its key and "charge", "found" or "not found".
        self.calls = []
        #: The provider calls this with the order and "before" or "after" its charge.
        self.delay = lambda order, when: None

    def __enter__(self):
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self.close)
            redis = self.enter_context(RedisServer())
            self.client = self.enter_context(watchlock.Client(redis.url))
            url = self.enter_context(databases.postgres())
            self.database = self.enter_context(psycopg.connect(url, autocommit=True))
            self.database.execute((EXAMPLES / "payments/schema.sql").read_text())
            watchlock.sql.create_table(self.database)
            self.env = {"WATCHLOCK_URL": redis.url, "DATABASE_URL": url}
            self.env["PROVIDER_URL"] = f"http://127.0.0.1:{self._start_provider()}"
            on_failure.pop_all()
        return self

    def _start_provider(self):
        shop = self

        class Watched(Provider):
            charges = shop.charges

            def charge(self, key, order):
                shop.calls.append((key, "charge"))
                shop.delay(order, "before")
                charge = super().charge(key, order)
                shop.delay(order, "after")
                return charge

            def find(self, key):
                charge = super().find(key)
                shop.calls.append((key, "found" if charge else "not found"))
                return charge

            def log_message(self, *_):
                pass

        class Server(ThreadingHTTPServer):
            request_queue_size = 128

        server = self.enter_context(Server(("127.0.0.1", 0), Watched))
        threading.Thread(target=server.serve_forever).start()
        self.callback(server.shutdown)
        return server.server_port

    def start(self, name, command):
        program = Program(command, self.env, self.logs / f"{name}.log")
        self.callback(program.kill)
        return program

    def start_reconciler(self, name):
        return self.start(name, [sys.executable, EXAMPLES / "python/reconcile.py"])

    def table(self, name):
        """Each balance of `account` or `booking`, by its first column."""
        return dict(self.database.execute(f"SELECT * FROM {name}").fetchall())
