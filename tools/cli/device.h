/* SPDX-License-Identifier: GPL-2.0 */
/* What lies beneath a volume: its partition and its pmem namespace. */
#ifndef CLI_DEVICE_H
#define CLI_DEVICE_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct cli_device {
	uint64_t partition_start;
	bool pmem;
	/* The rest is for pmem only. */
	char namespace_name[32];
	/* As ndctl names it: fsdax, raw or sector. */
	const char *mode;
	/* What the namespace guarantees, or 0 if that cannot be told. */
	uint64_t alignment;
};

/* @dev is a disk or a partition. */
int cli_device_read(dev_t dev, struct cli_device *device);

/*
 * What keeps that layer from giving pages of @alignment bytes and how to mend
 * it, for g_free(). NULL if nothing does.
 */
char *cli_namespace_fault(const struct cli_device *device, uint64_t alignment);
char *cli_partition_fault(const struct cli_device *device, uint64_t alignment);

#endif
