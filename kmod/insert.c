// SPDX-License-Identifier: GPL-2.0
/*
 * Putting a huge folio into XFS's page cache.
 *
 * Small folios leave the cache only through invalidate_mapping_pages(), which
 * refuses one that is dirty, mapped or referenced.  So no race here can lose a
 * store: at worst the window stays small.
 *
 * Lock order:
 *   mmap_lock or the VMA's lock, if the fault could not drop it
 *     invalidate_lock (XFS's MMAPLOCK)
 *       i_rwsem (XFS's IOLOCK), only ever tried: write() faults with it held
 *         folio lock
 */
#include <linux/highmem.h>
#include <linux/memcontrol.h>

#include "window.h"

/* Enough for a read() or write() that finds its pages in the cache. */
#define HUGEMAPFS_IOLOCK_PATIENCE_NS (50 * NSEC_PER_USEC)

/*
 * Whether any direct I/O to the file, by whichever path, may be a write.  XFS
 * counts reads too.
 */
bool hugemapfs_direct_write_in_flight(const struct inode *inode)
{
	return inode_is_open_for_write(inode) &&
	       atomic_read_acquire(&inode->i_dio_count);
}

/*
 * Returns true if no direct write that began before the call is still running.
 *
 * One is counted only after it has cleared its range from the cache.  Until then
 * all that shows is the IOLOCK, which other I/O takes too.  So the lock must be
 * seen free first.  Its holder may be waiting for us, hence the limit.
 */
static bool hugemapfs_direct_writes_ended(struct inode *inode)
{
	u64 limit = ktime_get_ns() + HUGEMAPFS_IOLOCK_PATIENCE_NS;

	while (inode_is_open_for_write(inode) && inode_is_locked(inode)) {
		if (atomic_read(&inode->i_dio_count) || ktime_get_ns() > limit)
			return false;
		cpu_relax();
	}
	/* Pairs with the release of the IOLOCK, after inode_dio_begin(). */
	smp_rmb();
	return !hugemapfs_direct_write_in_flight(inode);
}

/*
 * Adds @huge to the cache, locked.  The caller holds the invalidate_lock.  If
 * @gfp lets the charge reclaim, it still never calls the OOM killer.
 *
 * A direct write clears its range from the cache before and after.  A huge folio
 * that came in between would hold the old data, and a store anywhere in it would
 * both defeat the second pass and write that data back.  So either the write's
 * first pass finds @huge, or @huge is taken out again unread.  With
 * @writes_excluded, the caller has made sure that none runs.
 *
 * After any error but -ECANCELED, @huge has not been in the cache.
 */
static int hugemapfs_insert(const struct hugemapfs_window *w,
			    struct folio *huge, gfp_t gfp, bool writes_excluded)
{
	int err;

	if (!hugemapfs_window_below_eof(w->mapping, w->index))
		return -ENODATA;
	err = filemap_add_folio(w->mapping, huge, w->index,
				mapping_gfp_constraint(w->mapping, gfp) |
					__GFP_NORETRY | __GFP_NOWARN);
	if (err || writes_excluded)
		return err;

	/* Pairs with a write's taking the IOLOCK before it looks at the cache. */
	smp_mb();
	if (hugemapfs_direct_writes_ended(w->mapping->host))
		return 0;
	generic_error_remove_folio(w->mapping, huge);
	folio_unlock(huge);
	return -ECANCELED;
}

/* Does not wait.  A failure shows as a folio that is unlocked and not read. */
static void hugemapfs_start_read(const struct hugemapfs_window *w,
				 struct folio *huge,
				 enum hugemapfs_counter event)
{
	w->mapping->a_ops->read_folio(w->file, huge);
	hugemapfs_note(w, event);
}

/* Would the charge for a window put the caller to sleep over a memory.high? */
static bool hugemapfs_would_be_throttled(void)
{
#ifdef CONFIG_MEMCG
	struct mem_cgroup *memcg;

	guard(rcu)();
	for (memcg = mem_cgroup_from_task(current); memcg;
	     memcg = parent_mem_cgroup(memcg))
		if (page_counter_read(&memcg->memory) + HUGEMAPFS_WINDOW_PAGES >
			    READ_ONCE(memcg->memory.high) ||
		    page_counter_read(&memcg->swap) >
			    READ_ONCE(memcg->swap.high))
			return true;
#endif
	return false;
}

/*
 * The lock is shared, but whoever waits to have it alone holds up every miss.
 * A charge that cannot wait leaves the sleep for the return to user space.
 */
int hugemapfs_fill_empty(const struct hugemapfs_window *w, struct folio *huge,
			 enum hugemapfs_counter event)
{
	int err;

