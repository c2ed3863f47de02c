// SPDX-License-Identifier: GPL-2.0
/* The descriptors that hold locks on the lower files for their owners. */
#include <stdio.h>
#include <sys/file.h>

#include "fs/lock.h"

static const struct flock unlock_all = { .l_type = F_UNLCK };

static bool serves(const struct hmfs_holder *holder,
		   const struct hmfs_claim *claim)
{
	if (holder->owner != claim->owner ||
	    (holder->kind == HMFS_FLOCK) != claim->whole_file)
		return false;
	/* A new open file can bear the name of one whose RELEASE is due. */
	return holder->file == claim->file || holder->kind == HMFS_POSIX ||
	       holder->kind == HMFS_RECORD;
}

struct hmfs_holder *hmfs_holder_find(const struct hmfs_claim *claim)
{
	for (GSList *at = claim->file->inode->holders; at; at = at->next)
		if (serves(at->data, claim))
			return at->data;
	return NULL;
}

/*
 * A writable descriptor breaks leases and keeps a program from running, so only
 * write locks get one. O_APPEND is for append-only files.
 */
static int open_lower(struct hmfs *fs, struct hmfs_inode *inode, bool writable)
{
	int fd = hmfs_inode_open(
		fs, inode,
		O_NONBLOCK | (writable ? O_RDWR | O_APPEND : O_RDONLY));

	return fd < 0 ? -ENOLCK : fd;
}

int hmfs_holder_new(struct hmfs *fs, const struct hmfs_claim *claim,
		    enum hmfs_lock_kind kind, struct hmfs_holder **result)
{
	struct hmfs_inode *inode = claim->file->inode;
	struct hmfs_locks *locks = fs->locks;
	struct hmfs_holder holder = {
		.inode = inode,
		.kind = kind,
		.owner = claim->owner,
		.pid = claim->range.l_pid,
		.writable =
			kind != HMFS_FLOCK && claim->range.l_type == F_WRLCK,
		.file = claim->file,
	};

	if (g_hash_table_size(locks->holders) >= locks->max_holders)
		return -ENOLCK;
	holder.fd = open_lower(fs, inode, holder.writable);
	if (holder.fd < 0 || hmfs_keeper_share(locks, &holder)) {
		hmfs_close(&holder.fd);
		return -ENOLCK;
	}

	*result = g_memdup2(&holder, sizeof(holder));
	inode->holders = g_slist_prepend(inode->holders, *result);
	g_hash_table_add(locks->holders, *result);
	return 0;
}

/* Returns -EAGAIN for a conflict, unless it is to @wait. */
int hmfs_holder_set(const struct hmfs_holder *holder, const struct flock *range,
		    bool wait)
{
	struct flock request = *range;

	if (holder->kind == HMFS_FLOCK) {
		int operation = range->l_type == F_WRLCK ? LOCK_EX :
				range->l_type == F_RDLCK ? LOCK_SH :
							   LOCK_UN;

		return hmfs_result(
			flock(holder->fd, operation | (wait ? 0 : LOCK_NB)));
	}
	request.l_pid = 0;
	return hmfs_result(
		fcntl(holder->fd, wait ? F_OFD_SETLKW : F_OFD_SETLK, &request));
}

/* Returns the record locks that are held, as an array of struct flock. */
static GArray *held_ranges(const struct hmfs_holder *holder)
{
	g_autofree char *path =
		g_strdup_printf("/proc/thread-self/fdinfo/%d", holder->fd);
	g_autofree char *text = NULL;
	g_auto(GStrv) lines = NULL;
	GArray *ranges;

	if (!g_file_get_contents(path, &text, NULL, NULL))
		return NULL;
	ranges = g_array_new(FALSE, FALSE, sizeof(struct flock));
	lines = g_strsplit(text, "\n", 0);

	for (char **line = lines; *line; line++) {
		char type[8], first[24], last[24];
		struct flock range = {};

		if (sscanf(*line, "lock: %*s OFDLCK %*s %7s %*s %*s %23s %23s",
			   type, first, last) != 3)
			continue;
		range.l_type = g_str_equal(type, "WRITE") ? F_WRLCK : F_RDLCK;
		range.l_start = g_ascii_strtoll(first, NULL, 10);
		if (!g_str_equal(last, "EOF"))
			range.l_len = g_ascii_strtoll(last, NULL, 10) -
				      range.l_start + 1;
		g_array_append_val(ranges, range);
	}
	return ranges;
}

static off_t last_byte(const struct flock *range)
{
	return range->l_len ? range->l_start + (range->l_len - 1) : INT64_MAX;
}

static bool conflict(const struct flock *a, const struct flock *b)
{
	return (a->l_type == F_WRLCK || b->l_type == F_WRLCK) &&
	       a->l_start <= last_byte(b) && b->l_start <= last_byte(a);
}

static bool same(const struct flock *a, const struct flock *b)
{
	return a->l_type == b->l_type && a->l_start == b->l_start &&
	       a->l_len == b->l_len;
}

static bool holds_any(const struct hmfs_holder *holder,
		      bool (*matches)(const struct flock *,
				      const struct flock *),
		      const struct flock *range)
{
	g_autoptr(GArray) ranges = held_ranges(holder);

	for (unsigned int i = 0; ranges && i < ranges->len; i++)
		if (matches(&g_array_index(ranges, struct flock, i), range))
			return true;
	return false;
}

bool hmfs_holder_blocks(const struct hmfs_holder *holder,
			const struct flock *range)
{
	return holds_any(holder, conflict, range);
}

bool hmfs_holder_has(const struct hmfs_holder *holder,
		     const struct flock *range)
{
	return holds_any(holder, same, range);
}

/*
 * Moves to a writable descriptor of the same number. The locks so far are all
 * read locks, so both descriptors can hold them, and there is no gap.
 */
int hmfs_holder_make_writable(struct hmfs *fs, struct hmfs_holder *holder)
{
	hmfs_autoclose int fd = open_lower(fs, holder->inode, true);
	g_autoptr(GArray) ranges = held_ranges(holder);
	struct hmfs_holder next = *holder;
	int err = fd < 0 || !ranges;

	next.fd = fd;
	for (unsigned int i = 0; !err && i < ranges->len; i++)
		err = hmfs_holder_set(
			&next, &g_array_index(ranges, struct flock, i), false);
	/* The keeper must have one descriptor with the locks at all times. */
	if (err || hmfs_keeper_share(fs->locks, &next))
		return -ENOLCK;

	hmfs_holder_set(holder, &unlock_all, false);
	dup3(fd, holder->fd, O_CLOEXEC);
	holder->writable = true;
	err = hmfs_keeper_share(fs->locks, holder);
	hmfs_keeper_unshare(fs->locks, &next);
	return err;
}

/* Drops the locks, and the holder too unless it is waiting for another. */
void hmfs_holder_close(struct hmfs_locks *locks, struct hmfs_holder *holder)
{
	struct hmfs_inode *inode = holder->inode;

	/* Closing is not enough, since the keeper closes its copy later. */
	hmfs_holder_set(holder, &unlock_all, false);
	holder->file = NULL;
	g_cond_broadcast(&locks->changed);
	if (holder->waiters)
		return;

	hmfs_keeper_unshare(locks, holder);
	inode->holders = g_slist_remove(inode->holders, holder);
	g_hash_table_remove(locks->holders, holder);
}
