// SPDX-License-Identifier: GPL-2.0
#include "daemon/tracker.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "daemon/program.h"
#include "daemon/sweep.h"

#define NEVER UINT64_MAX
/* From open() to the first faults of a program that maps at once. */
#define LARGE_FILE_DELAY (300 * HMD_USEC)
/* Most small files stay small, so they must not wake the thread often. */
#define SMALL_FILE_DELAY (5 * HMD_MSEC)
/* Leaves the first moments to the program that opened the file. */
#define SWEEP_DELAY (50 * HMD_MSEC)

struct watched {
	struct hmd_program *program;
	uint64_t due;
};

struct hmd_tracker {
	/* The thread's own. */
	struct hmd_scene scene;
	GHashTable *programs;
	struct hmd_sweep sweep;
	uint64_t last_in_use;
	bool sweeping;
	GThread *thread;

	/* Guards all below. Nothing else is locked, or done, while it is held. */
	GMutex lock;
	GCond wake;
	uint64_t wake_at;
	/* Threads that have opened or sized a file since the last look. */
	GHashTable *callers;
	/* How often each file is open. */
	GHashTable *opens;
	/* Those of them that are large, or could become so. */
	GHashTable *mappable;
	bool stopping;
};

/* Called with the lock held. */
static void expect_mapping(struct hmd_tracker *tracker, pid_t tid,
			   uint64_t delay)
{
	uint64_t due = hmd_now() + delay;

	g_hash_table_add(tracker->callers, GINT_TO_POINTER(tid));
	if (due < tracker->wake_at) {
		tracker->wake_at = due;
		g_cond_signal(&tracker->wake);
	}
}

/* Called with the lock held. */
static void count_opens(struct hmd_tracker *tracker, uint64_t ino, int change)
{
	void *key = GSIZE_TO_POINTER(ino);
	int opens = GPOINTER_TO_INT(g_hash_table_lookup(tracker->opens, key)) +
		    change;

	if (opens) {
		g_hash_table_insert(tracker->opens, key,
				    GINT_TO_POINTER(opens));
	} else {
		g_hash_table_remove(tracker->opens, key);
		g_hash_table_remove(tracker->mappable, key);
	}
}

static bool is_large(const struct hmfs_file *file)
{
	struct stat st;

	return !fstat(file->fd, &st) && (uint64_t)st.st_size >= HMD_WINDOW_SIZE;
}

void hmd_tracker_opened(struct hmd_tracker *tracker,
			const struct hmfs_file *file, int flags, pid_t tid)
{
	bool large = is_large(file);

	g_mutex_lock(&tracker->lock);
	count_opens(tracker, file->ino, 1);
	if (tracker->scene.daemon->options.policy != HMD_POLICY_NEVER &&
	    (large || (flags & O_ACCMODE) == O_RDWR)) {
		g_hash_table_add(tracker->mappable,
				 GSIZE_TO_POINTER(file->ino));
		expect_mapping(tracker, tid,
			       large ? LARGE_FILE_DELAY : SMALL_FILE_DELAY);
	}
	g_mutex_unlock(&tracker->lock);
}

void hmd_tracker_resized(struct hmd_tracker *tracker,
			 const struct hmfs_file *file, pid_t tid)
{
	if (tracker->scene.daemon->options.policy == HMD_POLICY_NEVER ||
	    !is_large(file))
		return;
	g_mutex_lock(&tracker->lock);
	expect_mapping(tracker, tid, LARGE_FILE_DELAY);
	g_mutex_unlock(&tracker->lock);
}

void hmd_tracker_closed(struct hmd_tracker *tracker, uint64_t ino)
{
	g_mutex_lock(&tracker->lock);
	count_opens(tracker, ino, -1);
	g_mutex_unlock(&tracker->lock);
}

static void free_watched(void *data)
{
	struct watched *watched = data;

	hmd_program_free(watched->program);
	g_free(watched);
}

static struct watched *watch(struct hmd_tracker *tracker, pid_t pid)
{
	struct watched *watched =
		g_hash_table_lookup(tracker->programs, GINT_TO_POINTER(pid));

	if (!watched) {
		watched = g_new0(struct watched, 1);
		watched->program = hmd_program_new(&tracker->scene, pid);
		g_hash_table_insert(tracker->programs, GINT_TO_POINTER(pid),
				    watched);
	}
	return watched;
}

static void suspect_caller(void *key, void *value, void *data)
{
	struct hmd_tracker *tracker = data;
	pid_t pid = GPOINTER_TO_INT(key);
	struct watched *watched;

	if (!g_hash_table_contains(tracker->programs, key))
		pid = hmd_proc_thread_group(pid);
	if (pid <= 0)
		return;
	watched = watch(tracker, pid);
	hmd_program_suspect(watched->program, hmd_now());
	watched->due = MIN(watched->due, watched->program->pace.due);
}

