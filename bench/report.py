"""Tables, ratios and charts from the samples."""

import os
import platform
import re
import subprocess
from collections.abc import Callable
from operator import truediv
from pathlib import Path
from statistics import median, quantiles

import matplotlib.pyplot as plt
from page import PAGE, rewrite
from subjects import Subject
from tabulate import tabulate

from harness.server import server_binary

Table = dict[Subject, dict[str, list[float]]]

TITLES = {
    "pairs 1": "Acquire and release, one at a time: pairs per second",
    "pairs 64": "Acquire and release, 64 tasks: pairs per second",
    "forms": "Other primitives and interfaces: calls per second on loopback",
    "distant": "One name, 4 processes of 4 waiters, across a network: grants per second",
    "limits": "Great numbers of waiters, one run each",
    "hot": "One name, 4 processes of 4 waiters, held for 1 ms; hand-off between two processes",
    "crowd": "One name with more and more waiters: grants per second",
    "scripts": "The same: scripts per grant, heartbeats aside",
    "heartbeats": "The same: heartbeats per grant",
    "held": "10,000 locks held with a 3 s timeout, one run each",
    "coordination": "Tickets, elections, prompt loss and restoring, which the peers do not have",
    "sizes": "Small and large inputs, and the command: milliseconds for each call",
    "scale": "Many locks held with a 9 s timeout, one run each",
}
# The table and column of each ratio, its heading, and the column that picks the peer, with how.
RATIOS: list[tuple[str, str, str, str, Callable[..., Subject]]] = [
    ("hot", "p99 wait, ms", "p99 wait on a hot name", "p99 wait, ms", min),
    ("hot", "grants/s", "rate there, to the fairest peer", "worst share, % off", min),
    ("hot", "hand-off, ms", "hand-off time", "hand-off, ms", min),
    ("held", "CPU, % of a core", "CPU for 10,000 held", "CPU, % of a core", min),
]


def number(value: float) -> str:
    return f"{float(f'{value:.3g}'):,.10g}"


def cell(samples: list[float]) -> str:
    low, middle, high = quantiles(samples, method="inclusive") if samples[1:] else samples * 3
    spread = (high - low) / 2
    return number(middle) + (f" ±{spread / middle:.0%}" if spread and middle else "")


def markdown(rows: list[dict[str, str]]) -> str:
    return str(tabulate(rows, "keys", "github", disable_numparse=True, missingval=""))


def figures(table: Table) -> str:
    return markdown(
        [
            {"Language": subject.language, "Lock": subject.label}
            | {column: cell(samples) for column, samples in columns.items()}
            for subject, columns in table.items()
        ]
    )


def ratios(tables: dict[str, Table]) -> str:
    rows: dict[str, dict[str, str]] = {}
    for name, column, heading, criterion, best in RATIOS:
        table = {s: columns for s, columns in tables.get(name, {}).items() if column in columns}
        for ours in (subject for subject in table if subject.label == "watchlock"):
            peers = {
                subject: median(columns[criterion])
                for subject, columns in table.items()
                if subject.language == ours.language and not (subject.is_ours or subject.is_floor)
            }
            if peers:
                peer = best(peers, key=peers.get)
                row = rows.setdefault(ours.language, {"Language": ours.language})
                row[heading] = f"{median(table[ours][column]) / median(table[peer][column]):.2f}x"
    return markdown(list(rows.values()))


def rates(tables: dict[str, Table]) -> str:
    rows = []
    for name, callers in [("pairs 1", "one at a time"), ("pairs 64", "64 tasks")]:
        table = tables.get(name, {})
        for ours in (subject for subject in table if subject.label == "watchlock"):
            peers = [s for s in table if s.language == ours.language and not s.is_ours]
            row = {"Language": ours.language, "Callers": callers}
            for place, samples in table[ours].items():
                others = [table[s][place] for s in peers if place in table[s] and not s.is_floor]
                if others:
                    row[place] = f"{median(map(truediv, samples, max(others, key=median))):.2f}x"
            rows.append(row)
    return markdown(rows)


def text(tables: dict[str, Table]) -> str:
    sections = [
        ("Pairs per second, as a multiple of the fastest peer in the language", rates(tables)),
        ("Under contention and at rest, as a multiple of the best peer", ratios(tables)),
    ]
    sections += [(TITLES[name], figures(table)) for name, table in tables.items()]
    return "\n\n".join(f"## {title}\n\n{body}" for title, body in sections)


def machine() -> str:
    def output(*command: str) -> str:
        return subprocess.run(command, capture_output=True, text=True).stdout.strip()

    cpu = re.search(r"Model name: +(.*)", output("sh", "-c", "lscpu"))
    redis = output(server_binary(), "--version").split()[2].removeprefix("v=")
    rust = output("rustc", "--version").split()[1]
    return (
        f"Measured on {os.cpu_count()} cores ({cpu[1] if cpu else platform.machine()}, "
        f"{platform.system()}), with Redis {redis}, Python {platform.python_version()}, "
        f"Node {output('node', '--version')[1:]} and Rust {rust}."
    )


def chart(path: Path, panels: list[tuple[Table, str, str]], is_logarithmic: bool) -> None:
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "watchlock", "font.size": 9})
    figure, axes = plt.subplots(1, len(panels), figsize=(11, 6), layout="constrained")
    for axis, (whole, column, title) in zip(axes, panels, strict=True):
        table = {subject: columns for subject, columns in whole.items() if column in columns}
        values = [median(columns[column]) for columns in table.values()]
        labels = [f"{subject.language}: {subject.label.replace('`', '')}" for subject in table]
        colours = [
            "#1f6feb" if s.is_ours else "#d0d7de" if s.is_floor else "#8c959f" for s in table
        ]
        bars = axis.barh(labels, values, color=colours, log=is_logarithmic)
        axis.bar_label(bars, map(number, values), padding=2)
        axis.set_title(title)
        axis.invert_yaxis()
        axis.margins(x=0.15)
        axis.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def publish(tables: dict[str, Table]) -> None:
    """Rewrites the figures and the charts."""
    images = PAGE.parent / "images"
    images.mkdir(exist_ok=True)
    rates = [
        (tables["pairs 1"], "TLS", "Pairs per second over TLS, one at a time"),
        (tables["pairs 64"], "TLS", "Pairs per second over TLS, 64 tasks"),
    ]
    waits = [
        (tables["hot"], "p99 wait, ms", "p99 wait on a hot name, ms (less is better)"),
        (tables["hot"], "hand-off, ms", "Hand-off, ms (less is better)"),
    ]
    chart(images / "rates.svg", rates, is_logarithmic=False)
    chart(images / "waits.svg", waits, is_logarithmic=True)
    rewrite("locks", f"{machine()}\n\n{text(tables)}")
