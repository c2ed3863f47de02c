// SPDX-License-Identifier: GPL-2.0
/*
 * Recognising a dense scan.
 *
 * The evidence is the program's own page table: a scan enters a window at its
 * start, with the one before it mapped in full.  Only a small window can start
 * a scan, because one touch maps all of a huge one.  Huge windows carry on a
 * scan that is on record, and now and then a small one checks it.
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

enum hugemapfs_trail {
	HUGEMAPFS_TRAIL_SPARSE,
	HUGEMAPFS_TRAIL_DENSE,
	HUGEMAPFS_TRAIL_HUGE,
};

/*
 * How the program left the pages before @address.  For a store they must still
 * be writable, so a writer that syncs as it goes is no scan: each of its syncs
 * would write 2 MiB.
 */
static enum hugemapfs_trail hugemapfs_trail_before(unsigned long address,
						   bool store)
{
	for (int i = 0; i < HUGEMAPFS_SAMPLES; i++) {
		unsigned long back = 1 + i * HUGEMAPFS_SAMPLE_STRIDE;
		struct page *page;
		bool huge;

		if (get_user_pages_fast_only(address - back * PAGE_SIZE, 1,
					     store ? FOLL_WRITE : 0,
					     &page) != 1)
			return HUGEMAPFS_TRAIL_SPARSE;
		huge = folio_order(page_folio(page)) == HPAGE_PMD_ORDER;
		put_page(page);
		if (huge)
			return HUGEMAPFS_TRAIL_HUGE;
	}
	return HUGEMAPFS_TRAIL_DENSE;
}

/* Records are never removed, and a mistaken one costs a few windows. */
static unsigned long hugemapfs_owner_of(const struct vm_fault *vmf)
{
	return ((unsigned long)vmf->vma | hugemapfs_is_store(vmf)) ^
	       hash_long(file_inode(vmf->vma->vm_file)->i_ino ^
				 (unsigned long)current->tgid << 32,
			 BITS_PER_LONG - 1);
}

/* Moves a scan on to @window.  With @proved, it starts one if there is none. */
static struct hugemapfs_scan hugemapfs_advance(struct hugemapfs_scans *scans,
					       unsigned long owner,
					       pgoff_t window, bool proved)
{
	struct hugemapfs_scan *scan, found = {};
	bool alone = true;

	spin_lock(&scans->lock);
	for (scan = scans->slots; scan < scans->slots + HUGEMAPFS_MAX_SCANS;
	     scan++) {
		if (scan->owner != owner)
			continue;
		/* A fault may be retried, and a small window may pass unseen. */
		if (window - scan->window <= 2) {
			scan->run += window - scan->window;
			scan->window = window;
			found = *scan;
			break;
		}
		alone = false;
	}
	if (!found.run && proved) {
		found = (struct hugemapfs_scan){
			.owner = owner,
			.window = window,
			.run = 1,
			.alone = alone,
		};
		scans->slots[scans->started++ % HUGEMAPFS_MAX_SCANS] = found;
	}
	spin_unlock(&scans->lock);
	return found;
}

/* Returns the scan that this fault carries on; its run is 0 if there is none. */
struct hugemapfs_scan hugemapfs_scan_follow(struct hugemapfs_scans *scans,
					    const struct vm_fault *vmf)
{
	pgoff_t offset = vmf->pgoff % HUGEMAPFS_WINDOW_PAGES;
	enum hugemapfs_trail trail = HUGEMAPFS_TRAIL_SPARSE;
	struct vm_area_struct *vma = vmf->vma;

	if (offset < HUGEMAPFS_ENTRY_PAGES && vma->vm_mm == current->mm &&
	    vmf->pgoff - offset >= vma->vm_pgoff + HUGEMAPFS_WINDOW_PAGES / 2)
		trail = hugemapfs_trail_before(vmf->address -
						       offset * PAGE_SIZE,
					       hugemapfs_is_store(vmf));
	if (trail == HUGEMAPFS_TRAIL_SPARSE)
		return (struct hugemapfs_scan){};
	return hugemapfs_advance(scans, hugemapfs_owner_of(vmf),
				 vmf->pgoff / HUGEMAPFS_WINDOW_PAGES,
				 trail == HUGEMAPFS_TRAIL_DENSE);
}

/*
 * Is the window so far @ahead of the scan to stay small?  Only a mapping's first
 * scan is checked early, or threads with short parts would lose too many.
 */
bool hugemapfs_scan_checks(const struct hugemapfs_scan *scan,
			   unsigned int ahead)
{
	unsigned long run = scan->run + ahead;

	return run % HUGEMAPFS_CHECK_EVERY == HUGEMAPFS_FIRST_CHECK ||
	       (scan->alone && run == HUGEMAPFS_EARLY_CHECK);
}
