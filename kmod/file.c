// SPDX-License-Identifier: GPL-2.0
/* Open files and directories.  Each is also open on XFS. */
#include <linux/capability.h>
#include <linux/file.h>
#include <linux/filelock.h>
#include <linux/fsnotify.h>
#include <linux/mman.h>
#include <linux/module.h>

#include "hugemapfs.h"
#include "pud.h"

#define HUGEMAPFS_LOWER_FMODES \
	(FMODE_CAN_ODIRECT | FMODE_NOWAIT | FMODE_CAN_ATOMIC_WRITE)

/*
 * sync_file_range() and cachestat() have no file operation: they act on
 * f_mapping, so that must be XFS's.
 *
 * swapon() would then hand this file to XFS, which would take it for one of its
 * own.  It opens with a lone O_EXCL, which means nothing to other callers, and
 * refuses a file that keeps our empty mapping.
 */
static void hugemapfs_share_mapping(struct file *file, struct file *lower)
{
	if ((file->f_flags & ~O_LARGEFILE) == (O_RDWR | O_EXCL) &&
	    ns_capable_noaudit(&init_user_ns, CAP_SYS_ADMIN))
		return;
	file->f_mapping = lower->f_mapping;
	file->f_wb_err = lower->f_wb_err;
}

/*
 * A fault finds our inode by the user path of XFS's file.  Beneath an overlay,
 * that of @file is the overlay's, so another file has to lend its own.
 */
static struct file *hugemapfs_open_twin(struct file *file)
{
	struct path twin = hugemapfs_twin_path(file->f_path.dentry);
	unsigned int flags = hugemapfs_lower_flags(file);
	struct file *user, *lower;

	if (!(file->f_mode & FMODE_BACKING))
		return hugemapfs_backing_open(file, flags, &twin,
					      current_cred());

	user = dentry_open(&file->f_path, O_PATH, current_cred());
	if (IS_ERR(user))
		return user;
	lower = hugemapfs_backing_open(user, flags, &twin, current_cred());
	fput(user);
	return lower;
}

/*
 * The caller's rights have been checked on @file.  XFS's mount is in no
 * namespace, so no rule of Landlock or AppArmor could allow it, and its file is
 * opened as the mounter.  AppArmor takes a file's label from the task, which is
 * why f_cred alone will not do.  All later calls are the caller's own again.
 */
static int hugemapfs_open(struct inode *inode, struct file *file)
{
	bool dax = IS_DAX(HUGEMAPFS_I(inode)->lower);
	const struct cred *caller;
	struct file *lower;

	/* Only a mirror backs a file of ours with the same inode. */
	if ((file->f_mode & FMODE_BACKING) && file_user_inode(file) == inode)
		return hugemapfs_pud_open(file);

	if (dax)
		hugemapfs_place_before_open(file);
	caller = override_creds(HUGEMAPFS_SB(inode->i_sb)->mounter);
	lower = hugemapfs_open_twin(file);
	revert_creds(caller);
	if (IS_ERR(lower))
		return PTR_ERR(lower);

	file->private_data = lower;
	file->f_mode |= lower->f_mode & HUGEMAPFS_LOWER_FMODES;
	hugemapfs_share_mapping(file, lower);
	if (S_ISREG(inode->i_mode) && (file->f_mode & FMODE_READ))
		hugemapfs_check_rules(file->f_path.dentry);
	if (dax)
		hugemapfs_place_after_open(file);
	return 0;
}

/* A descriptor that came with a fanotify event must cause no further events. */
static bool hugemapfs_is_silent(const struct file *file)
{
	return (file->f_mode & HUGEMAPFS_NOTIFY_FMODES) == FMODE_NONOTIFY;
}

/* The last mapping has gone.  The user path holds our inode until we return. */
static int hugemapfs_release_mapped(struct inode *lower_inode,
				    struct file *lower)
{
	const struct path *path = file_user_path(lower);

	if (lower->f_mode & FMODE_WRITE) {
		put_write_access(d_inode(path->dentry));
		hugemapfs_note_writer_gone(d_inode(path->dentry));
		if (!hugemapfs_is_silent(lower))
			fsnotify_parent(path->dentry, FS_CLOSE_WRITE, path,
					FSNOTIFY_EVENT_PATH);
	} else {
		i_readcount_dec(d_inode(path->dentry));
	}
	return lower_inode->i_fop->release(lower_inode, lower);
}

/*
 * A mapping holds @lower and cannot hold @file, which holds @lower too.  But exec
 * and leases count the users of our inode, and watchers wait for its last writer.
 * So @lower takes over from @file, and has its ->release() wrapped to give back.
 * The other way, a ->close() on the VMA, would stop VMAs from merging.
 */
static void hugemapfs_outlive(struct file *file, struct file *lower)
{
	struct inode *inode = file_inode(file);
	struct hugemapfs_sb *sbi = HUGEMAPFS_SB(inode->i_sb);
	struct file_operations *ops = &sbi->mapped_file_ops;

	scoped_guard(spinlock, &sbi->mapped_file_ops_lock)
	{
		if (!ops->release) {
			*ops = *lower->f_op;
			ops->release = hugemapfs_release_mapped;
		}
	}

	if (hugemapfs_is_silent(file)) {
		spin_lock(&lower->f_lock);
		lower->f_mode = (lower->f_mode & ~HUGEMAPFS_NOTIFY_FMODES) |
				FMODE_NONOTIFY;
		spin_unlock(&lower->f_lock);
	}

	/* Cannot fail: @file is still counted. */
	if (file->f_mode & FMODE_WRITE)
		get_write_access(inode);
	else
		i_readcount_inc(inode);
	/* A mapping's own calls find the same methods in both tables. */
	smp_store_release(&lower->f_op, ops);
}

