// SPDX-License-Identifier: GPL-2.0
#include "daemon/workers.h"

#include <fcntl.h>
#include <glib.h>
#include <numa.h>
#include <sys/pidfd.h>
#include <sys/uio.h>

#include "daemon/cgroup.h"
#include "daemon/counters.h"
#include "daemon/kernel_abi.h"
#include "daemon/util.h"

#define MAX_JOBS 8192
/* Long enough to span the gaps in a stream, short enough to go unnoticed. */
#define STAND_IN_LINGER (50 * G_TIME_SPAN_MILLISECOND)
/* Copying competes with the programs, so it gets a share of the processors. */
#define PROCESSORS_PER_COPIER 4

struct queued_job {
	struct hmd_job job;
	struct hmd_ticket *ticket;
};

struct hmd_workers {
	struct hmfs *fs;
	GPtrArray *threads;

	/* Guards all below. Nothing else is locked, or done, while it is held. */
	GMutex lock;
	GCond wake;
	GQueue reading;
	GQueue copying;
	/* Queued and running jobs, by file and window. */
	GHashTable *claimed;
	unsigned int idle_copiers;
	bool stopping;
};

struct hmd_ticket *hmd_ticket_new(pid_t pid, uint64_t ino, int cpu)
{
	struct hmd_ticket *ticket = g_atomic_rc_box_new0(struct hmd_ticket);

	ticket->pid = pid;
	ticket->ino = ino;
	ticket->placement.cgroup = hmd_cgroup_of(pid);
	ticket->placement.numa_node =
		numa_available() < 0 ? -1 : numa_node_of_cpu(cpu);
	return ticket;
}

static void clear_ticket(void *data)
{
	struct hmd_ticket *ticket = data;

	g_free(ticket->placement.cgroup);
}

void hmd_ticket_cancel_and_put(struct hmd_ticket *ticket)
{
	ticket->cancelled = true;
	g_atomic_rc_box_release_full(ticket, clear_ticket);
}

static guint hash_job(const void *key)
{
	const struct queued_job *queued = key;

	return queued->ticket->ino * 1000003 + queued->job.window;
}

static gboolean same_window(const void *left, const void *right)
{
	const struct queued_job *a = left, *b = right;

	return a->ticket->ino == b->ticket->ino &&
	       a->job.window == b->job.window;
}

static void free_job(void *data)
{
	struct queued_job *queued = data;

	queued->ticket->pending--;
	g_atomic_rc_box_release_full(queued->ticket, clear_ticket);
	g_free(queued);
}

/*
 * The program may have remapped the address since it was seen. That is safe:
 * no advice that one process may give another changes what memory holds.
 */
static int advise_program(pid_t pid, uint64_t address, size_t size, int advice)
{
	hmd_autoclose int pidfd = pidfd_open(pid, 0);
	struct iovec range = { (void *)(uintptr_t)address, size };

	if (pidfd < 0 || process_madvise(pidfd, &range, 1, advice, 0) < 0)
		return -errno;
	return 0;
}

bool hmd_can_collapse(pid_t pid, uint64_t address)
{
	/* The kernel checks the mapping before it finds no window in range. */
	return !advise_program(pid, address, HMD_PAGE_SIZE, HMD_MADV_COLLAPSE);
}

static void count_outcome(enum hmd_folio_task task, int err)
{
	if (task == HMD_FOLIO_FILL) {
		if (!err)
			hmd_count(windows_filled, 1);
		else if (err == -EEXIST)
			hmd_count(fill_overtaken, 1);
		else
			hmd_count(fill_failed, 1);
	} else if (!err) {
		hmd_count(windows_collapsed, 1);
	} else if (err == -ENOMEM || err == -EBUSY) {
		/* MADV_COLLAPSE gives EBUSY for a cgroup at its limit. */
		hmd_count(collapse_no_memory, 1);
	} else {
		hmd_count(collapse_busy, 1);
	}
}

static void run_job(struct hmd_workers *workers, struct hmd_stand_in *stand_in,
		    const struct queued_job *queued)
{
	const struct hmd_ticket *ticket = queued->ticket;
	const struct hmd_job *job = &queued->job;
	hmd_autoclose int fd = -1;
	int err;

	if (ticket->cancelled)
		return;
	/* Read-only, so that the file can be executed meanwhile. */
	fd = hmfs_open_inode(workers->fs, ticket->ino, O_RDONLY);
	if (fd < 0)
		return;

	err = hmd_stand_in_run(stand_in, &ticket->placement, job->task, fd,
			       job->window);
	if (!err && job->address)
		err = advise_program(ticket->pid, job->address, HMD_WINDOW_SIZE,
				     HMD_MADV_COLLAPSE);
	count_outcome(job->task, err);
}

