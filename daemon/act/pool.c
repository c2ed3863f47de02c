// SPDX-License-Identifier: GPL-2.0
#include "daemon/act/pool.h"

#include <numa.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include "daemon/base/log.h"
#include "daemon/base/util.h"
#include "daemon/sys/kernel_abi.h"
#include "daemon/sys/machine.h"
#include "kmod/hugemapfs_uapi.h"

#define TEND_EVERY G_TIME_SPAN_SECOND
/* Or it would take back what has been freed for a job. */
#define REFILL_AFTER HMD_SEC
/* A processor's list of free pages does not grow beyond about as many. */
#define MAX_RELEASED 32

static struct {
	/* Unless this is -1, the module holds the pages and @pages is 0. */
	int module_fd;
	unsigned int pages;
	void *area;
	char *first;
	GThread *thread;

	/* Innermost. Guards all below. Not held while a page is allocated. */
	GMutex lock;
	GCond wake;
	/* The kernel may have taken those that are held, too. */
	bool *held;
	uint64_t released_at;
	bool stopping;
} pool = { .module_fd = -1 };

static char *page_at(unsigned int slot)
{
	return pool.first + slot * HMD_WINDOW_SIZE;
}

/* Only the first small page is ever touched, so the last is there only in a huge one. */
static bool is_whole(unsigned int slot)
{
	unsigned char present = 0;

	mincore(page_at(slot + 1) - HMD_PAGE_SIZE, HMD_PAGE_SIZE, &present);
	return present & 1;
}

static bool is_held(unsigned int slot)
{
	pool.held[slot] = pool.held[slot] && is_whole(slot);
	return pool.held[slot];
}

static void empty(unsigned int slot)
{
	madvise(page_at(slot), HMD_WINDOW_SIZE, MADV_DONTNEED);
}

/* This is where memory gets compacted, instead of in a job or a program's fault. */
static bool fill(unsigned int slot)
{
	char *page = page_at(slot);

	/* The collapse has nothing to do if the touch has been given a huge page. */
	if (!madvise(page, HMD_PAGE_SIZE, MADV_POPULATE_WRITE) &&
	    !madvise(page, HMD_WINDOW_SIZE, HMD_MADV_COLLAPSE) &&
	    !madvise(page, HMD_WINDOW_SIZE, MADV_FREE))
		return true;
	empty(slot);
	return false;
}

static struct hmd_machine machine_now(void)
{
	struct hmd_machine machine = {};

	hmd_machine_refresh(&machine, hmd_now());
	return machine;
}

/* Under pressure, nothing is reclaimed for the pool's sake. */
static bool may_fill(void)
{
	struct hmd_machine machine = machine_now();

	return machine.free_huge_pages || !machine.pressure;
}

static void refill(void)
{
	bool filled = true;

	for (unsigned int slot = 0;
	     filled && slot < pool.pages && !pool.stopping &&
	     hmd_now() - pool.released_at >= REFILL_AFTER;
	     slot++) {
		if (is_held(slot))
			continue;
		g_mutex_unlock(&pool.lock);
		filled = may_fill() && fill(slot);
		g_mutex_lock(&pool.lock);
		pool.held[slot] = filled;
	}
}

static void *tend(void *unused)
{
	g_mutex_lock(&pool.lock);
	while (!pool.stopping) {
		/* Reclaim passes over what has been used lately, until it gets desperate. */
		for (unsigned int slot = 0; slot < pool.pages; slot++)
			if (is_held(slot))
				madvise(page_at(slot), HMD_PAGE_SIZE,
					MADV_POPULATE_READ);
		refill();
		if (!pool.stopping)
			g_cond_wait_until(&pool.wake, &pool.lock,
					  g_get_monotonic_time() + TEND_EVERY);
	}
	g_mutex_unlock(&pool.lock);
	return NULL;
}

static bool release_one(void)
{
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&pool.lock);

	if (pool.module_fd >= 0)
		return !ioctl(pool.module_fd, HUGEMAPFS_IOC_RELEASE_PAGE);
	pool.released_at = hmd_now();
	for (unsigned int slot = pool.pages; slot--;) {
		if (is_held(slot)) {
			pool.held[slot] = false;
			empty(slot);
			return true;
		}
	}
	return false;
}

/*
 * A freed page first goes to its processor's own list, where the allocator does not
 * look unless the zone has such a page too. So this goes on until one has spilled over.
 */
void hmd_pool_release(void)
{
	for (unsigned int released = 0; released < MAX_RELEASED; released++)
		if (!release_one() || machine_now().free_huge_pages)
			return;
}

uint64_t hmd_pool_held(void)
{
	uint64_t held = 0;

	if (pool.module_fd >= 0)
		return ioctl(pool.module_fd, HUGEMAPFS_IOC_GET_POOL) *
		       HMD_WINDOW_SIZE;
	g_mutex_lock(&pool.lock);
	for (unsigned int slot = 0; slot < pool.pages; slot++)
		held += is_held(slot);
	g_mutex_unlock(&pool.lock);
	return held * HMD_WINDOW_SIZE;
}

void hmd_pool_start(unsigned int pages, int module_fd)
{
	size_t size = (pages + 1) * HMD_WINDOW_SIZE;

	if (!pages)
		return;
	if (module_fd >= 0) {
		if (ioctl(module_fd, HUGEMAPFS_IOC_SET_POOL,
			  (unsigned long)pages))
			hmd_log(LOG_WARNING, "the module refuses pool=: %s",
				g_strerror(errno));
		else
			pool.module_fd = module_fd;
		return;
	}
	pool.area = mmap(NULL, size, PROT_READ | PROT_WRITE,
			 MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	if (pool.area == MAP_FAILED) {
		hmd_log(LOG_WARNING, "cannot reserve addresses for pool=: %s",
			g_strerror(errno));
		return;
	}
	madvise(pool.area, size, MADV_HUGEPAGE);
	/* A helper that shared the pages would keep them from being freed. */
	madvise(pool.area, size, MADV_DONTFORK);
	if (numa_available() >= 0 && numa_num_configured_nodes() > 1)
		numa_interleave_memory(pool.area, size, numa_all_nodes_ptr);
	pool.first =
		(char *)pool.area + -(uintptr_t)pool.area % HMD_WINDOW_SIZE;
	pool.held = g_new0(bool, pages);
	pool.pages = pages;
	pool.thread = g_thread_new("hugemapd-pool", tend, NULL);
}

void hmd_pool_stop(void)
{
	size_t size = (pool.pages + 1) * HMD_WINDOW_SIZE;

	if (!pool.pages)
		return;
	g_mutex_lock(&pool.lock);
	pool.stopping = true;
	pool.pages = 0;
	g_cond_signal(&pool.wake);
	g_mutex_unlock(&pool.lock);
	g_thread_join(pool.thread);
	munmap(pool.area, size);
	g_free(pool.held);
}
