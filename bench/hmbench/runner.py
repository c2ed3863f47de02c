# SPDX-License-Identifier: GPL-2.0
"""Takes the sides of each workload in turns."""

import os
import re
import subprocess
import sys
import time
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path

from hmbench.lab import Lab, files_of
from hmbench.results import Run, Sample
from hmbench.sides import GIGANTIC, MODULE, OURS, SIDES, SMALL, TUNED_DAX, XFS, Side
from hmbench.trial import Trial
from hmbench.workload import Workload
from hmlab import GIB
from hmlab.mount import Mount
from hmlab.process import LabError, run
from hmlab.volume import evict

FAILURES = (LabError, OSError, subprocess.TimeoutExpired)


def _machine(lab: Lab) -> dict[str, str]:
    model = re.findall(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    thp = Path("/sys/kernel/mm/transparent_hugepage/enabled").read_text()
    readahead = run("blockdev", "--getra", lab.volume.device, check=False).stdout.strip()
    device = "direct-I/O loop image" if "loop" in lab.sysfs.name else lab.sysfs.name
    cache = "DAX" if lab.dax else f"{int(readahead) // 2 if readahead else 'unknown'} KiB readahead"
    return {
        "kernel": f"Linux {os.uname().release}",
        "cpu": f"{len(os.sched_getaffinity(0))} CPUs ({model[0]})",
        "memory": f"{memory / GIB:.0f} GiB",
        "device": f"{device}, {cache}",
        "thp": f"THP {thp[thp.index('[') + 1 : thp.index(']')]}",
        "load": f"load average {os.getloadavg()[0]:.1f} at the start",
    }


def new_run(lab: Lab, place: str) -> Run:
    return Run(place, lab.emulated, lab.dax, _machine(lab), asdict(lab.scale))


def aligns_spans(lab: Lab) -> bool:
    lines = run("xfs_io", "-r", "-c", "statfs -g", lab.lower).stdout.splitlines()
    geometry = dict(line.split(" = ") for line in lines)
    return int(geometry["geom.sunit"]) * int(geometry["geom.bsize"]) == GIB


def _obstacle(lab: Lab, side: Side) -> str:
    """Why a side cannot run here. In a guest the module has to work."""
    if side.readahead_kib and not lab.owns_device:
        return "it would change a setting of the device"
    if side is GIGANTIC and not aligns_spans(lab):
        return "the volume was not made with 'hugemap mkfs --align 1g'"
    if side is GIGANTIC or (side is MODULE and not lab.emulated):
        try:
            Mount(lab.lower, lab.mountpoint, *side.mount).unmount()
        except LabError as error:
            return str(error).strip().splitlines()[-1]
    return ""


def usual_sides(lab: Lab) -> list[Side]:
    """Guests are slow, and leave out the sides whose counts the native run gives."""
    if not lab.emulated:
        return list(SIDES.values())
    if lab.scale.brief:
        return [XFS, MODULE]
    return [XFS, SMALL, TUNED_DAX, *OURS, GIGANTIC] if lab.dax else [XFS, MODULE]


def usable_sides(lab: Lab, wanted: Iterable[Side], result: Run) -> list[Side]:
    sides = [side for side in wanted if side.dax in (None, lab.dax)]
    for side in sides:
        if obstacle := _obstacle(lab, side):
            result.skipped[side.name] = obstacle
    return [side for side in sides if side.name not in result.skipped]


def _interleave(lab: Lab, workload: Workload, sides: list[Side], rounds: int) -> list[Sample]:
    samples = []
    for turn in range(rounds):
        first = turn % len(sides)
        for side in sides[first:] + sides[:first]:
            try:
                with ExitStack() as cleanup:
                    trial = Trial(lab, side, turn, cleanup)
                    workload.run(trial)
            except FAILURES as error:
                raise LabError(f"on {side.name}: {error}") from error
            for part, metrics in trial.parts.items():
                samples.append(Sample(workload.name, part, side.name, turn, metrics))
    return samples


def run_workloads(
    lab: Lab, workloads: list[Workload], sides: list[Side], rounds: int | None, result: Run
) -> None:
    """A workload that fails is recorded as such, and the rest go on."""
    for index, workload in enumerate(workloads, 1):
        began = time.monotonic()
        turns = rounds or min(lab.scale.rounds, workload.most_rounds or lab.scale.rounds)
        taking_part = [side for side in workload.sides if side in sides]
        outcome = f"{turns} x {', '.join(side.name for side in taking_part) or 'no side'}"
        try:
            if workload.guests_only and not lab.emulated:
                outcome = result.skipped[workload.name] = "it runs only in the guests"
            elif taking_part:
                result.samples += _interleave(lab, workload, taking_part, turns)
        except LabError as error:
            result.failed[workload.name] = str(error)
            outcome = f"FAILED {error}"
        for file in files_of(lab.lower):
            evict(file)
        progress = f"[{result.place} {index}/{len(workloads)}] {workload.name}"
        print(f"{progress}: {outcome} ({time.monotonic() - began:.1f} s)", file=sys.stderr)
