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
from .history import KINDS
from .run import TOPOLOGIES, Run

OUTPUT = ROOT / ".tools/torture"
NAMES = sorted({fault.__name__ for faults in FAULTS.values() for fault in faults})

_PROCESSES = multiprocessing.get_context("fork")
stopped = _PROCESSES.Event()


def torture(label, seed, topology, seconds, names):
    faults = [fault for fault in FAULTS[topology] if fault.__name__ in names]
    run = Run(topology, label != "unchecked", f"{seed}{label}", OUTPUT / label)
    return run.torture(faults, lambda past: past < seconds and not stopped.is_set())


def figures(run):
    history = run.history
    recoveries = [min(history.first_writes(fault).values()) for fault in history.faults]
    clashes = list(history.clashes())
    return {
        "seconds": round(run.seconds),
        "faults": len(history.faults),
        "holds of the account": len(history.turns),
        "other holds": sum(len(history.kinds[kind]) for kind in KINDS[1:-1]),
        "once keys": sum(name.startswith("once") for name in history.names),
        "writes accepted": len(run.accepted),
        "stale writes refused": history.count("refused"),
        "updates lost": len(run.accepted) - run.balance,
        "overlaps": sum(not later.is_once for _, later in clashes),
        "reruns of once": sum(later.is_once for _, later in clashes),
        "lost in maintenance": len(list(history.needless_losses())),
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
    parser.add_argument("--faults", nargs="+", choices=NAMES, default=NAMES, metavar="FAULT")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="orders faults")
    options = parser.parse_args()
    if options.seconds < 1:
        parser.error(f"--seconds ({options.seconds}) must be at least 1")
    for name in options.topologies:
        if not any(fault.__name__ in options.faults for fault in FAULTS[name]):
            parser.error(f"none of --faults can strike the topology {name}")
    OUTPUT.mkdir(parents=True, exist_ok=True)
    print(f"Torturing for {options.seconds:g} s with seed {options.seed}; journals are in {OUTPUT}")

    # A signal lets each run finish its fault and stop its own processes.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stopped.set())

    plans = {name: (name, options.seconds, options.faults) for name in options.topologies}
    # A holder that is frozen past its lease is what loses an update.
    plans["unchecked"] = ("single", 30, ["freeze_holder"])
    with ProcessPoolExecutor(len(plans), _PROCESSES) as pool:
        futures = {
            label: pool.submit(torture, label, options.seed, *plan) for label, plan in plans.items()
        }
    if stopped.is_set():
        sys.exit("Stopped early.")
    # One run that breaks off must not cost the figures of the others.
    if finished := {
        label: each.result() for label, each in futures.items() if not each.exception()
    }:
        report(finished)
    runs = {label: future.result() for label, future in futures.items()}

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
