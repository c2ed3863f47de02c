// SPDX-License-Identifier: GPL-2.0
/*
 * Attributes: reading them, changing them, and when the kernel may cache them.
 *
 * A store through a mapping changes the times of the XFS inode, and FUSE hears
 * neither of the store nor of the mapping. So an inode is unstable, and its
 * attributes are not cached, from an open that could be mapped for writing
 * until XFS shows that no writer is left.
 */
#include <linux/capability.h>
#include <signal.h>

#include "fs/internal.h"

#define SET_OWNER (FUSE_SET_ATTR_UID | FUSE_SET_ATTR_GID)
#define SET_TIMES (FUSE_SET_ATTR_ATIME | FUSE_SET_ATTR_MTIME)

/*
 * Mappings outlive RELEASE, but each keeps the lower file open for writing, and
 * a read lease is refused while anything does. The lease ends with the
 * descriptor. Should somebody break it first, the signal is one that is ignored.
 */
static bool has_lower_writers(struct hmfs *fs, struct hmfs_inode *inode)
{
	hmfs_autoclose int fd =
		hmfs_inode_open(fs, inode, O_RDONLY | O_NONBLOCK);

	return fd < 0 || fcntl(fd, F_SETSIG, SIGURG) ||
	       fcntl(fd, F_SETLEASE, F_RDLCK);
}

/*
 * Reads the attributes for a reply, and says how long they may be cached. Fails
 * with -ESTALE if @path in @fd no longer leads to @inode.
 */
int hmfs_attr_read(struct hmfs *fs, struct hmfs_inode *inode, int fd,
		   const char *path, struct stat *st, double *timeout)
{
	int err;

	g_mutex_lock(&inode->lock);
	/* First, so that the attributes include the last writer's last store. */
	if (inode->unstable && !inode->writers)
		inode->unstable = has_lower_writers(fs, inode);
	*timeout = inode->unstable ? 0 : HMFS_CACHE_SECONDS;

	err = hmfs_result(
		fstatat(fd, path, st, AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW));
	if (!err && st->st_ino != inode->ino)
		err = -ESTALE;
	if (!err) {
		inode->told_mode = st->st_mode;
		inode->told_ctime = st->st_ctim;
	}
	g_mutex_unlock(&inode->lock);
	return err;
}

static bool changed_behind_kernel(const struct hmfs_inode *inode,
				  const struct stat *st)
{
	const struct timespec *told = &inode->told_ctime;

	return told->tv_sec && (told->tv_sec != st->st_ctim.tv_sec ||
				told->tv_nsec != st->st_ctim.tv_nsec);
}

/*
 * Drops the attributes that the kernel has cached, if they are out of date or
 * this open can make them so. Called with inode->lock held.
 */
int hmfs_attr_opening(struct hmfs *fs, struct hmfs_inode *inode, int fd,
		      int flags)
{
	bool writing = hmfs_opens_for_writing(flags);
	bool mappable = hmfs_opens_for_stores(flags);
	bool new_setid;
	struct stat st;

	/* The module reads attributes from XFS, and refreshes FUSE's itself. */
	if (fs->under_module)
		return 0;

	if (fstat(fd, &st))
		return -errno;
	new_setid = writing && (st.st_mode & ~inode->told_mode & HMFS_SETID);

	if (!inode->unstable &&
	    (mappable || new_setid || changed_behind_kernel(inode, &st)))
		fuse_lowlevel_notify_inval_inode(
			fs->session, hmfs_node_of(fs, inode), -1, 0);

	/*
	 * A write clears only the bits that the kernel knows of, and it does not
	 * ask first. This error makes it look the file up and open it again.
	 */
	if (new_setid)
		return -ESTALE;

	inode->unstable |= mappable;
	/* The kernel knows of its own writes: they are no reason to tell it. */
	if (writing)
		inode->told_ctime.tv_sec = 0;
	return 0;
}

static void reply_attr(fuse_req_t req, fuse_ino_t node, int fd, bool changed)
{
	double timeout;
	struct stat st;
	int err = hmfs_attr_read(hmfs_of(req), hmfs_inode_of(req, node), fd, "",
				 &st, &timeout);

	if (err) {
		hmfs_reply_status(req, err);
		return;
	}
	/* Linux 6.12 lets a SETATTR reply undo a racing open's invalidation. */
	fuse_reply_attr(req, &st, changed && S_ISREG(st.st_mode) ? 0 : timeout);
}

