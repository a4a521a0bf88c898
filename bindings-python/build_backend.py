"""maturin's build backend, with the `watchlock` command added to the wheel.

maturin builds a module or a program, but not both. The command has to be native, because Python
changes signal settings and the environment as it starts, and a job would inherit those.
"""

import json
import shutil
import subprocess
from pathlib import Path
from typing import Any

import maturin
from maturin import (
    build_editable,
    build_sdist,
    get_requires_for_build_editable,
    get_requires_for_build_sdist,
    prepare_metadata_for_build_editable,
    prepare_metadata_for_build_wheel,
)

__all__ = [
    "build_editable",
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_editable",
    "get_requires_for_build_sdist",
    "prepare_metadata_for_build_editable",
    "prepare_metadata_for_build_wheel",
]

# maturin packs this folder if it is there, and an installer puts its `scripts` on the path.
DATA = Path("watchlock._native.data")


def build_wheel(*arguments: Any, **options: Any) -> str:
    """Builds the command, and then has maturin build the module and pack the two."""
    cargo = ["cargo", "build", "--release", "--package=watchlock-cli"]
    output = subprocess.check_output([*cargo, "--message-format=json-render-diagnostics"])
    messages = map(json.loads, output.splitlines())
    [program] = [message["executable"] for message in messages if message.get("executable")]
    (DATA / "scripts").mkdir(parents=True, exist_ok=True)
    try:
        shutil.copy(program, DATA / "scripts")
        return maturin.build_wheel(*arguments, **options)
    finally:
        shutil.rmtree(DATA)
