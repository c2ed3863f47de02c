# SPDX-License-Identifier: GPL-2.0
"""Count the instructions of calls and faults on XFS and through the module, in one guest."""

from typing import Any

from . import kernels
from .host import DevError
from .vm import Guest

# One CPU, so that the clock counts no other's work. pmem, because its I/O never waits.
SCRIPT = """
echo 0 >/sys/devices/system/cpu/cpu1/online
echo 86400000 >/sys/kernel/mm/transparent_hugepage/khugepaged/scan_sleep_millisecs

compare() {  # XFS's options, ours, XFS's set of rows, ours
    mkfs.xfs -q -f -m reflink=0 -d su=2m,sw=1 /dev/pmem0
    mount -o "$1" /dev/pmem0 /mnt
    mkdir /mnt/control /mnt/lower
    # First, because a daemon traces the faults of the whole volume.
    env -C /mnt/control "$HUGEMAPFS_BUILD/bench/instructions" "$3"
    mount -t hugemapfs -o "module=on,$2" /mnt/lower /mnt/lower
    env -C /mnt/lower "$HUGEMAPFS_BUILD/bench/instructions" "$4"
    umount /mnt/lower /mnt
}

compare dax=never policy=auto calls calls
compare dax=never policy=auto small small
compare dax=never policy=always advised huge
compare dax=always policy=auto dax dax
"""


def count(kernel: str) -> dict[str, Any]:
    """Return a run, as bench/hmbench/results.py reads it."""
    output = bytearray()
    guest = Guest(kernel, count_instructions=True, stdout=output.extend)
    if status := guest.run(["sh", "-ec", SCRIPT]).status:
        raise DevError(f"the guest's run failed with status {status}")

    samples = []
    seen = set()
    for line in output.decode().splitlines():
        name, own, whole = line.split("\t")
        side = "module" if name in seen else "xfs"
        seen.add(name)
        metrics = {"instructions": int(own), "guest_instructions": int(whole)}
        samples.append({"workload": name, "part": "", "side": side, "round": 0, "metrics": metrics})
    return {
        "place": f"guest-{kernel}-instructions",
        "emulated": True,
        "dax": False,
        "machine": {"kernel": f"Linux {kernels.fetch(kernel).release}"},
        "scale": {},
        "samples": samples,
    }
