"""The unit tests on the page about testing pass under the runners that they are written for."""

import shutil
import subprocess
import sys

import pytest

from harness.pages import ROOT, blocks

PAGE = ROOT / "docs/guides/testing.md"
RUNNERS = ROOT / "bindings-node/test/runners/node_modules"


def run(folder, file, language, *command):
    (block,) = blocks(PAGE, language)
    (folder / file).write_text(block.code)
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    result = subprocess.run(command, cwd=folder, timeout=120, **options)
    assert result.returncode == 0, result.stdout
    return result.stdout


@pytest.fixture
def project(tmp_path):
    """With the package copied in, since runners treat a linked one as the project's own source."""
    package = tmp_path / "node_modules/watchlock"
    shutil.copytree(ROOT / "bindings-node/dist", package / "bindings-node/dist")
    shutil.copy(ROOT / "package.json", package)
    (package / "bindings-node/addons").symlink_to(ROOT / "bindings-node/addons")
    (tmp_path / "node_modules/vitest").symlink_to(RUNNERS / "vitest")
    (tmp_path / "package.json").write_text("{}")
    return tmp_path


def test_pytest(tmp_path):
    output = run(tmp_path, "test_report.py", "python pytest", sys.executable, "-m", "pytest")
    assert "3 passed" in output


def test_vitest(project):
    command = [RUNNERS / ".bin/vitest", "run", "--no-color"]
    assert "2 passed" in run(project, "report.test.ts", "ts vitest", *command)


def test_jest_finds_no_open_handle(project):
    command = [RUNNERS / ".bin/jest", "--detectOpenHandles", "--no-watchman", "--no-cache"]
    output = run(project, "report.test.js", "js jest", *command)
    assert "2 passed" in output and "open handle" not in output, output
