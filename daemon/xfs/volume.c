// SPDX-License-Identifier: GPL-2.0
#include "daemon/xfs/volume.h"

#include <glib.h>
#include <linux/fsmap.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <xfs/xfs.h>

#include "daemon/base/util.h"

#define SECTOR_SIZE 512
#define BATCH 512

uint64_t hmd_partition_start(dev_t dev)
{
	g_autofree char *path = g_strdup_printf("/sys/dev/block/%u:%u/start",
						major(dev), minor(dev));
	g_autofree char *text = NULL;

	if (!g_file_get_contents(path, &text, NULL, NULL))
		return 0;
	return g_ascii_strtoull(text, NULL, 10) * SECTOR_SIZE;
}

int hmd_await_deletions(int fd)
{
	/* The call waits for them after it has trimmed files. None is this large. */
	struct xfs_fs_eofblocks no_file = {
		.eof_version = XFS_EOFBLOCKS_VERSION,
		.eof_flags = XFS_EOF_FLAGS_MINFILESIZE,
		.eof_min_file_size = UINT64_MAX,
	};

	return ioctl(fd, XFS_IOC_FREE_EOFBLOCKS, &no_file) ? -errno : 0;
}

int hmd_volume_read(int fd, struct hmd_volume *volume)
{
	struct xfs_fsop_geom geometry;
	uint64_t block_size;
	struct stat st;

	if (fstat(fd, &st) || ioctl(fd, XFS_IOC_FSGEOMETRY, &geometry))
		return -errno;
	block_size = geometry.blocksize;
	*volume = (struct hmd_volume){
		.dev = st.st_dev,
		.device_start = hmd_partition_start(st.st_dev),
		.block_size = block_size,
		.group_size = geometry.agblocks * block_size,
		.stripe_unit = geometry.sunit * block_size,
		.inode_size = geometry.inodesize,
		.reflink = geometry.flags & XFS_FSOP_GEOM_FLAGS_REFLINK,
		.reverse_mapping = geometry.flags & XFS_FSOP_GEOM_FLAGS_RMAPBT,
	};
	return 0;
}

int hmd_inode_stat(int dir_fd, uint64_t ino, struct xfs_bstat *found)
{
	__u64 wanted = ino;
	struct xfs_fsop_bulkreq request = {
		.lastip = &wanted,
		.icount = 1,
		.ubuffer = found,
	};

	return ioctl(dir_fd, XFS_IOC_FSBULKSTAT_SINGLE, &request) ? -errno : 0;
}

bool hmd_has_extsize_hint(int dir_fd)
{
	struct fsxattr attr;

	return !ioctl(dir_fd, FS_IOC_FSGETXATTR, &attr) &&
	       attr.fsx_xflags & FS_XFLAG_EXTSZINHERIT &&
	       attr.fsx_extsize == HMD_WINDOW_SIZE;
}

int hmd_set_extsize_hint(int dir_fd)
{
	struct fsxattr attr;

	if (ioctl(dir_fd, FS_IOC_FSGETXATTR, &attr))
		return -errno;
	attr.fsx_xflags |= FS_XFLAG_EXTSZINHERIT;
	attr.fsx_extsize = HMD_WINDOW_SIZE;
	return ioctl(dir_fd, FS_IOC_FSSETXATTR, &attr) ? -errno : 0;
}

static struct fsmap_head *new_query(const struct hmd_volume *volume,
				    uint64_t first, uint64_t last,
				    unsigned int count)
{
	struct fsmap_head *query = g_malloc0(fsmap_sizeof(count));

	query->fmh_count = count;
	query->fmh_keys[0].fmr_device = volume->dev;
	query->fmh_keys[0].fmr_physical = first;
	query->fmh_keys[1] = (struct fsmap){
		.fmr_device = volume->dev,
		.fmr_flags = UINT32_MAX,
		.fmr_physical = last,
		.fmr_owner = UINT64_MAX,
		.fmr_offset = UINT64_MAX,
	};
	return query;
}

static bool is_free(const struct fsmap *record)
{
	return record->fmr_flags & FMR_OF_SPECIAL_OWNER &&
	       record->fmr_owner == FMR_OWN_FREE;
}

uint64_t hmd_free_run(int fd, const struct hmd_volume *volume,
		      uint64_t physical, uint64_t limit)
{
	g_autofree struct fsmap_head *query =
		new_query(volume, physical, physical + limit, 1);
	const struct fsmap *first = query->fmh_recs;
	uint64_t end;

	if (ioctl(fd, FS_IOC_GETFSMAP, query) || !query->fmh_entries ||
	    !is_free(first) || first->fmr_physical > physical)
		return 0;
	end = first->fmr_physical + first->fmr_length;
	return end > physical ? MIN(end - physical, limit) : 0;
}

int hmd_free_space_read(int fd, const struct hmd_volume *volume,
			uint64_t enough, struct hmd_free_space *space)
{
	g_autofree struct fsmap_head *query =
		new_query(volume, 0, UINT64_MAX, BATCH);

	*space = (struct hmd_free_space){};
	while (space->windows < enough) {
		if (ioctl(fd, FS_IOC_GETFSMAP, query))
			return -errno;
		for (size_t i = 0; i < query->fmh_entries; i++) {
			const struct fsmap *run = &query->fmh_recs[i];
			uint64_t head =
				-(volume->device_start + run->fmr_physical) %
				HMD_WINDOW_SIZE;

			if (!is_free(run) || run->fmr_length < HMD_WINDOW_SIZE)
				continue;
			space->long_runs++;
			space->windows +=
				(run->fmr_length - head) / HMD_WINDOW_SIZE;
		}
		if (query->fmh_entries < BATCH)
			break;
		fsmap_advance(query);
	}
	return 0;
}