/* Reads come first: a program is, or soon will be, waiting for them. */
static struct queued_job *take_job(struct hmd_workers *workers)
{
	if (workers->reading.length)
		return g_queue_pop_head(&workers->reading);
	if (!workers->copying.length || !workers->idle_copiers)
		return NULL;
	workers->idle_copiers--;
	return g_queue_pop_head(&workers->copying);
}

static void wait_for_work(struct hmd_workers *workers,
			  struct hmd_stand_in *stand_in)
{
	if (!stand_in->pid) {
		g_cond_wait(&workers->wake, &workers->lock);
	} else if (!g_cond_wait_until(&workers->wake, &workers->lock,
				      g_get_monotonic_time() +
					      STAND_IN_LINGER)) {
		g_mutex_unlock(&workers->lock);
		hmd_stand_in_dismiss(stand_in);
		g_mutex_lock(&workers->lock);
	}
}

static void *work(void *data)
{
	struct hmd_workers *workers = data;
	struct hmd_stand_in stand_in = {};

	g_mutex_lock(&workers->lock);
	while (!workers->stopping) {
		struct queued_job *queued = take_job(workers);

		if (!queued) {
			wait_for_work(workers, &stand_in);
			continue;
		}
		g_mutex_unlock(&workers->lock);
		run_job(workers, &stand_in, queued);
		g_mutex_lock(&workers->lock);
		if (!queued->job.reads && !workers->idle_copiers++ &&
		    workers->reading.length)
			g_cond_signal(&workers->wake);
		g_hash_table_remove(workers->claimed, queued);
	}
	g_mutex_unlock(&workers->lock);
	hmd_stand_in_dismiss(&stand_in);
	return NULL;
}

bool hmd_workers_submit(struct hmd_workers *workers, struct hmd_ticket *ticket,
			const struct hmd_job *job)
{
	G_GNUC_UNUSED g_autoptr(GMutexLocker) locker =
		g_mutex_locker_new(&workers->lock);
	struct queued_job key = { *job, ticket };
	struct queued_job *queued;

	if (g_hash_table_size(workers->claimed) >= MAX_JOBS ||
	    g_hash_table_contains(workers->claimed, &key))
		return false;

	queued = g_memdup2(&key, sizeof(key));
	g_atomic_rc_box_acquire(ticket);
	ticket->pending++;
	g_hash_table_add(workers->claimed, queued);
	g_queue_push_tail(job->reads ? &workers->reading : &workers->copying,
			  queued);
	if (job->reads || workers->copying.length <= workers->idle_copiers)
		g_cond_signal(&workers->wake);
	return true;
}

struct hmd_workers *hmd_workers_new(struct hmfs *fs, unsigned int count)
{
	struct hmd_workers *workers = g_new0(struct hmd_workers, 1);

	workers->fs = fs;
	workers->claimed =
		g_hash_table_new_full(hash_job, same_window, free_job, NULL);
	workers->idle_copiers =
		MAX(1, g_get_num_processors() / PROCESSORS_PER_COPIER);
	g_mutex_init(&workers->lock);
	g_cond_init(&workers->wake);

	workers->threads = g_ptr_array_new();
	while (count--)
		g_ptr_array_add(workers->threads,
				g_thread_new("hugemapd-work", work, workers));
	return workers;
}

void hmd_workers_free(struct hmd_workers *workers)
{
	g_mutex_lock(&workers->lock);
	workers->stopping = true;
	g_cond_broadcast(&workers->wake);
	g_mutex_unlock(&workers->lock);
	for (size_t i = 0; i < workers->threads->len; i++)
		g_thread_join(workers->threads->pdata[i]);

	g_ptr_array_unref(workers->threads);
	g_queue_clear(&workers->reading);
	g_queue_clear(&workers->copying);
	g_hash_table_unref(workers->claimed);
	g_cond_clear(&workers->wake);
	g_mutex_clear(&workers->lock);
	g_free(workers);
}
