// SPDX-License-Identifier: GPL-2.0
/*
 * Reads and writes, straight to XFS.
 *
 * backing_file_write_iter() would strip setuid on this layer, which takes the
 * inode lock and a trip to the daemon, and then write with other credentials.  Here
 * XFS sees the caller, and strips as it would for a write on the lower path.
 */
#include <linux/fsnotify.h>
#include <linux/mm.h>
#include <linux/slab.h>
#include <linux/splice.h>
#include <linux/uio.h>

#include "hugemapfs.h"

/* Asynchronous direct I/O.  @caller keeps the files open until it completes. */
struct hugemapfs_aio {
	struct kiocb iocb;
	struct kiocb *caller;
	/* The submitter and the completion. */
	refcount_t users;
	bool write;
};

/*
 * Takes XFS's freeze lock for a write to @lower.  io_uring has only tried ours,
 * and its submitter must not be held up by a freeze.
 */
int hugemapfs_start_write(struct file *lower, const struct kiocb *iocb)
{
	if (iocb->ki_flags & IOCB_NOWAIT)
		return file_start_write_trylock(lower) ? 0 : -EAGAIN;
	file_start_write(lower);
	return 0;
}

/* vfs_iocb_iter_read(), which would report an access at the end of a file too. */
static __always_inline ssize_t hugemapfs_read_below(struct kiocb *iocb,
						    struct iov_iter *iter)
{
	struct file *lower = iocb->ki_filp;
	size_t count = iov_iter_count(iter);
	ssize_t ret;

	if (!count)
		return 0;
	ret = rw_verify_area(READ, lower, &iocb->ki_pos, count) ?:
		      lower->f_op->read_iter(iocb, iter);
	if (ret > 0)
		fsnotify_access(lower);
	return ret;
}

/* vfs_iocb_iter_write(), which would always wait for a thaw. */
static ssize_t hugemapfs_write_below(struct kiocb *iocb, struct iov_iter *iter)
{
	struct file *lower = iocb->ki_filp;
	size_t count = iov_iter_count(iter);
	ssize_t ret;

	if (!count)
		return 0;
	ret = rw_verify_area(WRITE, lower, &iocb->ki_pos, count) ?:
		      hugemapfs_start_write(lower, iocb);
	if (ret)
		return ret;
	/* As in kiocb_start_write(): the completion may be what unlocks. */
	__sb_writers_release(file_inode(lower)->i_sb, SB_FREEZE_WRITE);
	ret = lower->f_op->write_iter(iocb, iter);
	if (ret != -EIOCBQUEUED)
		kiocb_end_write(iocb);
	if (ret > 0)
		fsnotify_modify(lower);
	return ret;
}

static __always_inline ssize_t hugemapfs_submit(
	struct kiocb *iocb, struct kiocb *caller, struct iov_iter *iter,
	bool write, void (*complete)(struct kiocb *, long))
{
	struct file *lower = hugemapfs_io_file(caller->ki_filp);

	kiocb_clone(iocb, caller, lower);
	iocb->ki_flags &= ~HUGEMAPFS_IOCB_CALLER_ONLY;
	iocb->ki_complete = complete;
	return write ? hugemapfs_write_below(iocb, iter) :
		       hugemapfs_read_below(iocb, iter);
}

static void hugemapfs_finish(struct kiocb *iocb, struct kiocb *caller,
			     bool write)
{
	caller->ki_pos = iocb->ki_pos;
	/* XFS never changes the size from an interrupt. */
	if (write && in_task())
		hugemapfs_refresh(file_inode(caller->ki_filp));
}

static void hugemapfs_aio_put(struct hugemapfs_aio *aio)
{
	if (refcount_dec_and_test(&aio->users))
		kfree(aio);
}

static void hugemapfs_aio_complete(struct kiocb *iocb, long result)
{
	struct hugemapfs_aio *aio = container_of(iocb, typeof(*aio), iocb);
	struct kiocb *caller = aio->caller;

	if (aio->write)
		kiocb_end_write(iocb);
	hugemapfs_finish(iocb, caller, aio->write);
	hugemapfs_aio_put(aio);
	caller->ki_complete(caller, result);
}

static ssize_t hugemapfs_rw_async(struct kiocb *caller, struct iov_iter *iter,
				  bool write)
{
	struct hugemapfs_aio *aio = kmalloc(sizeof(*aio), GFP_KERNEL);
	ssize_t ret;

	if (!aio)
		return -ENOMEM;
	aio->caller = caller;
	aio->write = write;
	refcount_set(&aio->users, 2);

	ret = hugemapfs_submit(&aio->iocb, caller, iter, write,
			       hugemapfs_aio_complete);
	if (ret == -EIOCBQUEUED) {
		hugemapfs_aio_put(aio);
	} else {
		hugemapfs_finish(&aio->iocb, caller, write);
		kfree(aio);
	}
	return ret;
}

static __always_inline ssize_t hugemapfs_rw(struct kiocb *caller,
					    struct iov_iter *iter, bool write)
{
	/* kiocb_clone() sets all of it. */
	struct kiocb iocb __uninitialized;
	ssize_t ret;

	if (!is_sync_kiocb(caller) && (caller->ki_flags & IOCB_DIRECT))
		return hugemapfs_rw_async(caller, iter, write);

	ret = hugemapfs_submit(&iocb, caller, iter, write, NULL);
	hugemapfs_finish(&iocb, caller, write);
	return ret;
}

