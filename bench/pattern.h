/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The contents of the benchmarks' plain files: each 64-bit word holds its own
 * index, so that any load can be checked.
 */
#ifndef BENCH_PATTERN_H
#define BENCH_PATTERN_H

#include <stddef.h>
#include <stdint.h>

#define PATTERN_PAGE 4096
#define PATTERN_PAGE_WORDS (PATTERN_PAGE / sizeof(uint64_t))

/* Stores @count words, the first of which has the index @first. */
void pattern_fill(uint64_t *words, uint64_t first, uint64_t count);

/* Anonymous huge pages that hold the pattern. Exits on failure. */
uint64_t *pattern_anonymous(size_t bytes);

/* Independent random loads among @span words. Returns how many were wrong. */
int64_t pattern_loads(const uint64_t *words, uint64_t span, uint64_t count,
		      uint64_t seed);

/* Opens a file and finds its size in bytes. Exits on failure. */
int pattern_open(const char *path, int flags, uint64_t *size);

#endif
