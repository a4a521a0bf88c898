"""Each way to install, in an empty folder outside the checkout, runs the README's example."""

import os
import re
import subprocess
import sys
import tarfile

import pytest

from harness import RedisServer
from harness.pages import EXAMPLE_URL, ROOT, blocks, rust_program

pytestmark = pytest.mark.timeout(1200)

README = ROOT / "README.md"
GIT_URL = "file:///path/to/watchlock"
WASM_EXAMPLE = f"""
import Redis from "ioredis";
import {{ Client }} from "watchlock/wasm";
const redis = new Redis("{EXAMPLE_URL}");
await new Client(redis).lock("job").run((hold) => console.log(hold.token));
redis.disconnect();
"""


def package(pattern):
    [path] = (ROOT / "dist").glob(pattern)
    return path


def readme_command(start):
    lines = [line for block in blocks(README, "sh") for line in block.code.splitlines()]
    [line] = [line for line in lines if line.startswith(start) and GIT_URL in line]
    return line.replace(GIT_URL, ROOT.as_uri())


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

    def run(self, command):
        return subprocess.check_output(command, shell=True, cwd=self.path, env=self.env, text=True)

    def takes_a_lock(self, command, file=None, code=""):
        if file:
            (self.path / file).write_text(code.replace(EXAMPLE_URL, self.url))
        return re.search(r"\d{16}", self.run(command))

    def has_the_command(self):
        return self.takes_a_lock("bin/watchlock run job -- printenv WATCHLOCK_TOKEN")

    def runs_the_rust_example(self):
        self.run("cargo add tokio --features full")
        return self.takes_a_lock(
            "cargo run", "src/main.rs", rust_program(blocks(README, "rust")[0].code)
        )


@pytest.fixture
def folder(tmp_path):
    with RedisServer() as server:
        yield Folder(tmp_path, server.url)


@pytest.mark.parametrize("source", ["*.whl", "*.tar.gz", "git"])
def test_pip(folder, source):
    folder.run(f"{sys.executable} -m venv .")
    folder.run(readme_command("pip") if source == "git" else f"pip install {package(source)}")
    assert folder.takes_a_lock("python example.py", "example.py", blocks(README, "python")[0].code)
    assert folder.has_the_command()
    assert list(folder.path.glob("lib/*/site-packages/watchlock/py.typed"))


@pytest.mark.parametrize("source", ["*.tgz", "git"])
def test_npm(folder, source):
    folder.run("npm init --yes && npm install ioredis")
    folder.run(readme_command("npm") if source == "git" else f"npm install {package(source)}")
    assert folder.takes_a_lock("node example.mjs", "example.mjs", blocks(README, "js")[0].code)
    assert folder.takes_a_lock("node wasm.mjs", "wasm.mjs", WASM_EXAMPLE)


def test_cargo_from_git(folder):
    folder.run("cargo init --name newcomer --vcs none")
    folder.run(readme_command("cargo add"))
    assert folder.runs_the_rust_example()


def test_cargo_install_from_git(folder):
    folder.run(readme_command("cargo install"))
    assert folder.has_the_command()


def test_the_packaged_crates(folder):
    patches = {}
    for crate in (ROOT / "dist").glob("*.crate"):
        with tarfile.open(crate) as archive:
            archive.extractall(folder.path / "crates", filter="data")
        patches[crate.stem.rsplit("-", 1)[0]] = folder.path / "crates" / crate.stem
    (folder.path / ".cargo").mkdir()
    lines = [f'{name} = {{ path = "{path}" }}' for name, path in patches.items()]
    (folder.path / ".cargo/config.toml").write_text("\n".join(["[patch.crates-io]", *lines]))

    folder.run("cargo init --name newcomer --vcs none")
    folder.run(f"cargo add watchlock --path {patches['watchlock']} --features memory")
    assert folder.runs_the_rust_example()
    folder.run(
        f"cargo install --debug --path {patches['watchlock-cli']} --config .cargo/config.toml"
    )
    assert folder.has_the_command()
