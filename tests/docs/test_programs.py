"""Every program in the README and the manual runs, in an empty folder and on its own server."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from harness import RedisServer
from harness.pages import EXAMPLE_URL, PAGES, ROOT, blocks

CRATES = ("watchlock", "axum", "serde", "serde_json", "tokio", "tracing")


def programs(language):
    """A copy of a file is left to that file's own tests."""
    found = [block for page in PAGES for block in blocks(page, language) if not block.original]
    assert found
    return pytest.mark.parametrize("block", found, ids=lambda block: block.name)


def selected(request, test):
    return [
        item.callspec.params["block"] for item in request.session.items if item.function is test
    ]


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture
def url():
    with RedisServer() as server:
        yield server.url


@pytest.fixture
def check(block, url, tmp_path):
    def check(*command):
        path = f"{ROOT / 'target/debug'}:{os.environ['PATH']}"
        output = run(*command, cwd=tmp_path, env={**os.environ, "PATH": path, "WATCHLOCK_URL": url})
        assert block.output is None or output == block.output

    return check


@pytest.fixture(scope="session")
def scratch():
    """A folder inside this package, where the name "watchlock" and its dev dependencies resolve."""
    with tempfile.TemporaryDirectory(dir=ROOT / "target", prefix="manual-") as folder:
        yield Path(folder)


@pytest.fixture(scope="session")
def typescript(request, scratch):
    """Compiles each block to a file beside it, in one run."""
    found = selected(request, test_typescript)
    for block in found:
        (scratch / f"{block.name}.mts").write_text(block.code)
    options = ["--strict", "--skipLibCheck", "--module", "nodenext", "--target", "es2022"]
    options.append("--experimentalDecorators")  # As NestJS needs.
    options += ["--lib", "es2024,esnext.disposable", "--types", "node", "--rootDir", "."]
    run(ROOT / "node_modules/.bin/tsc", *options, *scratch.glob("*.mts"), cwd=scratch)


def rust_libraries():
    """The rustc options that link the crates as the workspace has built them."""
    build = run("make", "--silent", "build-rust", "CARGO_ARGS=--message-format=json", cwd=ROOT)
    options = [f"-Ldependency={ROOT / 'target/debug/deps'}"]
    for message in (json.loads(line) for line in build.splitlines() if line.startswith("{")):
        options += [f"-L{path}" for path in message.get("linked_paths", [])]
        target = message.get("target", {})
        if "filenames" in message and target["name"] in CRATES and target["kind"] == ["lib"]:
            options.append(f"--extern={target['name']}={message['filenames'][0]}")
    return options


@pytest.fixture(scope="session")
def rust(request, scratch):
    """One program that has each block as a module, and runs the one that its argument names."""
    found = selected(request, test_rust)
    url = '&std::env::var("WATCHLOCK_URL").unwrap()'
    entry = "pub fn run() -> std::process::ExitCode { std::process::Termination::report(main()) }"
    for block in found:
        code = block.code.replace(f'"{EXAMPLE_URL}"', url)
        assert EXAMPLE_URL not in code, f"{block.name} has to give the URL as a string of its own"
        (scratch / f"{block.name}.rs").write_text(code + entry)
    modules = "".join(f"mod {block.name};\n" for block in found)
    arms = "".join(f'"{block.name}" => {block.name}::run(),\n' for block in found)
    choice = f"match &*std::env::args().nth(1).unwrap() {{ {arms} _ => unreachable!() }}"
    (scratch / "main.rs").write_text(f"{modules}fn main() -> std::process::ExitCode {{ {choice} }}")
    run("rustc", "main.rs", "--edition=2024", *rust_libraries(), cwd=scratch)
    return scratch / "main"


@programs("python")
def test_python(block, url, check, tmp_path):
    (tmp_path / "example.py").write_text(block.code.replace(EXAMPLE_URL, url))
    check(sys.executable, "example.py")


@pytest.mark.xdist_group("typescript")
@programs("ts")
def test_typescript(block, url, check, scratch, typescript):
    program = scratch / f"{block.name}.mjs"
    program.write_text(program.read_text().replace(EXAMPLE_URL, url))
    check("node", program)


@pytest.mark.xdist_group("rust")
@programs("rust")
def test_rust(block, check, rust):
    check(rust, block.name)


@programs("bash")
def test_shell(block, url, check):
    check("bash", "-e", "-c", block.code.replace(EXAMPLE_URL, url))
