# SPDX-License-Identifier: GPL-2.0
"""Rewrites the marked blocks of the performance page."""

import re
import shutil
from pathlib import Path

from hmbench import plots, results, tables
from hmlab.process import LabError


def _with_block(text: str, name: str, body: str) -> str:
    block = re.compile(rf"(<!-- begin {name} -->\n).*?(<!-- end {name} -->)", re.DOTALL)
    text, found = block.subn(lambda match: f"{match[1]}{body}\n{match[2]}", text)
    if found != 1:
        raise LabError(f"the page needs one block marked '{name}', and has {found}")
    return text


def _section(run: results.Run, directory: Path) -> str:
    images = [
        f"![{caption}]({directory.name}/{path.name})"
        for path, caption in plots.draw(run, directory).items()
    ]
    folded = (
        f"<details><summary>Every side's figures</summary>\n\n{tables.details(run)}\n\n</details>"
    )
    return "\n\n".join([f"### {run.place}", tables.summary(run), *images, folded])


def publish(source: Path, page: Path) -> None:
    """The plots and a copy of the results go to a directory with the page's name."""
    runs = results.load(source)
    text = _with_block(page.read_text(), "workloads", tables.workloads())
    directory = page.with_suffix("")
    directory.mkdir(exist_ok=True)
    for stale in directory.glob("*.svg"):
        stale.unlink()
    copy = directory / "results.json"
    if source.resolve() != copy.resolve():
        shutil.copyfile(source, copy)
    body = "\n\n".join(_section(run, directory) for run in runs)
    page.write_text(_with_block(text, "results", body))
