// SPDX-License-Identifier: GPL-2.0
/* Extended attributes, which also carry ACLs and file capabilities. */
#include <string.h>
#include <sys/xattr.h>

#include <linux/capability.h>
#include <linux/limits.h>
#include <linux/xattr.h>

#include "fs/internal.h"

/* A @room of 0 asks for the length alone. */
static void reply_value(fuse_req_t req, const char *value, int length,
			size_t room)
{
	if (length < 0)
		hmfs_reply_status(req, length);
	else if (!room)
		fuse_reply_xattr(req, length);
	else if ((size_t)length > room)
		hmfs_reply_status(req, -ERANGE);
	else
		fuse_reply_buf(req, value, length);
}

void hmfs_getxattr(fuse_req_t req, fuse_ino_t node, const char *name,
		   size_t size)
{
	hmfs_autoclose int fd = hmfs_node_open(req, node, O_PATH);
	g_autofree char *value = g_malloc(size);
	int length = fd;

	if (fd >= 0)
		length = hmfs_result((int)getxattr(hmfs_fd_path(fd).text, name,
						   value, size));
	reply_value(req, value, length, size);
}

/* XFS lists trusted names to the daemon that it would not to most callers. */
static int hide_trusted(fuse_req_t req, char *names, int length)
{
	int kept = 0;
	int size;

	for (int at = 0; at < length; at += size) {
		size = (int)strlen(names + at) + 1;
		if (g_str_has_prefix(names + at, XATTR_TRUSTED_PREFIX) &&
		    (g_str_has_prefix(names + at, HMFS_PRIVATE_XATTRS) ||
		     !hmfs_caller_capable(req, CAP_SYS_ADMIN)))
			continue;
		memmove(names + kept, names + at, size);
		kept += size;
	}
	return kept;
}

void hmfs_listxattr(fuse_req_t req, fuse_ino_t node, size_t size)
{
	hmfs_autoclose int fd = hmfs_node_open(req, node, O_PATH);
	g_autofree char *names = g_malloc(XATTR_LIST_MAX);
	int length = fd;

	if (fd >= 0)
		length = hmfs_result((int)listxattr(hmfs_fd_path(fd).text,
						    names, XATTR_LIST_MAX));
	if (length > 0)
		length = hide_trusted(req, names, length);
	reply_value(req, names, length, size);
}

/* An access ACL sets the mode, and so costs an outsider the setgid bit. */
static int clear_sgid_after_acl(fuse_req_t req, int fd)
{
	struct stat st;

	if (fstat(fd, &st))
		return -errno;
	if (!(st.st_mode & S_ISGID) || hmfs_caller_keeps_sgid(req, st.st_gid))
		return 0;
	return hmfs_result(
		chmod(hmfs_fd_path(fd).text, st.st_mode & ALLPERMS & ~S_ISGID));
}

void hmfs_setxattr(fuse_req_t req, fuse_ino_t node, const char *name,
		   const char *value, size_t size, int flags)
{
	hmfs_autoclose int fd = hmfs_node_open(req, node, O_PATH);
	int err = fd;

	if (fd >= 0)
		err = hmfs_result(setxattr(hmfs_fd_path(fd).text, name, value,
					   size, flags));
	if (!err && g_str_equal(name, XATTR_NAME_POSIX_ACL_ACCESS))
		err = clear_sgid_after_acl(req, fd);
	hmfs_reply_status(req, err);
}

void hmfs_removexattr(fuse_req_t req, fuse_ino_t node, const char *name)
{
	hmfs_autoclose int fd = hmfs_node_open(req, node, O_PATH);
	int err = fd;

	if (fd >= 0)
		err = hmfs_result(removexattr(hmfs_fd_path(fd).text, name));
	hmfs_reply_status(req, err);
}
