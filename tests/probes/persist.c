// SPDX-License-Identifier: GPL-2.0
/*
 * persist write|check FILE SIZE: an ordinary libpmem2 program. It prints the
 * store granularity that it was given, and never calls fsync() or msync() itself.
 */
#include <err.h>
#include <fcntl.h>
#include <libpmem2.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char *const granularities[] = {
	[PMEM2_GRANULARITY_BYTE] = "byte",
	[PMEM2_GRANULARITY_CACHE_LINE] = "cache-line",
	[PMEM2_GRANULARITY_PAGE] = "page",
};

static struct pmem2_map *map_file(int fd)
{
	struct pmem2_config *config;
	struct pmem2_source *source;
	struct pmem2_map *map;

	if (pmem2_config_new(&config) ||
	    pmem2_config_set_required_store_granularity(
		    config, PMEM2_GRANULARITY_PAGE) ||
	    pmem2_source_from_fd(&source, fd) ||
	    pmem2_map_new(&map, config, source))
		errx(EXIT_FAILURE, "%s", pmem2_errormsg());
	return map;
}

int main(int argc, char **argv)
{
	struct pmem2_map *map;
	uint64_t *words;
	int fd, writing;
	size_t size;

	if (argc != 4)
		errx(EXIT_FAILURE, "usage: persist write|check FILE SIZE");
	writing = !strcmp(argv[1], "write");
	size = strtoull(argv[3], NULL, 0);
	fd = open(argv[2], O_RDWR | (writing ? O_CREAT : 0), 0644);
	if (fd < 0 || (writing && ftruncate(fd, (off_t)size)))
		err(EXIT_FAILURE, "%s", argv[2]);

	map = map_file(fd);
	words = pmem2_map_get_address(map);
	if (pmem2_map_get_size(map) != size)
		errx(EXIT_FAILURE, "the size is wrong");
	for (size_t i = 0; i < size / sizeof(*words); i++) {
		if (writing)
			words[i] = ~i;
		else if (words[i] != ~i)
			errx(EXIT_FAILURE, "word %zu is wrong", i);
	}
	if (writing)
		pmem2_get_persist_fn(map)(words, size);
	puts(granularities[pmem2_map_get_store_granularity(map)]);
	return EXIT_SUCCESS;
}
