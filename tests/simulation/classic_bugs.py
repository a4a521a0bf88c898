"""Shows that the simulation can fail: puts bugs into a copy of the core, one at a time.

Each has to be caught, as a breach of a promise that it does break. Arguments choose bugs by name.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import tomllib

ROOT = Path(__file__).resolve().parents[2]
CRATES = ["core", "model", "tests/simulation"]
SEEDS = 20_000
CLEAN_SEEDS = 2_000


def copy_workspace(copy: Path) -> None:
    for crate in CRATES:
        shutil.copytree(ROOT / crate, copy / crate)
    shutil.copy(ROOT / "Cargo.lock", copy)
    manifest = (ROOT / "Cargo.toml").read_text()
    for key in ["members", "default-members"]:
        manifest = re.sub(rf"(?ms)^{key} = \[.*?\]", f"{key} = {CRATES}", manifest)
    (copy / "Cargo.toml").write_text(manifest)


def build(copy: Path) -> Path:
    # Building fast matters more than running fast, and a small edit rebuilds few of many units.
    quick = ["opt-level=1", "incremental=true", "codegen-units=256"]
    cargo = ["cargo", "build", "--quiet", "--profile=simulation", "-p", "watchlock-simulation"]
    cargo += [f"--config=profile.simulation.{setting}" for setting in quick]
    environment = {**os.environ, "CARGO_TARGET_DIR": str(copy / "target")}
    run = subprocess.run(cargo, cwd=copy, env=environment, capture_output=True, text=True)
    if run.returncode != 0:
        sys.exit(run.stderr)
    return copy / "target/simulation/watchlock-simulation"


def simulate(program: Path, *arguments: str, **environment: str) -> re.Match[str] | None:
    """Gives the seed, the promise and the detail of the first violation."""
    run = subprocess.run([program, *arguments], env=environment, capture_output=True, text=True)
    violation = re.search(r"(?m)^seed (\d+) broke (\w+): (.*)$", run.stdout)
    if run.returncode != 0 and not violation:
        sys.exit(run.stderr)
    return violation


def stripped(lua: str) -> str:
    """What core/build.rs makes of a file."""
    text = ""
    for line in lua.splitlines():
        code, _, comment = line.partition("--")
        if comment.startswith("include "):
            text += stripped((ROOT / "core/lua" / f"{comment.split()[1]}.lua").read_text())
        elif code.strip():
            text += code.strip() + "\n"
    return text


def is_caught(copy: Path, clean: Path, name: str, bug: dict[str, str]) -> bool:
    path = copy / "core" / bug["file"]
    right = path.read_text()
    wrong = right.replace(bug["right"], bug["wrong"])
    arguments = bug.get("world", "engine"), str(SEEDS)
    if path.suffix == ".lua":
        lua = {"RIGHT_LUA": stripped(right), "WRONG_LUA": stripped(wrong)}
        violation = simulate(clean, *arguments, **lua)
    else:
        path.write_text(wrong)
        violation = simulate(build(copy), *arguments)
        path.write_text(right)

    caught = violation is not None and violation[2] in bug["breaks"].split()
    found = violation[0] if violation else f"{SEEDS} seeds passed"
    print(f"{'caught' if caught else 'MISSED'}  {name}: {found}", flush=True)
    return caught


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--check", action="store_true", help="only see that each bug still applies")
    arguments = parser.parse_args()

    bugs = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
    for name in set(arguments.names) - set(bugs):
        parser.error(f"there is no bug {name!r}")
    for name, bug in bugs.items():
        if (ROOT / "core" / bug["file"]).read_text().count(bug["right"]) != 1:
            sys.exit(f"{name}: core/{bug['file']} must have {bug['right']!r} exactly once")
    if arguments.check:
        print(f"all {len(bugs)} bugs still apply")
        return

    with tempfile.TemporaryDirectory() as directory:
        copy = Path(directory)
        copy_workspace(copy)
        clean = Path(shutil.copy(build(copy), copy / "clean"))
        if violation := simulate(clean, str(CLEAN_SEEDS)):
            sys.exit(f"with no bug put in, {violation[0]}")
        results = [is_caught(copy, clean, name, bugs[name]) for name in arguments.names or bugs]
    print(f"{sum(results)} of {len(results)} bugs caught")
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