void hmfs_getattr(fuse_req_t req, fuse_ino_t node, struct fuse_file_info *fi)
{
	hmfs_autoclose int fd = hmfs_node_open(req, node, O_PATH);

	if (fd < 0)
		hmfs_reply_status(req, fd);
	else
		reply_attr(req, node, fd, false);
}

/*
 * A SETATTR that sets nothing is how the kernel says that a write must clear
 * setuid. But chown(-1, -1) looks the same, and anybody can call that.
 */
static bool may_clear_setid(fuse_req_t req, fuse_ino_t node, uid_t owner)
{
	struct hmfs_inode *inode = hmfs_inode_of(req, node);
	bool being_written;

	g_mutex_lock(&inode->lock);
	being_written = inode->writers;
	g_mutex_unlock(&inode->lock);

	return being_written || fuse_req_ctx(req)->uid == owner ||
	       hmfs_caller_capable(req, CAP_FOWNER);
}

/* XFS would spare these bits, because the daemon has CAP_FSETID. */
static int clear_setid(fuse_req_t req, fuse_ino_t node, int fd, int valid)
{
	struct stat st;
	mode_t clear;

	if (fstat(fd, &st))
		return -errno;
	if (S_ISDIR(st.st_mode))
		return 0;

	clear = st.st_mode & HMFS_SETID;
	if ((st.st_mode & (S_ISGID | S_IXGRP)) == S_ISGID &&
	    hmfs_caller_keeps_sgid(req, st.st_gid))
		clear &= ~S_ISGID;
	if (!clear)
		return 0;
	if (!valid && !may_clear_setid(req, node, st.st_uid))
		return -EPERM;
	return hmfs_result(
		chmod(hmfs_fd_path(fd).text, st.st_mode & ALLPERMS & ~clear));
}

static struct timespec time_to_set(struct timespec time, bool set, bool now)
{
	if (!set)
		time.tv_nsec = UTIME_OMIT;
	else if (now)
		time.tv_nsec = UTIME_NOW;
	return time;
}

static int set_times(int fd, const struct stat *attr, int valid)
{
	const struct timespec times[] = {
		time_to_set(attr->st_atim, valid & FUSE_SET_ATTR_ATIME,
			    valid & FUSE_SET_ATTR_ATIME_NOW),
		time_to_set(attr->st_mtim, valid & FUSE_SET_ATTR_MTIME,
			    valid & FUSE_SET_ATTR_MTIME_NOW),
	};

	return hmfs_result(utimensat(fd, "", times, AT_EMPTY_PATH));
}

static int set_owner(int fd, const struct stat *attr, int valid)
{
	return hmfs_result(fchownat(
		fd, "", valid & FUSE_SET_ATTR_UID ? attr->st_uid : (uid_t)-1,
		valid & FUSE_SET_ATTR_GID ? attr->st_gid : (gid_t)-1,
		AT_EMPTY_PATH));
}

void hmfs_setattr(fuse_req_t req, fuse_ino_t node, struct stat *attr, int valid,
		  struct fuse_file_info *fi)
{
	hmfs_autoclose int fd = hmfs_node_open(req, node, O_PATH);
	int err = MIN(fd, 0);

	if (!err && (!valid || (valid & FUSE_SET_ATTR_KILL_SUID)))
		err = clear_setid(req, node, fd, valid);
	if (!err && (!valid || (valid & SET_OWNER)))
		err = set_owner(fd, attr, valid);
	if (!err && (valid & FUSE_SET_ATTR_MODE))
		err = hmfs_result(
			chmod(hmfs_fd_path(fd).text, attr->st_mode & ALLPERMS));
	if (!err && (valid & FUSE_SET_ATTR_SIZE))
		err = hmfs_truncate(req, node, attr->st_size, fi);
	if (!err && (valid & SET_TIMES))
		err = set_times(fd, attr, valid);

	if (err)
		hmfs_reply_status(req, err);
	else
		reply_attr(req, node, fd, true);
}
