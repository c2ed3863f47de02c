// SPDX-License-Identifier: GPL-2.0
/*
 * Turning a huge folio into small ones, so that a store dirties only 4 KiB.
 *
 * The kernel exports no way to split a folio.  So this is insert.c's copy in
 * reverse, under the same locks and just as unable to lose a store.
 */
#include <linux/highmem.h>

#include "hugemapfs.h"
#include "trace.h"

/* Another fault's reference to the folio is soon gone. */
#define HUGEMAPFS_SPLIT_ATTEMPTS 3

/*
 * Every user of the file waits for our locks, so nothing may wait for memory or
 * over memory.high.  A page is left out instead, to be read when it is wanted.
 */
static gfp_t hugemapfs_copy_gfp(struct address_space *mapping)
{
	return (mapping_gfp_mask(mapping) & ~__GFP_DIRECT_RECLAIM) |
	       __GFP_NOMEMALLOC | __GFP_NOWARN;
}

/* Lists copies of @huge's pages, from the first on, for as long as it can. */
static void hugemapfs_copy_out(struct folio *huge, struct list_head *copies)
{
	for (long i = 0; i < folio_nr_pages(huge); i++) {
		struct folio *copy = hugemapfs_alloc_folio(
			hugemapfs_copy_gfp(huge->mapping), 0);

		if (!copy)
			return;
		if (copy_mc_highpage(&copy->page, folio_page(huge, i))) {
			folio_put(copy);
			return;
		}
		list_add_tail(&copy->lru, copies);
	}
}

/* The copies are refused if the huge folio is still there. */
static void hugemapfs_insert_copies(struct address_space *mapping,
				    pgoff_t index, struct list_head *copies)
{
	gfp_t gfp = hugemapfs_copy_gfp(mapping) & ~GFP_ZONEMASK;
	struct folio *copy, *next;

	list_for_each_entry_safe(copy, next, copies, lru) {
		list_del(&copy->lru);
		if (!filemap_add_folio(mapping, copy, index++, gfp)) {
			flush_dcache_folio(copy);
			folio_end_read(copy, true);
		}
		folio_put(copy);
	}
}

/*
 * The caller holds the invalidate_lock.  If a write could get past the empty
 * window and leave the copies stale, the folio is evicted without them.
 */
static int hugemapfs_try_split(struct address_space *mapping, pgoff_t index)
{
	struct folio *huge = hugemapfs_get_huge(mapping, index);
	struct inode *inode = mapping->host;
	bool writes_excluded;
	LIST_HEAD(copies);

	if (!huge)
		return -ENOENT;
	if (folio_test_dirty(huge) || hugemapfs_folio_is_held(huge)) {
		folio_put(huge);
		return -EBUSY;
	}

	unmap_mapping_pages(mapping, index, HUGEMAPFS_WINDOW_PAGES, false);
	writes_excluded = inode_trylock(inode);
	folio_lock(huge);
	if (writes_excluded && !atomic_read(&inode->i_dio_count) &&
	    !mapping_min_folio_order(mapping) &&
	    hugemapfs_folio_is_stable(huge, mapping))
		hugemapfs_copy_out(huge, &copies);
	folio_unlock(huge);
	folio_put(huge);

	invalidate_mapping_pages(mapping, index,
				 index + HUGEMAPFS_WINDOW_PAGES - 1);
	hugemapfs_insert_copies(mapping, index, &copies);
	if (writes_excluded)
		inode_unlock(inode);
	return hugemapfs_window_is_huge(mapping, index) ? -EAGAIN : 0;
}

/**
 * hugemapfs_window_split() - replace a window's huge folio with small ones
 * @control: where to count
 * @file: an XFS file on the page cache
 * @index: the window's first page
 * @flush: write a dirty folio back, instead of leaving it whole
 *
 * A folio that is pinned, mlocked or in constant use stays.
 */
void hugemapfs_window_split(struct hugemapfs_control *control,
			    struct file *file, pgoff_t index, bool flush)
{
	struct address_space *mapping = file->f_mapping;
	loff_t first = (loff_t)index << PAGE_SHIFT;
	loff_t last = first + HPAGE_PMD_SIZE - 1;
	int err = -EAGAIN;

	for (int i = 0; err == -EAGAIN && i < HUGEMAPFS_SPLIT_ATTEMPTS; i++) {
		/* Errors are kept for fsync() to report. */
		if (flush)
			filemap_fdatawrite_range(mapping, first, last);
		filemap_fdatawait_range_keep_errors(mapping, first, last);

		filemap_invalidate_lock(mapping);
		err = hugemapfs_try_split(mapping, index);
		filemap_invalidate_unlock(mapping);
	}
	if (err)
		return;
	hugemapfs_count(control, HUGEMAPFS_COUNTER_windows_split);
	trace_hugemapfs_window(mapping->host, index,
			       HUGEMAPFS_COUNTER_windows_split);
}
