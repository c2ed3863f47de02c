// SPDX-License-Identifier: GPL-2.0
#include "daemon/observer.h"

#include <sys/stat.h>

#include "daemon/control.h"
#include "daemon/extents.h"
#include "daemon/opens.h"
#include "daemon/tracker.h"
#include "daemon/util.h"
#include "daemon/workers.h"

static bool is_large(const struct hmfs_file *file)
{
	struct stat st;

	return !fstat(file->fd, &st) && (uint64_t)st.st_size >= HMD_WINDOW_SIZE;
}

/* A promotion that is under way must end before the first direct write. */
static void await_jobs(struct hmd_daemon *daemon, const struct hmfs_file *lower)
{
	g_autoptr(hmd_file_ref) file =
		hmd_files_get(daemon->files, lower->ino, lower->fd);

	if (file)
		hmd_workers_wait(daemon->workers, &file->jobs);
}

static void on_opened(void *ctx, const struct hmfs_file *file, int flags,
		      const struct hmfs_caller *caller)
{
	struct hmd_daemon *daemon = ctx;
	bool large = is_large(file);
	bool mappable = large || (flags & O_ACCMODE) == O_RDWR;
	bool direct = flags & O_DIRECT && (flags & O_ACCMODE) != O_RDONLY;

	hmd_opens_add(daemon->opens, file->ino,
		      (mappable ? HMD_OPEN_MAPPABLE : 0) |
			      (direct ? HMD_OPEN_FOR_DIRECT_WRITES : 0));
	if (direct)
		await_jobs(daemon, file);
	hmd_files_opened(daemon->files, file->ino, file->fd);
	if (mappable)
		hmd_tracker_expect(daemon->tracker, caller->tid, large);
}

static void on_resized(void *ctx, const struct hmfs_file *file, off_t old_size,
		       bool by_fallocate, const struct hmfs_caller *caller)
{
	g_autoptr(hmd_settings_ref) settings = hmd_settings_get();
	struct hmd_daemon *daemon = ctx;

	if (settings->options.policy != HMD_POLICY_NEVER && !by_fallocate)
		hmd_extents_resized(file, old_size);
	if (is_large(file))
		hmd_tracker_expect(daemon->tracker, caller->tid, true);
}

static void on_closed(void *ctx, uint64_t ino, bool last)
{
	struct hmd_daemon *daemon = ctx;

	hmd_opens_remove(daemon->opens, ino);
}

struct hmfs_observer hmd_observer(struct hmd_daemon *daemon)
{
	return (struct hmfs_observer){
		.opened = on_opened,
		.resized = on_resized,
		.closed = on_closed,
		.control = hmd_control,
		.ctx = daemon,
	};
}
