# SPDX-License-Identifier: GPL-2.0
"""numpy and safetensors, used as usual. Takes its steps as the C loads do (steps.h)."""

import json
import os
import resource
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save_file

TENSORS = 128

# Keeps the last mapping alive, for the driver to look at.
held: list[Any] = []


def _counting(size: str) -> Any:
    return np.arange(int(size) // 8, dtype=np.int64)


def _is_wrong(total: int, count: int) -> int:
    return int(total != count * (count - 1) // 2)


def save_array(size: str, path: str) -> int:
    with open(path, "wb") as file:
        np.save(file, _counting(size))
    return 0


def save_tensors(size: str, path: str) -> int:
    parts = np.split(_counting(size), TENSORS)
    save_file({f"layer{index:03}": part for index, part in enumerate(parts)}, path)
    return 0


def sum_array(size: str, path: str) -> int:
    held.append(array := np.load(path, mmap_mode="r"))
    return _is_wrong(int(array.sum()), int(size) // 8)


def load_tensors(size: str, path: str) -> int:
    """Copy each tensor out and drop it, as a loader does that sends them to a device."""
    file: Any = safe_open(path, framework="np")
    held.append(file)
    names = file.keys()
    return _is_wrong(sum(int(file.get_tensor(name).sum()) for name in names), int(size) // 8)


STEPS: dict[str, Callable[..., int]] = {
    "ready": lambda: 0,
    "save-array": save_array,
    "save-tensors": save_tensors,
    "sum-array": sum_array,
    "load-tensors": load_tensors,
}


def _faults() -> int:
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_minflt + usage.ru_majflt


def main() -> None:
    for line in sys.stdin:
        name, *arguments = line.removesuffix("\n").split(" ", 2)
        faults, began = _faults(), time.monotonic_ns()
        value = STEPS[name](*arguments)
        cost = {"nanoseconds": time.monotonic_ns() - began, "faults": _faults() - faults}
        print(json.dumps({"pid": os.getpid(), "errno": 0, "value": value, **cost}), flush=True)


if __name__ == "__main__":
    main()
