// SPDX-License-Identifier: GPL-2.0
/*
 * File locks live on XFS's inode, where they exclude users of the lower path
 * and owe nothing to the daemon.
 */
#include <linux/filelock.h>

#include "hugemapfs.h"

/*
 * flock and OFD locks belong to the open file.  The backing file stands in for
 * it, so they last while a descriptor or a mapping does, as on XFS.
 */
int hugemapfs_lock(struct file *file, int cmd, struct file_lock *fl)
{
	struct file *lower = hugemapfs_lower_file(file);
	fl_owner_t owner = fl->c.flc_owner;
	int err = 0;

	fl->c.flc_file = lower;
	if (owner == file)
		fl->c.flc_owner = lower;

	if (IS_GETLK(cmd))
		posix_test_lock(lower, fl);
	else
		err = locks_lock_file_wait(lower, fl);

	/* A conflict replaces both, and the VFS will put that lock's owner. */
	if (fl->c.flc_file == lower) {
		fl->c.flc_file = file;
		fl->c.flc_owner = owner;
	}
	return err;
}

/* Every close drops the process's POSIX locks on the inode. */
int hugemapfs_flush(struct file *file, fl_owner_t owner)
{
	locks_remove_posix(hugemapfs_lower_file(file), owner);
	return 0;
}

static fl_owner_t hugemapfs_find_stray_owner(struct file_lock_context *ctx,
					     struct file *lower)
{
	struct file_lock_core *lock;
	fl_owner_t owner = NULL;

	spin_lock(&ctx->flc_lock);
	list_for_each_entry(lock, &ctx->flc_posix, flc_list)
		if (lock->flc_file == lower && !(lock->flc_flags & FL_OFDLCK))
			owner = lock->flc_owner;
	spin_unlock(&ctx->flc_lock);
	return owner;
}

/*
 * A POSIX lock may be granted after another thread has closed the descriptor.
 * fcntl() then undoes it, but looks for it on our inode.  Left on XFS's, it
 * would never be released, and would point at a freed file.
 */
void hugemapfs_remove_stray_locks(struct file *lower)
{
	struct file_lock_context *ctx = locks_inode_context(file_inode(lower));
	fl_owner_t owner;

	if (!ctx)
		return;
	while ((owner = hugemapfs_find_stray_owner(ctx, lower)))
		locks_remove_posix(lower, owner);
}
