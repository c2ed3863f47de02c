# SPDX-License-Identifier: GPL-2.0
"""Page faults against all that can take their pages away; see tests/probes/raceprobe.c."""

import os
import subprocess
from contextlib import contextmanager

import pytest

from harness import BUILD, GUEST
from harness.module import module_counters
from hmlab import MIB
from hmlab.process import PATIENCE, run

SEED = os.environ.get("HUGEMAPFS_RACE_SEED", "1")
MILLISECONDS = os.environ.get("HUGEMAPFS_RACE_MS", "100")
RIVALS = ["truncate", "punch", "mremap", "fork", "direct", "reclaim", "populate", "scan"]
WRONG_DATA = 1

policies = pytest.mark.parametrize("policy", ["always", "auto"])


@pytest.fixture(autouse=True)
def _skip_where_xfs_hangs(setup):
    if setup.dax and GUEST != "6.12":
        pytest.skip("a DAX truncate racing these faults hangs 7.3 on bare XFS, and 6.18 may too")


@contextmanager
def racing(directory, *rivals, status=0):
    """The race runs during the block, and for MILLISECONDS after it."""
    command = [BUILD / "tests/raceprobe", directory / "-".join(rivals), SEED, MILLISECONDS, *rivals]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True) as process:
        try:
            assert process.stdout.readline() == "started\n", process.stderr.read()
            yield process
            _, errors = process.communicate(timeout=PATIENCE + int(MILLISECONDS) / 1000)
        finally:
            process.kill()
    assert process.returncode == status, f"against {', '.join(rivals)}: {errors}"


def race(directory, *rivals, status=0):
    with racing(directory, *rivals, status=status):
        pass


@pytest.mark.on("loop")
def test_probe_passes_on_xfs_and_notices_a_lost_store(control):
    race(control, *RIVALS)
    race(control, "sabotage", status=WRONG_DATA)


@policies
def test_faults_against_each_rival(setup, mount, policy, record_property):
    mounted = mount(f"policy={policy}")
    for rival in RIVALS:
        race(mounted.path, rival)
    if setup.module:
        counters = module_counters(mounted)
        assert counters["faults_2m"] and counters["faults_4k"]
        for name in ("faults_2m", "faults_4k", "windows_read", "windows_copied", "windows_flushed"):
            record_property(name, counters[name])


@pytest.mark.on("loop", "nvme")
@pytest.mark.skipif(GUEST == "6.18", reason="6.18 can kill a writer of huge folios in it")
@policies
def test_faults_in_a_cgroup_that_cannot_hold_the_file(mount, cgroup, policy):
    mounted, group = mount(f"policy={policy}"), cgroup(7 * MIB)
    with racing(mounted.path, "punch", "mremap", "populate") as process:
        group.add(process.pid)
    assert group.oom_kills() == 0


@policies
def test_faults_against_every_rival_and_unmount(mount, policy):
    mounted = mount(f"policy={policy}")
    with racing(mounted.path, *RIVALS):
        run("umount", "--lazy", mounted.path)
        mounted.mounted = False
    assert mounted.wait_for_daemon() == 0
