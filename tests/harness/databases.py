"""Private PostgreSQL and MySQL servers on free loopback ports. `make databases` installs them."""

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

from .server import HOST, ROOT, free_port
from .waiting import eventually

IS_ROOT = os.geteuid() == 0


@contextlib.contextmanager
def postgres():
    """Gives the URL of an empty database."""
    programs, port = (ROOT / ".tools/postgres").resolve(), free_port()
    with tempfile.TemporaryDirectory(prefix="watchlock-") as folder:
        # PostgreSQL refuses to run as root.
        how = {"cwd": folder, "user": "nobody" if IS_ROOT else None}
        if IS_ROOT:
            shutil.chown(folder, "nobody")
        initdb = [programs / "initdb", "--no-sync", "--auth=trust", "-Ushop", "-EUTF8", "data"]
        subprocess.run(initdb, check=True, stdout=subprocess.DEVNULL, **how)
        server = [programs / "postgres", "-D", "data", "-F", "-h", HOST, "-p", str(port), "-k", ""]
        with _running([*server, "--lc_messages=C"], "ready to accept", signal.SIGQUIT, **how):
            yield f"postgresql://shop@{HOST}:{port}/postgres"


@contextlib.contextmanager
def mysql():
    """Gives the URL of an empty database. $MYSQL_SERVER names another `mysqld`, or `mariadbd`.

    mysqlclient, as `make test-sql` builds it, cannot log in to MariaDB.
    """
    program = Path(os.environ.get("MYSQL_SERVER") or ROOT / ".tools/servers/mysql/bin/mysqld")
    port = free_port()
    with tempfile.TemporaryDirectory(prefix="watchlock-") as folder:
        options = ["--no-defaults", f"--datadir={folder}/data", *["--user=root"] * IS_ROOT]
        if program.name == "mariadbd":
            base = program.parents[1]
            install = [base / "bin/mariadb-install-db", *options, f"--basedir={base}"]
            install.append("--auth-root-authentication-method=normal")
        else:
            install = [program, *options, "--initialize-insecure"]
        subprocess.run(install, check=True, capture_output=True)
        Path(folder, "init.sql").write_text("CREATE DATABASE shop;\n")
        options += [f"--bind-address={HOST}", f"--port={port}", f"--socket={folder}/socket"]
        options += [f"--init-file={folder}/init.sql", "--loose-mysqlx=OFF", "--skip-log-bin"]
        options.append("--innodb-flush-log-at-trx-commit=0")
        with _running([program, *options], f"port: {port}", signal.SIGKILL, cwd=folder):
            yield f"mysql://root@{HOST}:{port}/shop"


@contextlib.contextmanager
def _running(command, ready, stop, **how):
    log = Path(how["cwd"], "log")
    with log.open("w") as output, subprocess.Popen(command, stderr=output, **how) as server:

        def is_ready():
            assert server.poll() is None, f"the server exited:\n{log.read_text()}"
            return ready in log.read_text()

        try:
            eventually(is_ready, timeout=100, what="a ready database")
            yield
        finally:
            server.send_signal(stop)
