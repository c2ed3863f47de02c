// SPDX-License-Identifier: GPL-2.0
/*
 * Recognising a dense scan.
 *
 * The evidence is the program's own page table: when a scan enters a window, it
 * has mapped in full the one that lies a fixed distance behind, its lag.  Only a
 * small window can start a scan, because one touch maps all of a huge one.  Huge
 * windows carry on a scan that is on record, and now and then a small one checks
 * it.
 */
#include <linux/hash.h>
#include <linux/sched.h>

#include "hugemapfs.h"

/* Vector loops and memcpy() may touch a little ahead of where they are. */
#define HUGEMAPFS_ENTRY_PAGES 32
/* These cover half a window, at a stride that programs do not use. */
#define HUGEMAPFS_SAMPLES 8
#define HUGEMAPFS_SAMPLE_STRIDE 37
/* The runs at which a window is left small. */
#define HUGEMAPFS_EARLY_CHECK 8
#define HUGEMAPFS_FIRST_CHECK 32
#define HUGEMAPFS_CHECK_EVERY 128

/*
 * In windows: forwards, backwards, and forwards in pieces that are each taken
 * from their end.  memcpy() does that when its buffers' page offsets are close.
 */
static const int hugemapfs_lags[] = { 1, -1, 2, 4 };

enum hugemapfs_trail {
	HUGEMAPFS_TRAIL_SPARSE,
	HUGEMAPFS_TRAIL_DENSE,
	HUGEMAPFS_TRAIL_HUGE,
};

/*
 * How the program left the nearer half of the window that lies @behind the
 * fault's.  For a store the pages must still be writable, so a writer that syncs
 * as it goes is no scan: each of its syncs would write 2 MiB.
 */
static enum hugemapfs_trail hugemapfs_trail(const struct vm_fault *vmf,
					    long behind)
{
	const struct vm_area_struct *vma = vmf->vma;
	unsigned long window = vmf->address -
			       vmf->pgoff % HUGEMAPFS_WINDOW_PAGES * PAGE_SIZE -
			       behind * HPAGE_PMD_SIZE;
	unsigned int flags = hugemapfs_is_store(vmf) ? FOLL_WRITE : 0;

	for (int i = 0; i < HUGEMAPFS_SAMPLES; i++) {
		pgoff_t depth = i * HUGEMAPFS_SAMPLE_STRIDE;
		pgoff_t offset =
			behind > 0 ? HUGEMAPFS_WINDOW_PAGES - 1 - depth : depth;
		unsigned long address = window + offset * PAGE_SIZE;
		struct page *page;
		bool huge;

		if (address < vma->vm_start || address >= vma->vm_end ||
		    get_user_pages_fast_only(address, 1, flags, &page) != 1)
			return HUGEMAPFS_TRAIL_SPARSE;
		huge = folio_order(page_folio(page)) == HPAGE_PMD_ORDER;
		put_page(page);
		if (huge)
			return HUGEMAPFS_TRAIL_HUGE;
	}
	return HUGEMAPFS_TRAIL_DENSE;
}

/* A scan that goes page by page enters a window at its edge. */
static bool hugemapfs_enters_as(const struct vm_fault *vmf, int lag)
{
	pgoff_t offset = vmf->pgoff % HUGEMAPFS_WINDOW_PAGES;

	if (lag == -1)
		return offset >= HUGEMAPFS_WINDOW_PAGES - HUGEMAPFS_ENTRY_PAGES;
	return lag > 1 || offset < HUGEMAPFS_ENTRY_PAGES;
}

/* Records outlive their mappings, and a mistaken one costs a few windows. */
static unsigned long hugemapfs_owner_of(const struct vm_fault *vmf)
{
	return ((unsigned long)vmf->vma | hugemapfs_is_store(vmf)) ^
	       hash_long(file_inode(vmf->vma->vm_file)->i_ino ^
				 (unsigned long)current->tgid << 32,
			 BITS_PER_LONG - 1);
}

