"""Each way to install, in an empty folder outside the checkout, runs the README's example.

Its TypeScript has no annotations, so Node runs that as it is.
"""

import os
import re
import shutil
import sys
import tarfile

import pytest

from harness.pages import EXAMPLE_URL, ROOT, blocks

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
OLD_CLIENTS_EXAMPLE = f"""
import assert from "node:assert";
import Redis from "ioredis";
import {{ createClient }} from "redis";
import {{ Client }} from "watchlock";
const url = "{EXAMPLE_URL}/2";
const ioredis = new Redis(url, {{ keyPrefix: "app:" }});
for (const theirs of [ioredis, await createClient({{ url }}).connect()]) {{
  await Client.from(theirs).lock("job").run(async (hold) => {{
    assert.equal(await theirs.exists("job"), 1);
    console.log(hold.token);
  }});
  await theirs.quit();
}}
"""


def readme_command(start):
    lines = [line for block in blocks(README, "sh") for line in block.code.splitlines()]
    [line] = [line for line in lines if line.startswith(start) and GIT_URL in line]
    return line.replace(GIT_URL, ROOT.as_uri())


@pytest.mark.parametrize("source", ["*.whl", "*.tar.gz", "git"])
def test_pip(folder, source):
    folder.run(f"{sys.executable} -m venv .")
    folder.run(
        readme_command("pip") if source == "git" else f"pip install {folder.package(source)}"
    )
    assert folder.takes_a_lock("python example.py", "example.py", blocks(README, "python")[0].code)
    assert folder.has_the_command()
    assert list(folder.path.glob("lib/*/site-packages/watchlock/py.typed"))


@pytest.mark.parametrize("source", ["*.tgz", "git"])
def test_npm(folder, source):
    folder.run("npm init --yes && npm install ioredis")
    folder.run(
        readme_command("npm") if source == "git" else f"npm install {folder.package(source)}"
    )
    assert folder.takes_a_lock("node example.mjs", "example.mjs", blocks(README, "ts")[0].code)
    assert folder.takes_a_lock("node wasm.mjs", "wasm.mjs", WASM_EXAMPLE)
    assert folder.has_the_command("node_modules/.bin/watchlock")
    assert folder.takes_a_lock("npx --no watchlock run job -- printenv WATCHLOCK_TOKEN")


@pytest.mark.parametrize("install", ["npm install", "npx --yes pnpm@10 add"], ids=["npm", "pnpm"])
def test_beside_old_redis_clients(folder, install):
    folder.run(f"npm init --yes && {install} redis@4 ioredis@4")
    folder.run(f"{install} {folder.package('*.tgz')}")
    assert folder.takes_a_lock("node example.mjs", "example.mjs", blocks(README, "ts")[0].code)
    assert folder.takes_a_lock("node old.mjs", "old.mjs", OLD_CLIENTS_EXAMPLE)
    assert folder.has_the_command("node_modules/.bin/watchlock")


def test_a_release_packs_the_addons_that_it_is_given(folder):
    """Any program stands in for an addon, since one that was built afresh would differ from it."""
    addon = folder.path / "addons/watchlock.linux-x64-gnu.node"
    command = folder.path / "commands/watchlock.linux-x64-gnu"
    for file in (addon, command):
        file.parent.mkdir()
        shutil.copyfile("/bin/sh", file)
    folder.run("npm init --yes && npm install npm@10")
    pack = f"PATH=$PWD/node_modules/.bin:$PATH {ROOT}/scripts/pack-npm.sh ."

    assert "newer than 2.2" in folder.run(f"! {pack} 2.2 packed 2>&1")
    assert not list(folder.path.glob("packed/*"))
    folder.run(f"{pack} 2.99 packed && tar xzf packed/*.tgz")
    packed = folder.path / "package/bindings-node/addons" / addon.name
    assert packed.read_bytes() == addon.read_bytes()
    assert os.access(folder.path / "package/bindings-node/commands" / command.name, os.X_OK)
    assert (folder.path / "package/bindings-node/dist/index.js").exists()


def test_cargo_from_git(folder):
    folder.run("cargo init --name newcomer --vcs none")
    folder.run(readme_command("cargo add"))
    assert folder.runs_the_rust_example()


def test_cargo_without_tls(folder):
    folder.run("cargo init --name newcomer --vcs none")
    folder.run(readme_command("cargo add") + " --no-default-features")
    assert not re.search(r"\b(rustls|ring|cc) v", folder.run("cargo tree"))
    assert folder.runs_the_rust_example()
    source = folder.path / "src/main.rs"
    source.write_text(source.read_text().replace("redis://", "rediss://"))
    assert "needs the cargo feature" in folder.run("! cargo run 2>&1")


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
