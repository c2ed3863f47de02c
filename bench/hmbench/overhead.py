# SPDX-License-Identifier: GPL-2.0
"""What the daemon itself takes: CPU when nothing changes, and memory when much is mapped."""

import time
from functools import partial

from hmbench.mappings import WARM_UP_LOADS, settled_reader
from hmbench.scale import per_gib
from hmbench.sides import OURS
from hmbench.trial import Trial, checked
from hmbench.usage import peak_rss
from hmbench.workload import Target, Workload
from hmlab import GIB, MIB, WINDOW
from hmlab.process import wait_for
from hmlab.worker import Worker

TIB = 1024 * GIB
MANY_FILES = 10_000


def _watch(trial: Trial, reader: Worker | None = None) -> None:
    assert trial.mount
    with trial.measure() as timed:
        began = time.monotonic()
        while (elapsed := time.monotonic() - began) < trial.scale.watch:
            if reader:
                checked(reader, "loads", per_gib(WARM_UP_LOADS, trial.scale.dense), trial.seed)
            else:
                time.sleep(trial.scale.watch - elapsed)
    trial.note(
        seconds=elapsed,
        daemon_share=timed.metrics["daemon_cpu"] / elapsed,
        daemon_rss=peak_rss(trial.mount.pid),
    )


def settled(trial: Trial) -> None:
    _watch(trial, settled_reader(trial))


def sparse_files(files: int, size: int, loads: int, trial: Trial) -> None:
    mount = trial.mount
    assert mount
    files = per_gib(files, trial.scale.dense)
    worker = trial.start_load("map-load")
    for index in range(files):
        worker.step("map-new", size, trial.seen(trial.scratch / str(index)))
        checked(worker, "hole-loads", per_gib(loads, trial.scale.dense), trial.seed)
    wait_for(lambda: mount.counters()["mappings_found"] >= files, "the daemon to find them all")
    # Each mapping is surveyed twice before it counts as settled, and a crowd takes its turns.
    time.sleep(4 * trial.scale.watch)
    _watch(trial)


LITTLE_CPU = (Target("daemon_share", False, 0.01, None),)
LITTLE_MEMORY = (Target("daemon_rss", False, 64 * MIB, None),)

WORKLOADS = [
    Workload(name, title, run, OURS, targets, most_rounds=1)
    for name, title, run, targets in (
        ("daemon-idle", "A mount that nobody uses", _watch, LITTLE_CPU),
        ("daemon-settled", "warm-random going on, once settled", settled, LITTLE_CPU),
        (
            "daemon-1tib",
            "A sparse file of 1 TiB mapped, from 20 s after 2,000 loads",
            partial(sparse_files, 1, TIB, 2_000),
            LITTLE_MEMORY + LITTLE_CPU,
        ),
        (
            "daemon-files",
            "10,000 files mapped, from 20 s after one load from each",
            partial(sparse_files, MANY_FILES, WINDOW, 1),
            LITTLE_MEMORY + LITTLE_CPU,
        ),
    )
]
