# SPDX-License-Identifier: GPL-2.0
"""Which guests run a test in a default run. Emulation is slow, so none runs them all."""

import inspect
import re
import zlib

OLDEST, NEWEST = "6.12", "7.3"
EVERY_KERNEL = (OLDEST, "6.18", NEWEST)
# 6.18 differs from both of these only in what kmod/compat.h hides.
BOTH_ENDS = (OLDEST, NEWEST)
# A test that any kernel can judge draws one of these. 6.12 has more of its own,
# and seven lots to five lets the two guests end together.
LOTS = (NEWEST, NEWEST, OLDEST) * 3 + (NEWEST, OLDEST, OLDEST)

# The first pattern that is found in a test's ID decides.
BY_NAME = {
    # They reach the differences in kmod/compat.h, or race the kernel's fault path.
    r"kmod/test_(1g|races|module_(faults|files|sandboxes))": EVERY_KERNEL,
    r"kmod/test_module_restart.py::test_(every_kind_of_change|rival_changes|overlay)": EVERY_KERNEL,
    r"kmod/test_module_rule.py::test_(advice|scans_end_huge|sparse_store)": EVERY_KERNEL,
    r"extents/test_extents_writes": EVERY_KERNEL,
    # Faults, with and without MADV_COLLAPSE.
    r"kmod/test_module_rule|policy/test_first_touch": BOTH_ENDS,
    # Where DAX blocks go, above all with fuse=on, which preallocates only on 6.12.
    r"extents/.*(dax-fuse|way_of_growing|stripe_unit|aged_volume|recipe)": BOTH_ENDS,
    # FUSE's passthrough has changed since 6.12, which the native run may well not have.
    r"fs/test_fs_(model|files.*mtime|permissions.*append_only).*nvme-fuse": (OLDEST,),
}
# How a test can tell that kernels differ.
KERNEL_FACTS = re.compile(r"\b(CAN_COLLAPSE|FRAGILE_DAX|preallocates|GUEST [!=]=|pytest\.skip)")


def needs_guest(item):
    if "setup" in item.fixturenames:
        return item.callspec.params["setup"].in_guest
    return item.get_closest_marker("guest") is not None


def _repeats_a_native_test(item, all_ids):
    """FUSE alone, or a control on bare XFS, with only another device beneath it."""
    twin = re.sub(r"(?<=\[xfs-)(nvme|dax)\b|\bnvme(?=-fuse)", "loop", item.nodeid)
    return twin != item.nodeid and twin in all_ids


def _kernels_that_differ(item):
    for pattern, kernels in BY_NAME.items():
        if re.search(pattern, item.nodeid):
            return kernels
    if item.get_closest_marker("skipif") or KERNEL_FACTS.search(inspect.getsource(item.function)):
        return BOTH_ENDS
    return ()


def kernels_for(item, all_ids):
    if not item.get_closest_marker("any_kernel") and (kernels := _kernels_that_differ(item)):
        return kernels
    if _repeats_a_native_test(item, all_ids):
        return ()
    # By name, so that the guests agree even where their lists of tests differ.
    return (LOTS[zlib.crc32(item.nodeid.encode()) % len(LOTS)],)
