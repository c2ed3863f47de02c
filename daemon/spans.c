// SPDX-License-Identifier: GPL-2.0
#include "daemon/spans.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "daemon/act/files.h"
#include "daemon/act/pages_1g.h"
#include "daemon/base/counters.h"
#include "daemon/base/util.h"
#include "daemon/stacked.h"
#include "daemon/xfs/layout.h"
#include "daemon/xfs/space.h"
#include "daemon/xfs/volume.h"

/* The caller of one truncate or fallocate waits while so many are zeroed. */
#define MAX_ZEROED_SPANS 16

/* As in the module, the rule at a span's start holds for all of it. */
static bool span_wanted(const GArray *segments, uint64_t offset,
			const struct hmd_options *options)
{
	struct hmd_segment segment =
		hmd_segment_at(segments, offset / HMD_WINDOW_SIZE);

	return hmd_1g_wanted(&segment.profile, options);
}

/* Whether the span's blocks, such as it has, lie where a 1 GiB page needs. */
static bool span_fits(int fd, uint64_t offset, uint64_t *allocated)
{
	uint64_t end = offset + HMD_SPAN_SIZE;
	g_autoptr(GArray) layout = hmd_layout_read(fd, offset, end);
	uint64_t shift = 0;

	*allocated = 0;
	for (size_t i = 0; layout && i < layout->len; i++) {
		const struct hmd_extent *extent = hmd_extent_at(layout, i);

		if (!i)
			shift = extent->physical - extent->offset;
		if (shift % HMD_SPAN_SIZE ||
		    extent->physical - extent->offset != shift)
			return false;
		*allocated += MIN(hmd_extent_end(extent), end) -
			      MAX(extent->offset, offset);
	}
	return layout;
}

static bool span_is_written(int fd, uint64_t offset)
{
	g_autoptr(GArray) layout =
		hmd_layout_read(fd, offset, offset + HMD_SPAN_SIZE);

	for (size_t i = 0; layout && i < layout->len; i++)
		if (hmd_extent_at(layout, i)->state != HMD_EXTENT_WRITTEN)
			return false;
	return layout;
}

bool hmd_1g_span_ready(int fd, const GArray *segments,
		       const struct hmd_options *options, uint64_t offset)
{
	uint64_t allocated;

	return hmd_1g_possible() && span_wanted(segments, offset, options) &&
	       span_fits(fd, offset, &allocated) &&
	       allocated == HMD_SPAN_SIZE && span_is_written(fd, offset);
}

struct preparation {
	/* The file, open for writing. */
	int fd;
	struct hmd_volume volume;
	uint64_t volume_size;
	/* Where a free span was last seen. */
	uint64_t searched;
};

/* Without one, XFS would place the span anywhere, off the 2 MiB grid too. */
static bool has_free_span(struct preparation *job)
{
	for (uint64_t n = job->volume_size / HMD_SPAN_SIZE; n; n--) {
		if (hmd_free_run(job->fd, &job->volume, job->searched,
				 HMD_SPAN_SIZE) == HMD_SPAN_SIZE)
			return true;
		job->searched += HMD_SPAN_SIZE;
		if (job->searched >= job->volume_size)
			job->searched = 0;
	}
	return false;
}

/* One at a time: XFS aligns a request only if all of it fits in one group. */
static bool allocate_span(struct preparation *job, uint64_t offset)
{
	uint64_t allocated;

	if (!span_fits(job->fd, offset, &allocated))
		return false;
	if (allocated == HMD_SPAN_SIZE)
		return true;
	if (!hmd_volume_aligns(&job->volume, HMD_SPAN_SIZE) ||
	    (!allocated && !has_free_span(job)))
		return false;
	return !fallocate(job->fd, FALLOC_FL_KEEP_SIZE, offset,
			  HMD_SPAN_SIZE) &&
	       span_fits(job->fd, offset, &allocated);
}

/*
 * A write fault with no store. XFS zeroes the blocks that are unwritten, under
 * its own locks, and leaves the others: what a program writes meanwhile stays.
 */
