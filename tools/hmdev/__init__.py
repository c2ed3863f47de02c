# SPDX-License-Identifier: GPL-2.0
"""The implementation of tools/dev."""
