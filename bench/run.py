"""Runs watchlock and its peers side by side. With no options, rewrites the page of figures."""

import argparse
import re
import sys

import report
from places import PLACES
from subjects import SUBJECTS
from workloads import WORKLOADS, Bench

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
parser.add_argument("--places", nargs="+", choices=PLACES, default=PLACES)
parser.add_argument("--subjects", type=re.compile, default="", help='a regex for "Language label"')
parser.add_argument("--rounds", type=int, default=3)
options = parser.parse_args()

subjects = [s for s in SUBJECTS if options.subjects.search(f"{s.language} {s.label}")]
bench = Bench(subjects, options.rounds, options.places)
try:
    for name in options.only:
        WORKLOADS[name](bench)
finally:
    print(report.text(bench.samples))
if len(sys.argv) == 1:
    report.publish(bench.samples)
