"""A private PostgreSQL server, reached by a Unix socket only."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from harness import eventually
from harness.server import ROOT

_PROGRAMS = (ROOT / ".tools/postgres").resolve()
# PostgreSQL refuses to run as root.
_USER = "nobody" if os.geteuid() == 0 else None


class Store(contextlib.ExitStack):
    """Holds the account. Without `checks`, it accepts a write whatever its token."""

    def __init__(self, checks):
        super().__init__()
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self.close)
            directory = self.enter_context(tempfile.TemporaryDirectory(prefix="watchlock-"))
            #: A command that answers each line of SQL with a line.
            self.psql = [str(_PROGRAMS / "psql"), "-XAtq", "-vON_ERROR_STOP=1", "-h", directory]
            self.psql += ["-p", "5432", "-U", "torture", "-d", "postgres"]
            self._start(directory)
            self._run(f"-vchecks={checks}", "-f", Path(__file__).with_name("schema.sql"))
            on_failure.pop_all()

    def _start(self, directory):
        if _USER:
            shutil.chown(directory, _USER)
        how = {"user": _USER, "cwd": directory, "stdout": subprocess.DEVNULL}
        initdb = [_PROGRAMS / "initdb", "--no-sync", "--auth=trust", "--username=torture", "data"]
        subprocess.run(initdb, check=True, **how)
        options = ["-D", "data", "-F", "-h", "", "-k", directory, "-p", "5432"]
        quiet = ["-c", "log_min_messages=panic"]
        server = subprocess.Popen([_PROGRAMS / "postgres", *options, *quiet], **how)
        self.callback(server.wait)
        self.callback(server.terminate)
        probe = [*self.psql, "-c", ""]
        eventually(lambda: not subprocess.run(probe, capture_output=True).returncode, 60, "a store")

    def _run(self, *arguments):
        return subprocess.check_output([*self.psql, *arguments], text=True).split()

    def contents(self):
        """The balance, and the token of each accepted write in order, as of one moment."""
        query = "SELECT 0, balance FROM account UNION ALL SELECT * FROM accepted ORDER BY 1"
        balance, *tokens = (int(row.split("|")[1]) for row in self._run("-c", query))
        return balance, tokens