/* Tending it at once drops it again if it has no mapping of ours. */
static void examine(void *data, pid_t pid)
{
	struct hmd_tracker *tracker = data;
	struct watched *watched;

	if (g_hash_table_contains(tracker->programs, GINT_TO_POINTER(pid)))
		return;
	watched = watch(tracker, pid);
	watched->due = hmd_program_tend(watched->program, hmd_now());
	if (!watched->due)
		g_hash_table_remove(tracker->programs, GINT_TO_POINTER(pid));
}

static uint64_t tend_programs(struct hmd_tracker *tracker)
{
	struct watched *watched;
	uint64_t due = NEVER;
	GHashTableIter iter;

	g_hash_table_iter_init(&iter, tracker->programs);
	while (g_hash_table_iter_next(&iter, NULL, (void **)&watched)) {
		uint64_t now = hmd_now();

		if (watched->due <= now)
			watched->due = hmd_program_tend(watched->program, now);
		if (watched->due)
			due = MIN(due, watched->due);
		else
			g_hash_table_iter_remove(&iter);
	}
	return due;
}

/*
 * Mappings outlive descriptors and their first owners, so sweeping goes on
 * until a whole sweep that began after the last sign of use has found nothing.
 */
static uint64_t sweep(struct hmd_tracker *tracker, bool in_use)
{
	uint64_t now = hmd_now();

	if (in_use && !tracker->sweeping) {
		hmd_pace_set(&tracker->sweep.newcomers, now, SWEEP_DELAY);
		hmd_pace_set(&tracker->sweep.everyone, now, HMD_SEC);
	}
	if (in_use)
		tracker->last_in_use = now;
	tracker->sweeping = tracker->last_in_use &&
			    tracker->sweep.completed_at <= tracker->last_in_use;
	return tracker->sweeping ?
		       hmd_sweep_run(&tracker->sweep, now, examine, tracker) :
		       NEVER;
}

static uint64_t look(struct hmd_tracker *tracker, GHashTable *callers,
		     bool files_open)
{
	uint64_t sweep_due, programs_due;

	g_hash_table_foreach(callers, suspect_caller, tracker);
	sweep_due = sweep(tracker, files_open || g_hash_table_size(callers) ||
					   tracker->scene.nr_mappings);
	programs_due = tend_programs(tracker);
	return MIN(sweep_due, programs_due);
}

static void *track(void *data)
{
	struct hmd_tracker *tracker = data;

	g_mutex_lock(&tracker->lock);
	while (!tracker->stopping) {
		g_autoptr(GHashTable) callers = NULL;
		bool files_open;
		uint64_t due;

		if (hmd_now() < tracker->wake_at) {
			g_cond_wait_until(&tracker->wake, &tracker->lock,
					  tracker->wake_at / HMD_USEC + 1);
			continue;
		}
		callers = tracker->callers;
		tracker->callers = g_hash_table_new(NULL, NULL);
		files_open = g_hash_table_size(tracker->mappable);
		tracker->wake_at = NEVER;

		g_mutex_unlock(&tracker->lock);
		due = look(tracker, callers, files_open);
		g_mutex_lock(&tracker->lock);
		tracker->wake_at = MIN(tracker->wake_at, due);
	}
	g_mutex_unlock(&tracker->lock);
	return NULL;
}

struct hmd_tracker *hmd_tracker_new(struct hmd_daemon *daemon)
{
	struct hmd_tracker *tracker = g_new0(struct hmd_tracker, 1);

	tracker->scene.daemon = daemon;
	tracker->programs =
		g_hash_table_new_full(NULL, NULL, NULL, free_watched);
	hmd_sweep_init(&tracker->sweep);
	g_mutex_init(&tracker->lock);
	g_cond_init(&tracker->wake);
	tracker->wake_at = NEVER;
	tracker->callers = g_hash_table_new(NULL, NULL);
	tracker->opens = g_hash_table_new(NULL, NULL);
	tracker->mappable = g_hash_table_new(NULL, NULL);
	return tracker;
}

void hmd_tracker_start(struct hmd_tracker *tracker)
{
	struct hmd_daemon *daemon = tracker->scene.daemon;

	tracker->scene.workers =
		hmd_workers_new(daemon->fs, daemon->options.workers);
	tracker->thread = g_thread_new("hugemapd-track", track, tracker);
}

void hmd_tracker_free(struct hmd_tracker *tracker)
{
	g_mutex_lock(&tracker->lock);
	tracker->stopping = true;
	g_cond_signal(&tracker->wake);
	g_mutex_unlock(&tracker->lock);
	g_clear_pointer(&tracker->thread, g_thread_join);

	g_hash_table_unref(tracker->programs);
	g_clear_pointer(&tracker->scene.workers, hmd_workers_free);
	hmd_sweep_clear(&tracker->sweep);
	g_hash_table_unref(tracker->callers);
	g_hash_table_unref(tracker->opens);
	g_hash_table_unref(tracker->mappable);
	g_cond_clear(&tracker->wake);
	g_mutex_clear(&tracker->lock);
	g_free(tracker);
}