/*
 * Has the scan finished every window that it must have, to go on by @step?  That
 * way it cannot jump over a check.
 */
static bool hugemapfs_kept_up(const struct vm_fault *vmf, int lag, long step)
{
	for (long i = 0; i < max(step, 1L); i++)
		if (hugemapfs_trail(vmf, lag > 0 ? lag + i : lag - i) ==
		    HUGEMAPFS_TRAIL_SPARSE)
			return false;
	return true;
}

/*
 * Moves a scan on to the fault's window, and ends any there that has fallen
 * behind.  With a @proved lag, it starts one if there is none.
 */
static struct hugemapfs_scan hugemapfs_advance(struct hugemapfs_scans *scans,
					       const struct vm_fault *vmf,
					       int proved)
{
	pgoff_t window = vmf->pgoff / HUGEMAPFS_WINDOW_PAGES;
	unsigned long owner = hugemapfs_owner_of(vmf);
	struct hugemapfs_scan *scan, found = {};
	bool alone = true;

	lockdep_assert_held(&scans->lock);
	for (scan = scans->slots; scan < scans->slots + HUGEMAPFS_MAX_SCANS;
	     scan++) {
		long step = scan->lag > 0 ? window - scan->window :
					    scan->window - window;

		if (scan->owner != owner || !scan->run)
			continue;
		/* A fault may be retried, and a small window may pass unseen. */
		if (step <= -abs(scan->lag) || step > abs(scan->lag) + 1 ||
		    !hugemapfs_enters_as(vmf, scan->lag)) {
			alone = false;
			continue;
		}
		if (!hugemapfs_kept_up(vmf, scan->lag, step)) {
			scan->run = 0;
			continue;
		}
		found = *scan;
		found.window = window;
		found.run = max(found.run + step, 1L);
		if (step > 0)
			*scan = found;
		return found;
	}
	if (proved) {
		found = (struct hugemapfs_scan){
			.owner = owner,
			.window = window,
			.run = 1,
			.lag = proved,
			.alone = alone,
		};
		scans->slots[scans->started++ % HUGEMAPFS_MAX_SCANS] = found;
	}
	return found;
}

/* Returns the scan that this fault carries on; its run is 0 if there is none. */
struct hugemapfs_scan hugemapfs_scan_follow(struct hugemapfs_scans *scans,
					    const struct vm_fault *vmf)
{
	struct hugemapfs_scan scan = {};
	bool trailed = false;
	int proved = 0;

	if (vmf->vma->vm_mm != current->mm)
		return scan;
	for (int i = 0; !proved && i < ARRAY_SIZE(hugemapfs_lags); i++) {
		int lag = hugemapfs_lags[i];
		enum hugemapfs_trail trail = hugemapfs_enters_as(vmf, lag) ?
						     hugemapfs_trail(vmf, lag) :
						     HUGEMAPFS_TRAIL_SPARSE;

		if (trail == HUGEMAPFS_TRAIL_DENSE)
			proved = lag;
		trailed |= trail != HUGEMAPFS_TRAIL_SPARSE;
	}
	/* Most random faults end here, without the mount's lock. */
	if (!trailed)
		return scan;

	spin_lock(&scans->lock);
	scan = hugemapfs_advance(scans, vmf, proved);
	spin_unlock(&scans->lock);
	return scan;
}

/*
 * Is the window so far @ahead of the scan to stay small?  Only a mapping's first
 * scan is checked early, or threads with short parts would lose too many.
 */
bool hugemapfs_scan_checks(const struct hugemapfs_scan *scan,
			   unsigned int ahead)
{
	long run = scan->run + ahead;

	return run % HUGEMAPFS_CHECK_EVERY == HUGEMAPFS_FIRST_CHECK ||
	       (scan->alone && run == HUGEMAPFS_EARLY_CHECK);
}
