// SPDX-License-Identifier: GPL-2.0
#include "daemon/giga.h"

#include <fcntl.h>
#include <spawn.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/sysmacros.h>
#include <sys/wait.h>

#include "daemon/counters.h"
#include "daemon/extents/layout.h"
#include "daemon/extents/volume.h"
#include "daemon/log.h"
#include "daemon/module.h"
#include "daemon/util.h"

/* The caller of one truncate or fallocate waits while so many are zeroed. */
#define MAX_ZEROED_SPANS 16

/* Why this mount's files can have no 1 GiB pages. Set before it is served. */
static const char *obstacle;

/* Where the volume starts in physical memory, modulo 1 GiB. */
static uint64_t volume_skew(dev_t dev)
{
	uint64_t start = hmd_partition_start(dev);
	g_autofree char *path =
		g_strdup_printf("/sys/dev/block/%u:%u/%sdevice/resource",
				major(dev), minor(dev), start ? "../" : "");
	g_autofree char *text = NULL;

	if (g_file_get_contents(path, &text, NULL, NULL))
		start += g_ascii_strtoull(text, NULL, 0);
	return start % HMD_SPAN_SIZE;
}

static const char *find_obstacle(const struct hmd_daemon *daemon,
				 const struct hmd_volume *volume)
{
	if (daemon->module_fd < 0)
		return "the hugemapfs module is not in use; install it, and mount with module=on";
	if (volume_skew(daemon->lower.dev))
		return "the volume does not start on a 1 GiB boundary of memory; make its namespace with 'ndctl create-namespace --align=1G', and start any partition on a multiple of 1 GiB";
	/* A store to a 1 GiB page would unshare blocks that it never touched. */
	if (volume->reflink)
		return "the volume has reflink=1; make it with 'hugemap mkfs --align 1g'";
	return NULL;
}

int hmd_giga_check(const struct hmd_daemon *daemon)
{
	struct hmd_volume volume;
	int err;

	obstacle = hmd_volume_read(daemon->lower.fd, &volume) ?
			   "the volume's geometry cannot be read" :
			   find_obstacle(daemon, &volume);
	if (daemon->options.maxpage != HMD_MAXPAGE_1G)
		return 0;
	if (!daemon->lower.dax)
		return hmd_fail(
			-EOPNOTSUPP,
			"maxpage=1g, but the lower directory is not on DAX; put it on pmem, and mount that with dax=always");
	if (obstacle)
		return hmd_fail(-EOPNOTSUPP, "maxpage=1g, but %s", obstacle);

	err = hmd_giga_enable(daemon->module_fd);
	if (err)
		return hmd_fail(
			err, "maxpage=1g, but %s",
			err == -EOPNOTSUPP ?
				"this CPU has no 1 GiB pages, or this kernel no CONFIG_HMM_MIRROR" :
				strerror(-err));
	if (!hmd_volume_aligns(&volume, HMD_SPAN_SIZE))
		hmd_log(LOG_WARNING,
			"new files will get 2 MiB pages at most: the volume was not made with 'hugemap mkfs --align 1g'");
	return 0;
}

int hmd_giga_lend(void)
{
	/* Inherited from whoever ran mount, it would hold for every shadow. */
	prctl(PR_SET_THP_DISABLE, 0, 0, 0, 0);
	return ioctl(STDIN_FILENO, HUGEMAPFS_IOC_LEND_MM) ? errno : 0;
}

/* A new program, since a fork would keep the daemon's mappings of files. */
static int run_lender(int control_fd)
{
	char *argv[] = { "hugemapd", HMD_GIGA_LEND_ARGUMENT, NULL };
	posix_spawn_file_actions_t actions;
	int err, status;
	pid_t child;

	posix_spawn_file_actions_init(&actions);
	err = posix_spawn_file_actions_adddup2(&actions, control_fd, STDIN_FILENO) ?:
		      posix_spawn(&child, "/proc/self/exe", &actions, NULL,
				  argv, environ);
	posix_spawn_file_actions_destroy(&actions);
	if (err)
		return -err;
	if (waitpid(child, &status, 0) < 0)
		return -errno;
	return WIFEXITED(status) ? -WEXITSTATUS(status) : -EINTR;
}