/* DAX never queues I/O, so the inode outlives an asynchronous call too. */
static ssize_t hugemapfs_read_dax(struct kiocb *iocb, struct iov_iter *iter)
{
	struct hugemapfs_inode *hi = HUGEMAPFS_I(file_inode(iocb->ki_filp));
	ssize_t ret;

	if (iocb->ki_flags & IOCB_NOWAIT)
		ret = down_read_trylock(&hi->split_lock) ? 0 : -EAGAIN;
	else
		ret = down_read_killable(&hi->split_lock);
	if (ret)
		return ret;
	ret = hugemapfs_rw(iocb, iter, false);
	up_read(&hi->split_lock);
	return ret;
}

ssize_t hugemapfs_read_iter(struct kiocb *iocb, struct iov_iter *iter)
{
	struct inode *lower = HUGEMAPFS_I(file_inode(iocb->ki_filp))->lower;

	if (HUGEMAPFS_SPLITS_DAX_WRITES && IS_DAX(lower))
		return hugemapfs_read_dax(iocb, iter);
	return hugemapfs_rw(iocb, iter, false);
}

/* XFS leaves it to the VFS to keep such a file's writes at its end. */
static bool hugemapfs_must_append(struct file *file)
{
	struct file *lower = hugemapfs_lower_file(file);

	return IS_APPEND(file_inode(lower)) &&
	       (READ_ONCE(lower->f_flags) & O_APPEND);
}

ssize_t hugemapfs_write_iter(struct kiocb *iocb, struct iov_iter *iter)
{
	struct file *file = iocb->ki_filp;
	struct inode *lower = HUGEMAPFS_I(file_inode(file))->lower;
	size_t count = iov_iter_count(iter);
	u64 start;

	if (!(iocb->ki_flags & IOCB_APPEND) && hugemapfs_must_append(file))
		return -EPERM;
	if (!IS_DAX(lower) || !count)
		return hugemapfs_rw(iocb, iter, true);

	start = iocb->ki_flags & IOCB_APPEND ? i_size_read(lower) :
					       iocb->ki_pos;
	if (!(iocb->ki_flags & IOCB_NOWAIT) &&
	    hugemapfs_dax_outgrows(lower, start + count))
		hugemapfs_dax_grow(file, start + count);
	return HUGEMAPFS_SPLITS_DAX_WRITES ? hugemapfs_dax_write(iocb, iter) :
					     hugemapfs_rw(iocb, iter, true);
}

ssize_t hugemapfs_splice_read(struct file *file, loff_t *pos,
			      struct pipe_inode_info *pipe, size_t len,
			      unsigned int flags)
{
	return vfs_splice_read(hugemapfs_io_file(file), pos, pipe, len, flags);
}

/* iter_file_splice_write() would take XFS's freeze lock inside the pipe's. */
static ssize_t hugemapfs_splice_below(struct pipe_inode_info *pipe,
				      struct file *file, loff_t *pos,
				      size_t len, unsigned int flags)
{
	struct file *lower = hugemapfs_io_file(file);
	ssize_t ret;

	file_start_write(lower);
	ret = lower->f_op->splice_write(pipe, lower, pos, len, flags);
	file_end_write(lower);
	hugemapfs_refresh(file_inode(file));
	return ret;
}

/* @len is only a limit, so a DAX file grows by one piece at a time. */
ssize_t hugemapfs_splice_write(struct pipe_inode_info *pipe, struct file *file,
			       loff_t *pos, size_t len, unsigned int flags)
{
	struct inode *lower = HUGEMAPFS_I(file_inode(file))->lower;
	size_t done = 0, piece;
	ssize_t ret;

	if (hugemapfs_must_append(file))
		return -EPERM;
	if (!IS_DAX(lower))
		return hugemapfs_splice_below(pipe, file, pos, len, flags);
	do {
		/* Extents may change during a wait for data.  One page is safe. */
		if (!(flags & SPLICE_F_NONBLOCK) &&
		    READ_ONCE(pipe->head) == READ_ONCE(pipe->tail))
			piece = min(len, PAGE_SIZE - offset_in_page(*pos));
		else
			piece = hugemapfs_dax_piece(lower, *pos, len - done);
		if (hugemapfs_dax_outgrows(lower, *pos + 1))
			hugemapfs_dax_grow(file, *pos + 1);
		ret = hugemapfs_splice_below(pipe, file, pos, piece, flags);
		done += max_t(ssize_t, ret, 0);
		flags |= SPLICE_F_NONBLOCK;
	} while (ret == piece && done < len);
	return done ?: ret;
}

loff_t hugemapfs_remap_file_range(struct file *src, loff_t src_pos,
				  struct file *dst, loff_t dst_pos, loff_t len,
				  unsigned int flags)
{
	struct file *lower_src = hugemapfs_io_file(src);
	struct file *lower_dst = hugemapfs_io_file(dst);
	loff_t ret;

	if (flags & REMAP_FILE_DEDUP)
		ret = vfs_dedupe_file_range_one(lower_src, src_pos, lower_dst,
						dst_pos, len,
						flags & ~REMAP_FILE_DEDUP);
	else
		ret = vfs_clone_file_range(lower_src, src_pos, lower_dst,
					   dst_pos, len, flags);
	hugemapfs_refresh(file_inode(dst));
	return ret;
}
