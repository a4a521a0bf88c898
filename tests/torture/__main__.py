"""Tortures each topology side by side, with one more run whose store ignores the token."""

import argparse
import multiprocessing
import random
import signal
import statistics
import sys
from concurrent.futures import ProcessPoolExecutor

from harness.server import ROOT

from . import timeline
from .faults import FAULTS
from .run import TOPOLOGIES, Run

OUTPUT = ROOT / ".tools/torture"

_PROCESSES = multiprocessing.get_context("fork")
stopped = _PROCESSES.Event()


def torture(label, seed, topology, seconds):
    run = Run(topology, label != "unchecked", f"{seed}{label}", OUTPUT / label)
    return run.torture(FAULTS[topology], lambda past: past < seconds and not stopped.is_set())


def figures(run):
    history = run.history
    recoveries = [min(history.first_writes(fault).values()) for fault in history.faults]
    clashes = list(history.clashes())
    excused = sum(history.is_excused(*clash) for clash in clashes)
    return {
        "seconds": round(run.seconds),
        "faults": len(history.faults),
        "holds": len(history.turns),
        "writes accepted": len(run.accepted),
        "stale writes refused": history.count("refused"),
        "updates lost": len(run.accepted) - run.balance,
        "overlaps after a restart": excused,
        "other overlaps": len(clashes) - excused,
        "next write, median s": f"{statistics.median(recoveries):.1f}",
        "next write, worst s": f"{max(recoveries):.1f}",
    }


def report(runs):
    columns = {label: figures(run) for label, run in runs.items()}
    print(f"{'':26}", *(f"{label:>10}" for label in columns))
    for row in next(iter(columns.values())):
        print(f"{row:26}", *(f"{column[row]:>10}" for column in columns.values()))


def main():
    parser = argparse.ArgumentParser(prog="make torture ARGS=", description=__doc__)
    parser.add_argument("--seconds", type=float, default=600, help="default: %(default)s")
    parser.add_argument("--topologies", nargs="+", choices=TOPOLOGIES, default=list(TOPOLOGIES))
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="orders faults")
    options = parser.parse_args()
    if options.seconds < 1:
        parser.error(f"--seconds ({options.seconds}) must be at least 1")
    OUTPUT.mkdir(parents=True, exist_ok=True)
    print(f"Torturing for {options.seconds:g} s with seed {options.seed}; journals are in {OUTPUT}")

    # A signal lets each run finish its fault and stop its own processes.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stopped.set())

    plans = {name: (name, options.seconds) for name in options.topologies}
    # Long enough for a round of faults, which has a frozen holder and a restart in it.
    plans["unchecked"] = ("single", max(options.seconds, 120))
    with ProcessPoolExecutor(len(plans), _PROCESSES) as pool:
        futures = {
            label: pool.submit(torture, label, options.seed, *plan) for label, plan in plans.items()
        }
    if stopped.is_set():
        sys.exit("Stopped early.")
    runs = {label: future.result() for label, future in futures.items()}
    report(runs)

    control = runs.pop("unchecked")
    picture = OUTPUT / "timeline.svg"
    picture.write_text(timeline.draw({label: run.history for label, run in runs.items()}))
    problems = [f"{label}: {each}" for label, run in runs.items() for each in run.violations]
    if len(control.accepted) == control.balance:
        problems.append("without the token check no update was lost, so the test does not bite")
    if problems:
        sys.exit("\n".join(["FAILED", *problems]))
    print(f"Passed. The timeline is {picture}")


main()
