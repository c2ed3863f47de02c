// SPDX-License-Identifier: GPL-2.0
#include "bench/pattern.h"

#include <err.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "bench/steps.h"

#define HUGE_PAGE (2UL << 20)

void pattern_fill(uint64_t *words, uint64_t first, uint64_t count)
{
	for (uint64_t i = 0; i < count; i++)
		words[i] = first + i;
}

uint64_t *pattern_anonymous(size_t bytes)
{
	uint64_t *words = aligned_alloc(HUGE_PAGE, bytes);

	if (!words || madvise(words, bytes, MADV_HUGEPAGE))
		err(EXIT_FAILURE, "anonymous huge pages");
	pattern_fill(words, 0, bytes / sizeof(*words));
	return words;
}

int64_t pattern_loads(const uint64_t *words, uint64_t span, uint64_t count,
		      uint64_t seed)
{
	int64_t wrong = 0;

	while (count--) {
		uint64_t index = steps_random(&seed, span);

		wrong += words[index] != index;
	}
	return wrong;
}

int pattern_open(const char *path, int flags, uint64_t *size)
{
	int fd = open(path, flags, 0644);
	struct stat status;

	if (fd < 0 || fstat(fd, &status))
		err(EXIT_FAILURE, "%s", path);
	*size = status.st_size;
	return fd;
}
