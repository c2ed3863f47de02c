# SPDX-License-Identifier: GPL-2.0
"""Rewrites the marked blocks of the performance page."""

import re
from collections.abc import Callable
from pathlib import Path

from hmbench import answers, instructions, plots, results
from hmbench.results import Run
from hmlab.process import LabError

NOT_MEASURED = "Not measured."


def _with_block(text: str, name: str, body: str) -> str:
    block = re.compile(rf"(<!-- begin {name} -->\n).*?(<!-- end {name} -->)", re.DOTALL)
    text, found = block.subn(lambda match: f"{match[1]}{body}\n{match[2]}", text)
    if found != 1:
        raise LabError(f"the page needs one block marked '{name}', and has {found}")
    return text


def _timed_blocks(run: Run, directory: Path) -> dict[str, str]:
    blocks = {
        "machine": answers.conditions(run),
        **{name: answers.speeds(run, name) for name in answers.SPEED_QUESTIONS},
        "sharing": answers.page_tables(run),
        "calls": answers.call_costs(run),
        "daemon": answers.daemon_costs(run),
    }
    for name, path in plots.draw(run, directory).items():
        question = name.partition("-")[0]
        blocks[question] += f"\n\n![The table above, plotted]({directory.name}/{path.name})"
    return blocks


def _counted(runs: list[Run], medium: str, table: Callable[[list[Run]], str]) -> str:
    runs = [run for run in runs if run.emulated and run.place.endswith(medium)]
    return f"{answers.provenance(runs)}\n\n{table(runs)}" if runs else ""


def publish(new: list[Run], page: Path) -> None:
    """A new run takes the place of all that was measured in its place. The others stay.

    The plots and the results go to a directory with the page's name.
    """
    directory = page.with_suffix("")
    directory.mkdir(exist_ok=True)
    stored = directory / "results.json"
    old = results.load(stored) if stored.exists() else []
    runs = list({run.place: run for run in (*old, *new)}.values())

    for stale in directory.glob("*.svg"):
        stale.unlink()
    blocks = {
        **dict.fromkeys(["machine", *answers.QUESTIONS], ""),
        "nvme": _counted(runs, "nvme", answers.module_counts),
        "pmem": _counted(runs, "pmem", answers.dax_counts),
        "pmem-1g": _counted(runs, "pmem-1g", answers.dax_counts),
        "instructions": _counted(runs, "instructions", instructions.costs),
        "targets": answers.missed_targets(runs),
    }
    for run in runs:
        if not run.emulated:
            blocks |= _timed_blocks(run, directory)
    text = page.read_text()
    for name, body in blocks.items():
        text = _with_block(text, name, body or NOT_MEASURED)
    stored.write_text(results.dump(runs) + "\n")
    page.write_text(text)
