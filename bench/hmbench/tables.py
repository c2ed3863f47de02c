# SPDX-License-Identifier: GPL-2.0
"""Results as Markdown, padded so that it also reads well in a terminal."""

from collections.abc import Callable, Iterator
from functools import partial

from hmbench.catalog import WORKLOADS
from hmbench.results import Run, Spread, is_met
from hmbench.sides import XFS
from hmbench.workload import Target
from hmlab import MIB

Format = Callable[[float], str]
MISSING = "-"


def duration(seconds: float) -> str:
    for unit, size in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= size * 0.9995:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds * 1e9:.3g} ns"


def _mib(size: float) -> str:
    return f"{size / MIB:,.{0 if size >= 10 * MIB or not size else 1}f}"


def _percent(share: float) -> str:
    return f"{round(share * 100, 1):g}"


COLUMNS: dict[str, tuple[str, Format]] = {
    "faults": ("Faults", "{:,.0f}".format),
    "huge": ("Huge, %", _percent),
    "read": ("Read, MiB", _mib),
    "written": ("Written, MiB", _mib),
    "user": ("User, s", "{:.2f}".format),
    "system": ("System, s", "{:.2f}".format),
    "daemon_cpu": ("Daemon's part, s", "{:.2f}".format),
    "settle": ("Settled after, s", "{:.1f}".format),
    "daemon_share": ("Daemon's CPU, % of a core", lambda share: f"{share * 100:.2f}"),
    "daemon_rss": ("Daemon's peak RSS, MiB", _mib),
    "fault_p50": ("Median fault", duration),
    "fault_p99": ("99th percentile", duration),
    "fault_p100": ("Slowest", duration),
}
COUNTS = ["faults", "huge", "read", "written"]
RATIOS = {"seconds": "time", "read": "bytes read", "written": "bytes written"}


def _table(heading: str, lines: list[list[str]]) -> Iterator[str]:
    """The first line holds the titles. A column with nothing in it is left out."""
    if len(lines) < 2:
        return
    columns = [column for column in zip(*lines, strict=True) if set(column[1:]) != {MISSING}]
    widths = [max(map(len, column)) for column in columns]
    titles, *body = (
        "| " + " | ".join(map(str.ljust, line, widths)) + " |"
        for line in zip(*columns, strict=True)
    )
    rule = "|" + "|".join("-" * (width + 2) for width in widths) + "|"
    yield "\n".join([heading, "", titles, rule, *body])


def _with_spread(spread: Spread | None, show: Format = "{:.2f}".format) -> str:
    if not spread:
        return MISSING
    if spread.low == spread.high:
        return show(spread.median)
    return f"{show(spread.median)} ({show(spread.low)} to {show(spread.high)})"


def _target_line(row: str, target: Target, outcome: Spread) -> list[str]:
    show: Format = "{:.2f}".format
    if target.against:
        what, bound = (
            f"{RATIOS.get(target.metric, target.metric)} / {target.against.name}",
            f"{target.bound:.3g}",
        )
    else:
        what, show = COLUMNS[target.metric]
        what, bound = what[0].lower() + what[1:], show(target.bound)
    bound = f"{'≥' if target.at_least else '≤'} {bound}"
    verdict = "met" if is_met(target, outcome) else "**missed**"
    return [row, target.side.name, what, bound, _with_spread(outcome, show), verdict]


def _targets(run: Run) -> Iterator[str]:
    lines = [
        _target_line(row, target, outcome)
        for row in run.rows()
        if (workload := WORKLOADS.get(row.partition("/")[0]))
        for target in workload.targets
        if (outcome := run.outcome(row, target))
    ]
    return _table("Targets:", [["Workload", "Side", "Figure", "Target", "Measured", ""], *lines])


def time_of(run: Run, row: str, side: str) -> float | None:
    """Per operation, for a row that counts them."""
    seconds, operations = (run.figure(row, side, name) for name in ("seconds", "operations"))
    return seconds.median / (operations.median if operations else 1) if seconds else None


def _speeds(run: Run) -> Iterator[str]:
    rows = [row for row in run.rows() if row not in run.rows("daemon_share")]
    others = [side for side in run.sides(rows) if side != XFS.name]

    def cell(row: str, side: str) -> str:
        if ratio := side != XFS.name and run.ratio(row, side, XFS.name, "speed"):
            return _with_spread(ratio)
        if (seconds := time_of(run, row, side)) is None:
            return MISSING
        return duration(seconds) + (" each" if run.figure(row, side, "operations") else "")

    sides = [XFS.name, *others]
    lines = [[row, *(cell(row, side) for side in sides)] for row in rows]
    heading = "Stock XFS's time, and the other sides' speed against it (above 1 is faster):"
    return _table(heading, [["Workload", *sides], *lines])


def _details(run: Run, heading: str, rows: list[str], metrics: list[str]) -> Iterator[str]:
    def cell(row: str, side: str, metric: str) -> str:
        figure = run.figure(row, side, metric)
        return COLUMNS[metric][1](figure.median) if figure else MISSING

    lines = [
        ["" if index else row, side, *map(partial(cell, row, side), metrics)]
        for row in rows
        for index, side in enumerate(run.sides([row]))
    ]
    titles = ["Workload", "Side", *(COLUMNS[metric][0] for metric in metrics)]
    return _table(heading, [titles, *lines])


def summary(run: Run) -> str:
    scale = run.scale
    sizes = ", ".join(f"{name} {_mib(scale[name])}" for name in ("dense", "sparse", "database"))
    parts = [
        f"{'; '.join(run.machine.values())}.",
        f"File sizes in MiB: {sizes}, minor {_mib(scale['minor'])}.",
    ]
    if run.emulated:
        parts.append("Emulated: counts are exact, and times are left out.")
    parts += [f"`{name}` did not run: {why}." for name, why in run.skipped.items()]
    parts += [f"**{name} failed** {error.splitlines()[0]}" for name, error in run.failed.items()]
    speeds = () if run.emulated else _speeds(run)
    return "\n\n".join(["\n".join(parts), *_targets(run), *speeds])


def details(run: Run) -> str:
    apart = {*run.rows("span"), *run.rows("daemon_share")}
    rows = [row for row in run.rows() if row not in apart]
    if run.emulated:
        return "\n\n".join(_details(run, "Counts:", rows, COUNTS))
    costs = [*COUNTS, "user", "system", "daemon_cpu", "settle"]
    latencies = ["fault_p50", "fault_p99", "fault_p100"]
    return "\n\n".join(
        [
            *_details(run, "Counts and CPU time:", rows, costs),
            *_details(run, "Fault latency:", run.rows("fault_p50"), latencies),
            *_details(run, "The daemon:", run.rows("daemon_share"), ["daemon_share", "daemon_rss"]),
        ]
    )


def workloads() -> str:
    lines = [[f"`{name}`", workload.title] for name, workload in WORKLOADS.items()]
    return "".join(_table("", [["Name", "Work"], *lines])).strip()
