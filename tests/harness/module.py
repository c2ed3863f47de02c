# SPDX-License-Identifier: GPL-2.0
"""The module's counters, read without the daemon."""

import os
from pathlib import Path


def sysfs_directory(mount):
    device = mount.path.stat().st_dev
    return Path(f"/sys/fs/hugemapfs/{os.major(device)}:{os.minor(device)}")


def module_counters(mount):
    return {path.name: int(path.read_text()) for path in sysfs_directory(mount).iterdir()}
