// SPDX-License-Identifier: GPL-2.0
/*
 * What a write to a DAX file needs: aligned blocks before XFS picks its own, and
 * protection from what the daemon's unwritten blocks would do to Linux 7.3.
 */
#include <linux/fiemap.h>
#include <linux/mm.h>
#include <linux/wait_bit.h>

#include "hugemapfs.h"

/* A first write that is this long is taken for the start of a large file. */
#define HUGEMAPFS_LARGE_START (PMD_SIZE / 2)
#define HUGEMAPFS_GROWTH_PATIENCE HZ

static unsigned int hugemapfs_count_extents(struct inode *lower, u64 start,
					    u64 end)
{
	/* With no room for extents, they are counted. */
	struct fiemap_extent_info info = {};

	lower->i_op->fiemap(lower, &info, start, end - start);
	return info.fi_extents_mapped;
}

/* Whether a write up to @end takes the file into a window that is new to it. */
bool hugemapfs_dax_outgrows(struct inode *lower, u64 end)
{
	return end >= HUGEMAPFS_LARGE_START &&
	       end > round_up((u64)i_size_read(lower), PMD_SIZE);
}

/*
 * Has the daemon place the windows up to @end, unless it has done so already.
 *
 * Its fallocate() makes Linux 7.3 forget which pages are dirty, so nothing may
 * be storing to the file.
 */
void hugemapfs_dax_grow(struct file *file, u64 end)
{
	struct hugemapfs_inode *hi = HUGEMAPFS_I(file_inode(file));
	struct file *fuse = hugemapfs_fuse_file(file);

	if (hugemapfs_count_extents(hi->lower, end - 1, end))
		return;

	atomic_inc(&hi->growths);
	/* Pairs with mapping_map_writable(), which comes before ->mmap(). */
	smp_mb__after_atomic();
	if (!mapping_writably_mapped(hi->lower->i_mapping))
		fuse->f_op->unlocked_ioctl(fuse, HUGEMAPFS_DAEMON_IOC_GROWING,
					   end);
	if (atomic_dec_and_test(&hi->growths))
		wake_up_var(&hi->growths);
}

/*
 * For ->mmap().  Not without a limit: the daemon may be behind a write that
 * needs the caller's mmap_lock for its buffer.
 */
void hugemapfs_dax_await_growth(struct inode *inode)
{
	atomic_t *growths = &HUGEMAPFS_I(inode)->growths;

	wait_var_event_timeout(growths, !atomic_read(growths),
			       HUGEMAPFS_GROWTH_PATIENCE);
}

/*
 * A write into a hole stops being new where the hole ends.  One into unwritten
 * blocks does not: XFS converts them, merges them with the written ones that
 * follow, and reports all as new.  DAX then drops the entries of the latter, and
 * Linux 7.3 takes their folios apart while they are still mapped.
 *
 * So no write may reach XFS with two extents in it.  A fault that makes a second
 * one meanwhile has raced with a write to a hole, which is no safer on XFS.
 */
bool hugemapfs_dax_must_split(struct inode *lower, u64 start, u64 end)
{
	end = min_t(u64, end, i_size_read(lower));
	return round_up(start + 1, PAGE_SIZE) < end &&
	       hugemapfs_count_extents(lower, start, end) > 1;
}

/* How much of @count can be written at @start in one piece. */
size_t hugemapfs_dax_piece(struct inode *lower, u64 start, size_t count)
{
	u64 limit = round_up(start + 1, PMD_SIZE);
	u64 safe = round_up(start + 1, PAGE_SIZE);
	u64 step = PAGE_SIZE;
	bool bounded = false;

	/* Gallops and then bisects, so that a short extent costs little. */
	while (step >= PAGE_SIZE && safe < min(limit, start + count)) {
		u64 end = min(safe + step, limit);

		if (hugemapfs_dax_must_split(lower, start, end))
			bounded = true;
		else
			safe = end;
		step = bounded ? step / 2 : step * 2;
	}
	return min_t(u64, safe - start, count);
}
