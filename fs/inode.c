// SPDX-License-Identifier: GPL-2.0
/* The inodes that the kernel knows, each held by file handle. */
#include <string.h>

#include "fs/internal.h"

/* Fills in the handle, the number and the generation. Returns the mount ID. */
static int identify(int fd, const char *path, struct hmfs_inode *inode)
{
	struct file_handle *handle = &inode->handle.head;
	size_t ino_size;
	uint32_t ino32;
	int mount_id;

	handle->handle_bytes = sizeof(inode->handle) - sizeof(*handle);
	if (name_to_handle_at(fd, path, handle, &mount_id, AT_EMPTY_PATH))
		return -errno;

	ino_size = handle->handle_bytes - sizeof(inode->generation);
	if (ino_size == sizeof(inode->ino)) {
		memcpy(&inode->ino, handle->f_handle, ino_size);
	} else if (ino_size == sizeof(ino32)) {
		memcpy(&ino32, handle->f_handle, ino_size);
		inode->ino = ino32;
	} else {
		return -EMEDIUMTYPE;
	}
	memcpy(&inode->generation, handle->f_handle + ino_size,
	       sizeof(inode->generation));
	return mount_id;
}

static struct hmfs_inode *find_locked(struct hmfs *fs,
				      const struct hmfs_inode *id)
{
	struct hmfs_inode *inode = g_hash_table_lookup(fs->by_ino, &id->ino);

	return inode && inode->generation == id->generation ? inode : NULL;
}

static struct hmfs_inode *insert_locked(struct hmfs *fs,
					const struct hmfs_inode *id)
{
	struct hmfs_inode *inode = g_memdup2(id, sizeof(*id));

	g_mutex_init(&inode->lock);
	inode->pin_fd = -1;
	inode->sync_fd = -1;
	inode->link.data = inode;
	g_queue_push_tail_link(&fs->inodes, &inode->link);
	/* XFS may reuse a number before the kernel forgets its last bearer. */
	g_hash_table_replace(fs->by_ino, &inode->ino, inode);
	return inode;
}

static void inode_free(struct hmfs *fs, struct hmfs_inode *inode)
{
	hmfs_drop_fd(fs, &inode->pin_fd);
	g_mutex_clear(&inode->lock);
	g_free(inode);
}

hmfs_name_t hmfs_name(fuse_ino_t parent, const char *name)
{
	return (g_int64_hash(&parent) ^ g_str_hash(name)) ?: 1;
}

static hmfs_name_t *find_name(struct hmfs_inode *inode, hmfs_name_t name)
{
	for (int i = 0; i < HMFS_MAX_NAMES; i++)
		if (inode->names[i] == name)
			return &inode->names[i];
	return NULL;
}

static void add_name(struct hmfs_inode *inode, hmfs_name_t name)
{
	hmfs_name_t *slot = find_name(inode, name) ?: find_name(inode, 0);

	if (slot)
		*slot = name;
	else if (name)
		inode->too_many_names = true;
}

static bool has_names(const struct hmfs_inode *inode)
{
	for (int i = 0; i < HMFS_MAX_NAMES; i++)
		if (inode->names[i])
			return true;
	return inode->too_many_names;
}

/*
 * Finds or adds the inode at @path in @fd, or behind @fd if @path is empty, and
 * counts one lookup of it.
 */
int hmfs_inode_get(struct hmfs *fs, int fd, const char *path, hmfs_name_t name,
		   struct hmfs_inode **result)
{
	struct hmfs_inode id = {};
	struct hmfs_inode *inode;
	int mount_id = identify(fd, path, &id);

	if (mount_id < 0)
		return mount_id;
	/* A handle means nothing on another filesystem. */
	if (mount_id != fs->lower_mount_id)
		return -EXDEV;

	g_mutex_lock(&fs->lock);
	inode = find_locked(fs, &id);
	if (!inode)
		inode = insert_locked(fs, &id);
	inode->lookups++;
	add_name(inode, name);
	g_mutex_unlock(&fs->lock);

	*result = inode;
	return 0;
}

