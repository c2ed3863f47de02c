// SPDX-License-Identifier: GPL-2.0
#include "daemon/folio.h"

#include <fcntl.h>

#include "daemon/cache.h"
#include "daemon/util.h"

/* WILLNEED reads no more at once than the device's readahead allows. */
#define WILLNEED_STEP ((uint64_t)128 << 10)

static int advise(void *at, size_t size, int advice)
{
	return madvise(at, size, advice) ? -errno : 0;
}

/* RANDOM keeps the kernel to this window; HUGEPAGE makes it read it whole. */
static int read_huge(void *view)
{
	return advise(view, HMD_WINDOW_SIZE, MADV_HUGEPAGE) ?:
		       advise(view, HMD_PAGE_SIZE, MADV_POPULATE_READ);
}

static int read_small(void *view, int fd, uint64_t window)
{
	for (uint64_t at = 0; at < HMD_WINDOW_SIZE; at += WILLNEED_STEP)
		posix_fadvise(fd, window * HMD_WINDOW_SIZE + at, WILLNEED_STEP,
			      POSIX_FADV_WILLNEED);
	return advise(view, HMD_WINDOW_SIZE, MADV_POPULATE_READ);
}

/*
 * Collapsing frees the page tables of all who map the window, and their next
 * touch maps it whole.
 */
static int promote(void *view, int fd, uint64_t window, uint64_t cached)
{
	int err = 0;

	if (!cached)
		return read_huge(view);
	if (cached < HMD_WINDOW_PAGES)
		err = read_small(view, fd, window);
	return err ?: advise(view, HMD_WINDOW_SIZE, HMD_MADV_COLLAPSE);
}

int hmd_folio_run(enum hmd_folio_task task, int fd, uint64_t window)
{
	uint64_t cached = hmd_cache_stat(fd, window, 1).cached;
	void *view;
	int err;

	if (task == HMD_FOLIO_FILL && cached)
		return -EEXIST;

	/* XFS aligns the address. Truncation gives EFAULT here, not SIGBUS. */
	view = mmap(NULL, HMD_WINDOW_SIZE, PROT_READ, MAP_SHARED, fd,
		    window * HMD_WINDOW_SIZE);
	if (view == MAP_FAILED)
		return -errno;
	err = advise(view, HMD_WINDOW_SIZE, MADV_RANDOM) ?:
		      promote(view, fd, window, cached);
	munmap(view, HMD_WINDOW_SIZE);
	return err;
}
