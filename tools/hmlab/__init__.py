# SPDX-License-Identifier: GPL-2.0
"""Scratch volumes, mounts and kernel evidence for the tests, the demo and the benchmarks."""

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30
PAGE = 4 * KIB
WINDOW = 2 * MIB