int hmd_giga_enable(int control_fd)
{
	static GMutex lock;
	static int result = -EAGAIN;
	int err;

	if (obstacle)
		return -EOPNOTSUPP;
	g_mutex_lock(&lock);
	if (result && result != -EOPNOTSUPP)
		result = run_lender(control_fd);
	err = result;
	g_mutex_unlock(&lock);
	return err;
}

bool hmd_giga_wanted(const struct hmd_profile *profile,
		     const struct hmd_options *options)
{
	if (profile->page == HMD_PAGE_HUGE)
		return profile->giga;
	return options->maxpage == HMD_MAXPAGE_1G &&
	       hmd_profile_policy(profile, options->policy) != HMD_POLICY_NEVER;
}

/* As in the module, the rule at a span's start holds for all of it. */
static bool span_wanted(const GArray *segments, uint64_t offset,
			const struct hmd_options *options)
{
	struct hmd_segment segment =
		hmd_segment_at(segments, offset / HMD_WINDOW_SIZE);

	return hmd_giga_wanted(&segment.profile, options);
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

bool hmd_giga_span_ready(int fd, const GArray *segments,
			 const struct hmd_options *options, uint64_t offset)
{
	uint64_t allocated;

	return !obstacle && span_wanted(segments, offset, options) &&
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
static bool is_affordable(const struct statx *stx, const struct statvfs *space)
{
	uint64_t held = stx->stx_blocks * S_BLKSIZE;

	return stx->stx_size <= held + space->f_bavail * space->f_frsize / 2;
}

/*
 * Allocates the wanted spans from @first that end by @end. Once the file is
 * @sized, it also zeroes them, and counts what came of it.
 */
static void prepare_spans(const struct hmd_daemon *daemon,
			  const struct hmfs_file *lower, uint64_t first,
			  uint64_t end, bool sized)
{
	g_autoptr(hmd_settings_ref) settings = hmd_settings_get();
	g_autoptr(hmd_file_ref) file = NULL;
	g_autoptr(GArray) segments = NULL;
	hmd_autoclose int fd = -1;
	struct preparation job = {};
	unsigned int zeroed = 0;
	struct statvfs space;
	struct statx stx;

	if ((settings->options.maxpage != HMD_MAXPAGE_1G &&
	     !settings->rules->len) ||
	    statx(lower->fd, "", AT_EMPTY_PATH, STATX_SIZE | STATX_BLOCKS,
		  &stx))
		return;
	if (sized)
		end = MIN(end, stx.stx_size);
	if (first + HMD_SPAN_SIZE > end || fstatvfs(lower->fd, &space) ||
	    hmd_volume_read(lower->fd, &job.volume))
		return;

	file = hmd_files_get(daemon->files, lower->ino, lower->fd);
	if (file)
		segments = hmd_file_segments(file, lower->fd, settings);
	job.volume_size = space.f_blocks * space.f_frsize + HMD_SPAN_SIZE;
	/* A sparse file may have billions of spans, and no volume has. */
	end = MIN(end, first + job.volume_size);

	for (uint64_t at = first; at + HMD_SPAN_SIZE <= end;
	     at += HMD_SPAN_SIZE) {
		if (!span_wanted(segments, at, &settings->options))
			continue;
		if (!(stx.stx_attributes & STATX_ATTR_DAX) ||
		    hmd_giga_enable(daemon->module_fd)) {
			hmd_count(no_1g_mount, sized);
			return;
		}
		if (fd < 0)
			job.fd = fd =
				hmfs_open_inode(daemon->fs, lower->ino, O_RDWR);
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

void hmd_giga_allocating(const struct hmd_daemon *daemon,
			 const struct hmfs_file *file, off_t offset,
			 off_t length)
{
	uint64_t first = offset + -(uint64_t)offset % HMD_SPAN_SIZE;

	prepare_spans(daemon, file, first, (uint64_t)offset + length, false);
}

void hmd_giga_resized(const struct hmd_daemon *daemon,
		      const struct hmfs_file *file, off_t old_size)
{
	prepare_spans(daemon, file, old_size / HMD_SPAN_SIZE * HMD_SPAN_SIZE,
		      UINT64_MAX, true);
}
