# SPDX-License-Identifier: GPL-2.0
"""What system calls cost through the mount."""

import os
from functools import partial
from pathlib import Path

from hmbench.lab import Lab
from hmbench.mappings import verify_stamps, write_pattern
from hmbench.scale import per_gib
from hmbench.sides import OURS, XFS
from hmbench.trial import Trial, checked
from hmbench.workload import Workload, at_most
from hmlab import MIB, PAGE
from hmlab.worker import Worker

# Counts are for the full scale.
FILES = 2_000


def read_file(lab: Lab, path: Path) -> None:
    write_pattern(lab, path, lab.scale.minor // 4)


def written_file(lab: Lab, path: Path) -> None:
    read_file(lab, path)


def transfer(call: str, block: int, count: int, trial: Trial) -> None:
    """On a file that one sequential read has cached, after one untimed pass."""
    writes = call == "pwrite"
    dataset = written_file if writes else read_file
    count = per_gib(count, trial.scale.dense)
    worker = trial.start_load("call-load")
    path = trial.cold(dataset)
    trial.lower(dataset).read_bytes()
    worker.step("open", os.O_RDWR if writes else os.O_RDONLY, path)
    checked(worker, call, block, count // 4, 0, 0)
    with trial.measure(operations=count) as timed:
        timed.step(worker, call, block, count, trial.seed, trial.stamp)
    if writes:
        verify_stamps(trial, trial.lower(dataset), block, count)


def _in_directory(trial: Trial, directory: Path) -> Worker:
    worker = trial.start_load("call-load")
    worker.step("chdir", directory)
    return worker


def create(trial: Trial) -> None:
    files = per_gib(FILES, trial.scale.dense)
    worker = _in_directory(trial, trial.seen(trial.scratch))
    trial.lab.sync()
    with trial.measure(operations=files) as timed:
        timed.step(worker, "create", files, 1)
    checked(_in_directory(trial, trial.scratch), "stat", files, 1)


def on_names(call: str, passes: int, trial: Trial) -> None:
    """XFS has the files cached. With one pass, the mount has never seen them."""
    files = per_gib(FILES, trial.scale.dense)
    checked(_in_directory(trial, trial.scratch), "create", files, 1)
    trial.lab.sync()
    worker = _in_directory(trial, trial.seen(trial.scratch))
    if passes > 1:
        checked(worker, call, files, 1)
    with trial.measure(operations=files * passes) as timed:
        timed.step(worker, call, files, passes)


WORKLOADS = [
    Workload(name, title, run, (XFS, *OURS), (at_most("seconds", bound),), brief=True)
    for name, title, run, bound in (
        ("pread-4k", "Cached 4 KiB preads", partial(transfer, "pread", PAGE, 150_000), 1.2),
        ("pwrite-4k", "Cached 4 KiB pwrites", partial(transfer, "pwrite", PAGE, 50_000), 1.5),
        ("pread-1m", "Cached 1 MiB preads", partial(transfer, "pread", MIB, 2_000), 1.05),
        ("pwrite-1m", "Cached 1 MiB pwrites", partial(transfer, "pwrite", MIB, 1_000), 1.05),
        ("stat-again", "stat of files seen before", partial(on_names, "stat", 50), 1.5),
        ("stat-first", "The first stat of each file", partial(on_names, "stat", 1), 17),
        ("open", "open and close", partial(on_names, "open-close", 3), 31),
        ("create", "Creating empty files", create, 8),
    )
]