static int hugemapfs_release(struct inode *inode, struct file *file)
{
	struct file *lower = hugemapfs_lower_file(file);

	hugemapfs_remove_stray_locks(lower);
	if (file_count(lower) > 1)
		hugemapfs_outlive(file, lower);
	else if (file->f_mode & FMODE_WRITE)
		hugemapfs_note_writer_gone(inode);
	fput(lower);
	return 0;
}

/*
 * Passes on any fcntl(F_SETFL) that XFS would allow.  The VFS judged it by flags
 * that may predate a chattr below.
 */
void hugemapfs_pass_flags(struct file *file)
{
	unsigned int flags = hugemapfs_lower_flags(file);
	struct file *lower = hugemapfs_lower_file(file);

	spin_lock(&lower->f_lock);
	if (IS_APPEND(file_inode(lower)))
		flags |= lower->f_flags & O_APPEND;
	lower->f_flags = flags;
	lower->f_iocb_flags = iocb_flags(lower);
	spin_unlock(&lower->f_lock);
}

static loff_t hugemapfs_llseek(struct file *file, loff_t offset, int whence)
{
	if (whence == SEEK_SET || whence == SEEK_CUR)
		return generic_file_llseek(file, offset, whence);

	offset = hugemapfs_seek_below(file, offset, whence);
	if (offset < 0)
		return offset;
	return vfs_setpos(file, offset, file_inode(file)->i_sb->s_maxbytes);
}

static int hugemapfs_fsync(struct file *file, loff_t start, loff_t end,
			   int datasync)
{
	return vfs_fsync_range(hugemapfs_lower_file(file), start, end,
			       datasync);
}

static int hugemapfs_fadvise(struct file *file, loff_t offset, loff_t len,
			     int advice)
{
	return vfs_fadvise(hugemapfs_lower_file(file), offset, len, advice);
}

static int hugemapfs_file_mmap(struct file *file, struct vm_area_struct *vma)
{
	int err = 0;

	/* execve() maps privately, and cannot be started again. */
	if (vma->vm_flags & VM_SHARED)
		err = hugemapfs_await_placement(file_inode(file));
	return err ?: hugemapfs_mmap(file, vma);
}

static unsigned long hugemapfs_get_unmapped_area(struct file *file,
						 unsigned long addr,
						 unsigned long len,
						 unsigned long pgoff,
						 unsigned long flags)
{
	/* As in ->mmap(), but before MAP_FIXED has unmapped anything. */
	int err = flags & MAP_SHARED ?
			  hugemapfs_await_placement(file_inode(file)) :
			  0;

	if (err)
		return err;
	/* mmap() is about to check whether the file is append-only. */
	hugemapfs_refresh(file_inode(file));
	return hugemapfs_pud_area(file, addr, len, pgoff, flags) ?:
		       thp_get_unmapped_area(hugemapfs_lower_file(file), addr,
					     len, pgoff, flags);
}

static long hugemapfs_ioctl(struct file *file, unsigned int cmd,
			    unsigned long arg)
{
	if (cmd == HUGEMAPFS_IOC_GET_MAPPED)
		return hugemapfs_get_mapped((void __user *)arg);
	return -ENOTTY;
}

static int hugemapfs_readdir(struct file *file, struct dir_context *ctx)
{
	struct file *lower = hugemapfs_lower_file(file);

	/* Serialised by the f_pos_lock of @file. */
	lower->f_pos = ctx->pos;
	return iterate_dir(lower, ctx);
}

#define HUGEMAPFS_COMMON_FILE_OPS                                        \
	.owner = THIS_MODULE, .open = hugemapfs_open,                    \
	.flush = hugemapfs_flush, .release = hugemapfs_release,          \
	.llseek = hugemapfs_llseek, .fsync = hugemapfs_fsync,            \
	.lock = hugemapfs_lock, .flock = hugemapfs_lock,                 \
	.setlease = generic_setlease, .unlocked_ioctl = hugemapfs_ioctl, \
	.compat_ioctl = compat_ptr_ioctl

const struct file_operations hugemapfs_file_ops = {
	HUGEMAPFS_COMMON_FILE_OPS,
	.fop_flags =
		FOP_MMAP_SYNC | FOP_DIO_PARALLEL_WRITE | HUGEMAPFS_FOP_FLAGS,
	.read_iter = hugemapfs_read_iter,
	.write_iter = hugemapfs_write_iter,
	.splice_read = hugemapfs_splice_read,
	.splice_write = hugemapfs_splice_write,
	.remap_file_range = hugemapfs_remap_file_range,
	.mmap = hugemapfs_file_mmap,
	.get_unmapped_area = hugemapfs_get_unmapped_area,
	.fadvise = hugemapfs_fadvise,
	.fallocate = hugemapfs_fallocate,
};

const struct file_operations hugemapfs_dir_ops = {
	HUGEMAPFS_COMMON_FILE_OPS,
	.read = generic_read_dir,
	.iterate_shared = hugemapfs_readdir,
};
