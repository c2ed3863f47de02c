# SPDX-License-Identifier: GPL-2.0
"""The table of what calls and faults cost through the module, from tools/hmdev/cost.py."""

from collections.abc import Iterator

from hmbench.results import Run, Spread, is_met
from hmbench.sides import MODULE, XFS
from hmbench.tables import MISSING, table
from hmbench.workload import Target, at_most

TARGETS = {
    row: at_most("instructions", bound, MODULE)
    for row, bound in {
        "`open` and `close`": 3,
        "`stat`": 1.5,
        "`pread`, 4 KiB": 1.2,
        "`pwrite`, 4 KiB": 1.2,
        "2 MiB load, cold": 1,
        "2 MiB load, warm": 1,
        "2 MiB store, warm": 1,
        "2 MiB store to a hole": 1,
    }.items()
}


def outcomes(run: Run) -> Iterator[tuple[str, Target, Spread]]:
    for row, target in TARGETS.items():
        if outcome := run.outcome(row, target):
            yield row, target, outcome


def _on_xfs(run: Run, row: str) -> str:
    count = run.figure(row, XFS.name, "instructions")
    return f"{count.median:,.0f}" if count else MISSING


def _ratio(run: Run, row: str, metric: str, target: Target | None = None) -> str:
    ratio = run.ratio(row, MODULE.name, XFS.name, metric)
    if not ratio:
        return MISSING
    missed = target and not is_met(target, ratio)
    return f"**{ratio.median:.2f}**" if missed else f"{ratio.median:.2f}"


def costs(runs: list[Run]) -> str:
    lines = [
        [
            row,
            "; ".join(_on_xfs(run, row) for run in runs),
            "; ".join(_ratio(run, row, "instructions", TARGETS.get(row)) for run in runs),
            f"{TARGETS[row].bound:g}" if row in TARGETS else MISSING,
            "; ".join(_ratio(run, row, "guest_instructions") for run in runs),
        ]
        for row in runs[0].rows()
    ]
    return table(["Work", "On XFS", "Ratio", "Target", "Whole guest"], lines)
