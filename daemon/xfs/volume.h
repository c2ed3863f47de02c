/* SPDX-License-Identifier: GPL-2.0 */
/* An XFS volume's geometry and free space. */
#ifndef HMD_XFS_VOLUME_H
#define HMD_XFS_VOLUME_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* Sizes are in bytes. */
struct hmd_volume {
	dev_t dev;
	/* Where its partition starts on the disk, or 0. */
	uint64_t device_start;
	uint64_t block_size;
	uint64_t group_size;
	/* 0 if it has none. */
	uint64_t stripe_unit;
	uint64_t inode_size;
	bool reflink;
	bool reverse_mapping;
};

/* @fd is any file or directory on XFS itself. Needs no privilege. */
int hmd_volume_read(int fd, struct hmd_volume *volume);

struct xfs_bstat;
int hmd_inode_stat(int dir_fd, uint64_t ino, struct xfs_bstat *found);

/* Whether new files in the directory get an extent size hint of a window. */
bool hmd_has_extsize_hint(int dir_fd);
int hmd_set_extsize_hint(int dir_fd);

uint64_t hmd_partition_start(dev_t dev);

/* Whether XFS by itself starts large extents on multiples of @alignment. */
static inline bool hmd_volume_aligns(const struct hmd_volume *volume,
				     uint64_t alignment)
{
	return volume->stripe_unit && !(volume->stripe_unit % alignment) &&
	       !(volume->device_start % alignment);
}

/* Returns once XFS has freed the blocks of the files that are deleted and closed. */
int hmd_await_deletions(int fd);

/* How much is free from @physical on without a gap, up to @limit. */
uint64_t hmd_free_run(int fd, const struct hmd_volume *volume,
		      uint64_t physical, uint64_t limit);

struct hmd_free_space {
	/* Aligned windows. */
	uint64_t windows;
	/* Free extents as long as a window, aligned or not. */
	uint64_t long_runs;
};

/* Walks the volume's free space, until it has seen @enough aligned windows. */
int hmd_free_space_read(int fd, const struct hmd_volume *volume,
			uint64_t enough, struct hmd_free_space *space);

#endif
