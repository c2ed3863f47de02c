// SPDX-License-Identifier: GPL-2.0
#include "daemon/extents.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "daemon/counters.h"
#include "daemon/util.h"

/*
 * Growth beyond this share of the free space is taken for a sparse file's
 * upper bound, not for space that will be used.
 */
#define FREE_SPACE_DIVISOR 4

void hmd_extents_resized(const struct hmfs_file *file, off_t old_size)
{
	struct statvfs volume;
	uint64_t first, end;
	struct statx stx;

	if (statx(file->fd, "", AT_EMPTY_PATH, STATX_SIZE, &stx) ||
	    !(stx.stx_attributes & STATX_ATTR_DAX))
		return;

	first = old_size / HMD_WINDOW_SIZE;
	end = stx.stx_size / HMD_WINDOW_SIZE;
	if (end <= first || fstatvfs(file->fd, &volume) ||
	    (end - first) * HMD_WINDOW_SIZE >
		    volume.f_bavail * volume.f_frsize / FREE_SPACE_DIVISOR)
		return;

	/* Unwritten extents read as holes, and SEEK_HOLE shows them so. */
	if (!fallocate(file->fd, FALLOC_FL_KEEP_SIZE, first * HMD_WINDOW_SIZE,
		       (end - first) * HMD_WINDOW_SIZE))
		hmd_count(windows_preallocated, end - first);
}
