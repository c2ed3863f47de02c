# SPDX-License-Identifier: GPL-2.0
"""What the kernel says about page sizes, caches and extents. Nothing here asks hugemapfs."""

import ctypes
import fcntl
import re
import struct
from dataclasses import dataclass
from pathlib import Path

from hmlab import KIB, PAGE, WINDOW
from hmlab.process import libc, run
from hmlab.volume import SECTOR

PAGEMAP_SCAN = 0xC0606610
PAGE_IS_PRESENT = 1 << 3
PAGE_IS_HUGE = 1 << 6
SYS_CACHESTAT = 451
AT_EMPTY_PATH = 0x1000
STATX_ATTR_DAX = 1 << 21


@dataclass(frozen=True)
class Mapping:
    """One entry of /proc/PID/smaps, in bytes."""

    start: int
    end: int
    anonymous: int
    file_pmd_mapped: int


def _kib_field(text: str, name: str) -> int:
    (value,) = re.findall(rf"^{name}:\s+(\d+) kB$", text, re.MULTILINE)
    return int(value) * KIB


def mappings(pid: int, path: Path) -> list[Mapping]:
    """A process's mappings of a file, which must be named as the process named it."""
    smaps = Path(f"/proc/{pid}/smaps").read_text(errors="surrogateescape")
    entries = re.findall(
        rf"^([0-9a-f]+)-([0-9a-f]+) (?:\S+ +){{4}}{re.escape(str(path))}\n((?:[A-Z].*\n)+)",
        smaps,
        re.MULTILINE,
    )
    return [
        Mapping(
            int(start, 16),
            int(end, 16),
            _kib_field(fields, "Anonymous"),
            _kib_field(fields, "FilePmdMapped"),
        )
        for start, end, fields in entries
    ]


def file_pmd_mapped(pid: int, path: Path) -> int:
    """Bytes of a file that smaps shows as mapped by 2 MiB entries. Always 0 on DAX."""
    return sum(mapping.file_pmd_mapped for mapping in mappings(pid, path))


def huge_mapped(pid: int, start: int, end: int) -> int:
    """Bytes of an address range that are mapped by huge entries, on DAX too."""
    capacity = (end - start) // WINDOW + 1
    regions = (ctypes.c_uint64 * 3 * capacity)()
    wanted = PAGE_IS_PRESENT | PAGE_IS_HUGE
    vector = ctypes.addressof(regions)
    # struct pm_scan_arg
    request = struct.pack("12Q", 96, 0, start, end, 0, vector, capacity, 0, 0, wanted, 0, wanted)
    with Path(f"/proc/{pid}/pagemap").open("rb") as pagemap:
        found = fcntl.ioctl(pagemap, PAGEMAP_SCAN, bytearray(request))
    return sum(last - first for first, last, _ in regions[:found])


def huge_share(pid: int, path: Path, size: int | None = None) -> float:
    """The share of a file's whole windows, in its first `size` bytes, that a process maps huge.

    The process must map the file once, from its start.
    """
    whole = (size or path.stat().st_size) // WINDOW * WINDOW
    found = mappings(pid, path)
    if not found:
        return 0
    return huge_mapped(pid, found[0].start, min(found[0].start + whole, found[-1].end)) / whole


def page_table_bytes(pid: int) -> int:
    return _kib_field(Path(f"/proc/{pid}/status").read_text(), "VmPTE")


def is_dax(path: Path) -> bool:
    statx = (ctypes.c_uint64 * 32)()
    with path.open("rb") as file:
        libc("statx", file.fileno(), b"", AT_EMPTY_PATH, 0, statx)
    return bool(statx[1] & STATX_ATTR_DAX)


def cached_bytes(path: Path) -> int:
    """Bytes of a file in the page cache. Name it on XFS, which holds the only cache."""
    # On 6.12, cachestat takes DAX entries for evicted pages and crashes the kernel.
    if is_dax(path):
        return 0
    whole_file = (ctypes.c_uint64 * 2)()
    counts = (ctypes.c_uint64 * 5)()
    with path.open("rb") as file:
        libc("syscall", SYS_CACHESTAT, file.fileno(), whole_file, counts, 0)
    return int(counts[0]) * PAGE


@dataclass(frozen=True)
class Extent:
    """A run of a file on its device, in bytes."""

    offset: int
    physical: int
    length: int


def extents(path: Path) -> list[Extent]:
    """A file's extents after writeback. Name it on XFS: FUSE has no FIEMAP."""
    listing = run("xfs_io", "-r", "-c", "fsync", "-c", "fiemap", path).stdout
    return [
        Extent(int(first) * SECTOR, int(block) * SECTOR, (int(last) - int(first) + 1) * SECTOR)
        for first, last, block in re.findall(r"\[(\d+)\.\.(\d+)\]: (\d+)\.\.", listing)
    ]
