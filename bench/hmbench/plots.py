# SPDX-License-Identifier: GPL-2.0
"""Results as SVG files."""

from collections.abc import Iterator
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from hmbench.results import Run
from hmbench.sides import ANONYMOUS, DIRECT, FUSE, MADVISE, MODULE, READAHEAD, SIDES, XFS
from hmbench.tables import time_of
from hmlab import MIB

# Ten strong colours, first for the sides that matter most, and then ten pale ones.
PALETTE = [matplotlib.colormaps["tab20"](index) for index in (*range(0, 20, 2), *range(1, 20, 2))]
FOREMOST = [side.name for side in (FUSE, MADVISE, READAHEAD, MODULE, XFS, DIRECT, ANONYMOUS)]
COLOURS = dict(zip(dict.fromkeys([*FOREMOST, *SIDES]), PALETTE, strict=False))


def _ratios(run: Run, metric: str, label: str, rows: list[str]) -> Figure | None:
    """A dot for each side's median ratio to stock XFS, and a line over the rounds."""
    rows = [row for row in rows if run.figure(row, XFS.name, "seconds")]
    sides = [side for side in run.sides(rows) if side != XFS.name]
    if not sides:
        return None
    figure = Figure(figsize=(8, 1.4 + 0.3 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for index, side in enumerate(sides):
        shift = 0.7 * ((index + 0.5) / len(sides) - 0.5)
        ratios = {
            line + shift: ratio
            for line, row in enumerate(rows)
            if (ratio := run.ratio(row, side, XFS.name, metric)) and ratio.low
        }
        lows, highs = [r.low for r in ratios.values()], [r.high for r in ratios.values()]
        axes.hlines(list(ratios), lows, highs, color=COLOURS[side], linewidth=1)
        medians = [ratio.median for ratio in ratios.values()]
        axes.plot(medians, list(ratios), "o", color=COLOURS[side], markersize=4, label=side)
    for line in range(0, len(rows), 2):
        axes.axhspan(line - 0.5, line + 0.5, color="0.95", zorder=0)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:.3g}")
    axes.set_yticks(range(len(rows)), rows)
    axes.set(xlabel=label, ylim=(len(rows) - 0.5, -0.5))
    figure.legend(loc="outside upper center", ncols=min(len(sides), 5), frameon=False)
    return figure


def _working_sets(run: Run) -> Figure | None:
    curves: dict[str, list[str]] = {}
    for row in run.rows("span"):
        curves.setdefault(row.rpartition("/")[0], []).append(row)
    curves = {name: rows for name, rows in curves.items() if name.endswith("/1t")}
    if not curves:
        return None
    figure = Figure(figsize=(8, 3.2), layout="constrained")
    panels = figure.subplots(1, len(curves), squeeze=False)[0]
    for axes, (name, rows) in zip(panels, curves.items(), strict=True):
        for side in run.sides(rows):
            points = {
                span.median / MIB: seconds * 1e9
                for row in rows
                if (span := run.figure(row, side, "span")) and (seconds := time_of(run, row, side))
            }
            axes.plot(list(points), list(points.values()), "o-", color=COLOURS[side], label=side)
        axes.set_xscale("log", base=8)
        axes.xaxis.set_major_formatter("{x:g}")
        axes.set(title=name, xlabel="Working set, MiB", ylabel="ns per load", ylim=0)
    panels[0].legend(frameon=False)
    return figure


def _figures(run: Run) -> Iterator[tuple[str, str, Figure | None]]:
    rows = [row for row in run.rows() if row not in run.rows("span")]
    if run.emulated:
        yield "faults", "Page faults", _ratios(run, "faults", "Faults against stock XFS", rows)
    else:
        yield "speed", "Speed", _ratios(run, "speed", "Speed against stock XFS", rows)
        yield "loads", "Time per load by working set", _working_sets(run)


def draw(run: Run, directory: Path) -> dict[Path, str]:
    """Return the files, with their captions."""
    drawn = {}
    # Text stays text, and the same results give the same file.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "-", "font.size": 9}):
        for name, caption, figure in _figures(run):
            if figure:
                path = directory / f"{run.place}-{name}.svg"
                figure.savefig(path, metadata={"Date": None, "Creator": None})
                drawn[path] = caption
    return drawn