static bool zero_span(int fd, uint64_t offset)
{
	void *span = mmap(NULL, HMD_SPAN_SIZE, PROT_READ | PROT_WRITE,
			  MAP_SHARED, fd, offset);
	bool zeroed;

	if (span == MAP_FAILED)
		return false;
	zeroed = !madvise(span, HMD_SPAN_SIZE, MADV_POPULATE_WRITE);
	munmap(span, HMD_SPAN_SIZE);
	return zeroed;
}

/* Growth far beyond the free space is a sparse file's upper bound. */
static bool is_affordable(const struct statx *stx,
			  const struct hmd_space *space)
{
	uint64_t held = stx->stx_blocks * S_BLKSIZE;

	return stx->stx_size <= held + MIN(space->free / 2, space->spare);
}

/*
 * Allocates the wanted spans from @first that end by @end. Once the file is
 * @sized, it also zeroes them, and counts what came of it.
 */
static void prepare_spans(const struct hmd_daemon *daemon,
			  const struct hmd_open_file *lower, uint64_t first,
			  uint64_t end, bool sized)
{
	g_autoptr(hmd_settings_ref) settings = hmd_settings_get();
	g_autoptr(hmd_file_ref) file = NULL;
	g_autoptr(GArray) segments = NULL;
	hmd_autoclose int fd = -1;
	struct preparation job = {};
	unsigned int zeroed = 0;
	struct hmd_space space = {};
	struct statvfs volume;
	struct statx stx;

	if ((settings->options.maxpage != HMD_MAXPAGE_1G &&
	     !settings->rules->len) ||
	    statx(lower->fd, "", AT_EMPTY_PATH, STATX_SIZE | STATX_BLOCKS,
		  &stx))
		return;
	if (sized)
		end = MIN(end, stx.stx_size);
	if (first + HMD_SPAN_SIZE > end || fstatvfs(lower->fd, &volume) ||
	    hmd_volume_read(lower->fd, &job.volume))
		return;

	file = hmd_files_get(daemon->files, lower->fd);
	if (file)
		segments = hmd_file_segments(file, settings);
	job.volume_size = volume.f_blocks * volume.f_frsize + HMD_SPAN_SIZE;
	/* A sparse file may have billions of spans, and no volume has. */
	end = MIN(end, first + job.volume_size);

	for (uint64_t at = first; at + HMD_SPAN_SIZE <= end;
	     at += HMD_SPAN_SIZE) {
		if (!span_wanted(segments, at, &settings->options))
			continue;
		if (!(stx.stx_attributes & STATX_ATTR_DAX) ||
		    hmd_1g_enable(daemon->module_fd)) {
			hmd_count(no_1g_mount, sized);
			return;
		}
		if (fd < 0) {
			job.fd = fd = hmd_stacked_open_inode(daemon, lower->ino,
							     O_RDWR);
			/* A volume has few spans, and the last file may hold them. */
			hmd_await_deletions(lower->fd);
			space = hmd_space_of(lower->fd);
		}
		if (fd < 0 || !is_affordable(&stx, &space) ||
		    !allocate_span(&job, at)) {
			hmd_count(no_1g_space, sized);
			return;
		}
		if (!sized)
			continue;
		if (zeroed++ >= MAX_ZEROED_SPANS)
			hmd_count(spans_unzeroed, 1);
		else if (zero_span(fd, at))
			hmd_count(spans_prepared, 1);
	}
}

void hmd_1g_allocating(const struct hmd_daemon *daemon,
		       const struct hmd_open_file *file, off_t offset,
		       off_t length)
{
	uint64_t first = offset + -(uint64_t)offset % HMD_SPAN_SIZE;

	prepare_spans(daemon, file, first, (uint64_t)offset + length, false);
}

void hmd_1g_resized(const struct hmd_daemon *daemon,
		    const struct hmd_open_file *file, off_t old_size)
{
	prepare_spans(daemon, file, old_size / HMD_SPAN_SIZE * HMD_SPAN_SIZE,
		      UINT64_MAX, true);
}
