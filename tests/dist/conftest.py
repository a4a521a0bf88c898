import os
import re
import subprocess

import pytest

from harness import RedisServer
from harness.pages import EXAMPLE_URL, ROOT, blocks


class Folder:
    def __init__(self, path, url):
        self.path, self.url = path, url
        self.env = {
            **os.environ,
            "PATH": f"{path / 'bin'}:{os.environ['PATH']}",
            "WATCHLOCK_URL": url,
            "CARGO_INSTALL_ROOT": str(path),
            # Only so that the dependencies are compiled once.
            "CARGO_TARGET_DIR": str(ROOT / "target/installs"),
        }

    def package(self, pattern):
        [path] = (ROOT / "dist").glob(pattern)
        return path

    def run(self, command):
        return subprocess.check_output(command, shell=True, cwd=self.path, env=self.env, text=True)

    def takes_a_lock(self, command, file=None, code=""):
        if file:
            (self.path / file).write_text(code.replace(EXAMPLE_URL, self.url))
        return re.search(r"\d{16}", self.run(command))

    def has_the_command(self, path="bin/watchlock"):
        """Its job must inherit an ignored SIGPIPE and SIGXFSZ, which Python and Node would hide."""
        job = "sh -c 'kill -PIPE $$; kill -XFSZ $$; printenv WATCHLOCK_TOKEN'"
        return self.takes_a_lock(f"trap '' PIPE XFSZ; {path} run job -- {job}")

    def runs_the_rust_example(self):
        self.run("cargo add tokio --features full")
        return self.takes_a_lock(
            "cargo run", "src/main.rs", blocks(ROOT / "README.md", "rust")[0].code
        )


@pytest.fixture
def folder(tmp_path):
    with RedisServer() as server:
        yield Folder(tmp_path, server.url)