void hmfs_inode_put(struct hmfs *fs, struct hmfs_inode *inode, uint64_t count)
{
	bool last;

	g_mutex_lock(&fs->lock);
	inode->lookups -= count;
	last = !inode->lookups && inode != fs->root;
	if (last) {
		g_queue_unlink(&fs->inodes, &inode->link);
		if (find_locked(fs, inode) == inode)
			g_hash_table_remove(fs->by_ino, &inode->ino);
	}
	g_mutex_unlock(&fs->lock);

	if (last)
		inode_free(fs, inode);
}

void hmfs_forget(fuse_req_t req, fuse_ino_t node, uint64_t count)
{
	hmfs_inode_put(hmfs_of(req), hmfs_inode_of(req, node), count);
	fuse_reply_none(req);
}

static int open_handle(struct hmfs *fs, union hmfs_handle *handle, int flags)
{
	return hmfs_result(open_by_handle_at(fs->lower_fd, &handle->head,
					     flags | O_CLOEXEC));
}

int hmfs_inode_open(struct hmfs *fs, struct hmfs_inode *inode, int flags)
{
	return open_handle(fs, &inode->handle, flags);
}

int hmfs_node_open(fuse_req_t req, fuse_ino_t node, int flags)
{
	return hmfs_inode_open(hmfs_of(req), hmfs_inode_of(req, node), flags);
}

int hmfs_open_inode(struct hmfs *fs, uint64_t ino, int flags)
{
	struct hmfs_inode *inode;
	union hmfs_handle handle;

	g_mutex_lock(&fs->lock);
	inode = g_hash_table_lookup(fs->by_ino, &ino);
	if (inode)
		handle = inode->handle;
	g_mutex_unlock(&fs->lock);

	return inode ? open_handle(fs, &handle, flags) : -ESTALE;
}

/* Moves @fd to @slot, if that is empty and a descriptor can be spared. */
void hmfs_keep_fd(struct hmfs *fs, int *slot, int *fd)
{
	if (*slot >= 0)
		return;
	if (atomic_fetch_sub(&fs->spare_fds, 1) > 0)
		*slot = hmfs_take_fd(fd);
	else
		fs->spare_fds++;
}

void hmfs_drop_fd(struct hmfs *fs, int *slot)
{
	if (*slot >= 0)
		fs->spare_fds++;
	hmfs_close(slot);
}

/*
 * Notes that the inode behind @fd has lost the name @from and gained @to.
 *
 * A handle does not keep its inode alive, yet a deleted one may still be a
 * working directory, an open FIFO, or the result of a lookup that is about to
 * be opened. So this takes @fd to pin it. But the kernel can cache for ever a
 * name that was removed on the lower path, and that must not hold a file's
 * blocks.
 */
void hmfs_inode_renamed(struct hmfs *fs, int *fd, hmfs_name_t from,
			hmfs_name_t to)
{
	struct hmfs_inode id = {};
	struct hmfs_inode *inode;
	struct stat st;

	if (*fd < 0 || fstat(*fd, &st) || identify(*fd, "", &id) < 0)
		return;

	g_mutex_lock(&fs->lock);
	inode = find_locked(fs, &id);
	if (inode) {
		hmfs_name_t *slot = find_name(inode, from);

		if (slot)
			*slot = 0;
		add_name(inode, to);
		if (!st.st_nlink && !(S_ISREG(st.st_mode) && has_names(inode)))
			hmfs_keep_fd(fs, &inode->pin_fd, fd);
	}
	g_mutex_unlock(&fs->lock);
}

int hmfs_inodes_init(struct hmfs *fs)
{
	struct hmfs_inode id = {};

	g_mutex_init(&fs->lock);
	fs->by_ino = g_hash_table_new(g_int64_hash, g_int64_equal);

	fs->lower_mount_id = identify(fs->lower_fd, "", &id);
	if (fs->lower_mount_id < 0)
		return fs->lower_mount_id;
	fs->root = insert_locked(fs, &id);
	return 0;
}

/* The kernel sends no FORGET for what it still knows at unmount. */
void hmfs_inodes_free(struct hmfs *fs)
{
	GList *link;

	g_hash_table_destroy(fs->by_ino);
	while ((link = g_queue_pop_head_link(&fs->inodes)))
		inode_free(fs, link->data);
	g_mutex_clear(&fs->lock);
}
