// SPDX-License-Identifier: GPL-2.0
/*
 * Listing directories. XFS's offsets stay valid from one open to the next, so
 * an open directory needs neither state nor a descriptor here.
 */
#include <dirent.h>

#include "fs/internal.h"

struct listing {
	fuse_req_t req;
	fuse_ino_t node;
	int dir_fd;
	bool plus;
	char *next;
	size_t room;
};

/* Returns false if the reply has no room for @dirent. */
static bool add_entry(struct listing *list, const struct dirent64 *dirent)
{
	struct fuse_entry_param entry = {};
	const char *name = dirent->d_name;
	fuse_req_t req = list->req;
	size_t size;

	size = list->plus ?
		       fuse_add_direntry_plus(req, NULL, 0, name, NULL, 0) :
		       fuse_add_direntry(req, NULL, 0, name, NULL, 0);
	if (size > list->room)
		return false;

	/* An entry with no node is still listed, and looked up when needed. */
	if (!list->plus || hmfs_entry_of_name(hmfs_of(req), list->node,
					      list->dir_fd, name, &entry)) {
		entry.attr.st_ino = dirent->d_ino;
		entry.attr.st_mode = DTTOIF(dirent->d_type);
	}

	if (list->plus)
		fuse_add_direntry_plus(req, list->next, size, name, &entry,
				       dirent->d_off);
	else
		fuse_add_direntry(req, list->next, size, name, &entry.attr,
				  dirent->d_off);
	list->next += size;
	list->room -= size;
	return true;
}

static int fill(struct listing *list, off_t offset)
{
	/* FUSE's records are the larger, so one batch is enough. */
	g_autofree char *batch = g_malloc(list->room);
	const struct dirent64 *dirent;
	ssize_t length;

	if (lseek(list->dir_fd, offset, SEEK_SET) < 0)
		return -errno;
	length = getdents64(list->dir_fd, batch, list->room);
	if (length < 0)
		return -errno;

	for (ssize_t at = 0; at < length; at += dirent->d_reclen) {
		dirent = (const struct dirent64 *)(batch + at);
		if (!add_entry(list, dirent))
			break;
	}
	return 0;
}

static void reply_listing(fuse_req_t req, fuse_ino_t node, size_t size,
			  off_t offset, bool plus)
{
	hmfs_autoclose int fd =
		hmfs_node_open(req, node, O_RDONLY | O_DIRECTORY);
	g_autofree char *reply = g_malloc(size);
	struct listing list = { req, node, fd, plus, reply, size };
	int err = fd < 0 ? fd : fill(&list, offset);

	if (err)
		hmfs_reply_status(req, err);
	else
		fuse_reply_buf(req, reply, size - list.room);
}

void hmfs_readdir(fuse_req_t req, fuse_ino_t node, size_t size, off_t offset,
		  struct fuse_file_info *fi)
{
	reply_listing(req, node, size, offset, false);
}

void hmfs_readdirplus(fuse_req_t req, fuse_ino_t node, size_t size,
		      off_t offset, struct fuse_file_info *fi)
{
	reply_listing(req, node, size, offset, true);
}