	filemap_invalidate_lock_shared(w->mapping);
	err = hugemapfs_insert(w, huge,
			       hugemapfs_would_be_throttled() ? GFP_NOWAIT :
								GFP_KERNEL,
			       false);
	if (!err)
		hugemapfs_start_read(w, huge, event);
	filemap_invalidate_unlock_shared(w->mapping);
	return err;
}

struct hugemapfs_copy {
	const struct hugemapfs_window *window;
	struct folio *huge;
	unsigned int pages;
};

/*
 * The copy must still be right when @folio is evicted.  The caller's locks stop
 * new writers.  Whoever got the page from a mapping earlier can write to it
 * without them, but holds a reference.
 */
bool hugemapfs_folio_is_stable(struct folio *folio,
			       const struct address_space *mapping)
{
	long cache_and_ours =
		folio_nr_pages(folio) + folio_test_private(folio) + 1;

	return folio->mapping == mapping && folio_test_uptodate(folio) &&
	       !folio_test_dirty(folio) && !folio_test_writeback(folio) &&
	       folio_ref_count(folio) == cache_and_ours;
}

static int hugemapfs_copy_folio(struct folio *folio, void *data)
{
	struct hugemapfs_copy *copy = data;
	int err = 0;

	if (!folio_trylock(folio))
		return -EBUSY;
	if (!hugemapfs_folio_is_stable(folio, copy->window->mapping) ||
	    folio->index != copy->window->index + copy->pages)
		err = -EBUSY;
	for (long i = 0; !err && i < folio_nr_pages(folio); i++) {
		if (copy_mc_highpage(folio_page(copy->huge, copy->pages),
				     folio_page(folio, i)))
			err = -EIO;
		else
			copy->pages++;
	}
	folio_unlock(folio);
	return err;
}

/*
 * Copies the whole window into @huge, and returns true with the IOLOCK held.
 *
 * Between the eviction and the insertion the window is empty, and a write could
 * pass through it to the device and leave the copy stale.  The IOLOCK keeps out
 * new writes, and i_dio_count shows those that have let go of it.
 */
static bool hugemapfs_copy_and_lock(const struct hugemapfs_window *w,
				    struct folio *huge)
{
	struct hugemapfs_copy copy = { .window = w, .huge = huge };
	struct inode *inode = w->mapping->host;

	if (!inode_trylock(inode))
		return false;
	if (!atomic_read(&inode->i_dio_count))
		hugemapfs_walk(w, hugemapfs_copy_folio, &copy);
	if (copy.pages == HUGEMAPFS_WINDOW_PAGES)
		return true;
	inode_unlock(inode);
	return false;
}

/*
 * Replaces clean small folios with @huge, or fails with -EEXIST.  iomap cannot
 * be told that part of a folio is valid, so all is copied or all is read.
 *
 * The exclusive lock stops stores from dirtying the folios, reads from adding
 * more, and two faults from each holding the folios that the other would evict.
 * It stops every other cgroup's misses too, so the charge must not wait: over
 * memory.high it would sleep for seconds.
 */
int hugemapfs_replace(const struct hugemapfs_window *w, struct folio *huge,
		      enum hugemapfs_counter event)
{
	struct hugemapfs_survey survey;
	bool copied = false;
	int err = -EEXIST;

	filemap_invalidate_lock(w->mapping);
	survey = hugemapfs_survey(w);
	if (survey.huge || survey.dirty || survey.held ||
	    !hugemapfs_direct_writes_ended(w->mapping->host))
		goto unlock;

	/* Other mappings refault onto the new folio.  Private copies stay. */
	unmap_mapping_pages(w->mapping, w->index, HUGEMAPFS_WINDOW_PAGES,
			    false);
	if (survey.uptodate_pages == HUGEMAPFS_WINDOW_PAGES) {
		copied = hugemapfs_copy_and_lock(w, huge);
		if (!copied && !w->may_reread)
			goto unlock;
	}
	invalidate_mapping_pages(w->mapping, w->index, hugemapfs_last_page(w));
	err = hugemapfs_insert(w, huge, GFP_NOWAIT, copied);
	if (copied)
		inode_unlock(w->mapping->host);
	/* The next try finds the window empty, and may reclaim. */
	if (err == -ENOMEM)
		err = -EEXIST;
	if (err)
		goto unlock;

	if (copied) {
		flush_dcache_folio(huge);
		folio_end_read(huge, true);
		hugemapfs_note(w, HUGEMAPFS_COUNTER_windows_copied);
	} else {
		hugemapfs_start_read(w, huge, event);
	}
unlock:
	filemap_invalidate_unlock(w->mapping);
	return err;
}
