// SPDX-License-Identifier: GPL-2.0
/* The requests that take, test and end file locks. See lock.h. */
#include <sys/file.h>

#include "fs/lock.h"

/* How long a RELEASE that the kernel has sent may take to be handled. */
#define RELEASE_PATIENCE (100 * G_TIME_SPAN_MILLISECOND)

static void holder_free(void *data)
{
	struct hmfs_holder *holder = data;

	close(holder->fd);
	g_free(holder);
}

struct hmfs_locks *hmfs_locks_new(unsigned int max_holders)
{
	struct hmfs_locks *locks = g_new0(struct hmfs_locks, 1);

	g_mutex_init(&locks->lock);
	g_cond_init(&locks->changed);
	locks->holders = g_hash_table_new_full(NULL, NULL, holder_free, NULL);
	locks->max_holders = max_holders;
	locks->keeper_socket = -1;
	hmfs_waiters_init();
	return locks;
}

/*
 * This unlocks nothing. After a forced unmount the owners can still write, so
 * the keeper takes over as it does from a dead daemon.
 */
void hmfs_locks_free(struct hmfs_locks *locks)
{
	GHashTableIter iter;
	void *holder;

	g_mutex_lock(&locks->lock);
	hmfs_waiters_stop(locks);
	g_mutex_unlock(&locks->lock);

	g_hash_table_iter_init(&iter, locks->holders);
	while (g_hash_table_iter_next(&iter, &holder, NULL))
		g_clear_slist(&((struct hmfs_holder *)holder)->inode->holders,
			      NULL);
	g_hash_table_destroy(locks->holders);
	hmfs_keeper_leave(locks);
	g_cond_clear(&locks->changed);
	g_mutex_clear(&locks->lock);
	g_free(locks);
}

static struct hmfs_open *closing_rival(const struct hmfs_claim *claim)
{
	for (GSList *at = claim->file->inode->holders; at; at = at->next) {
		const struct hmfs_holder *holder = at->data;

		if (holder->kind != HMFS_POSIX &&
		    (holder->kind == HMFS_FLOCK) == claim->whole_file &&
		    holder->file && holder->file != claim->file &&
		    holder->file->closing)
			return holder->file;
	}
	return NULL;
}

/*
 * The last close() of a file ends its flock and OFD locks, but returns before
 * the RELEASE is handled, and a later request can overtake that. Whether a close
 * was the last shows only by waiting. Returns false if there was none to wait for.
 */
static bool await_releases(struct hmfs_locks *locks,
			   const struct hmfs_claim *claim)
{
	gint64 deadline = g_get_monotonic_time() + RELEASE_PATIENCE;
	struct hmfs_open *file;

	if (!closing_rival(claim))
		return false;
	while (closing_rival(claim) &&
	       g_cond_wait_until(&locks->changed, &locks->lock, deadline))
		;
	while ((file = closing_rival(claim)))
		file->closing = false;
	return true;
}

static struct hmfs_holder *find_holder(struct hmfs_locks *locks,
				       const struct hmfs_claim *claim)
{
	struct hmfs_holder *holder = hmfs_holder_find(claim);

	/* It may belong to an earlier open file of the same name. */
	if (holder && holder->kind == HMFS_RECORD &&
	    holder->file != claim->file && await_releases(locks, claim))
		return hmfs_holder_find(claim);
	return holder;
}

static enum hmfs_lock_kind record_kind(fuse_req_t req)
{
	switch (hmfs_caller_argument(req, 1)) {
	case F_SETLK:
	case F_SETLKW:
		return HMFS_POSIX;
	case F_OFD_SETLK:
	case F_OFD_SETLKW:
		return HMFS_OFD;
	default:
		return HMFS_RECORD;
	}
}

/* Gives no holder for an unlock by an owner that has none. */
static int get_holder(fuse_req_t req, const struct hmfs_claim *claim,
		      struct hmfs_holder **holder)
{
	enum hmfs_lock_kind kind = HMFS_FLOCK;
	struct hmfs *fs = hmfs_of(req);

	*holder = find_holder(fs->locks, claim);
	if (!*holder && claim->range.l_type == F_UNLCK)
		return 0;
	if (!*holder && !claim->whole_file) {
		g_mutex_unlock(&fs->locks->lock);
		kind = record_kind(req);
		g_mutex_lock(&fs->locks->lock);
		*holder = hmfs_holder_find(claim);
	}
	if (!*holder)
		return hmfs_holder_new(fs, claim, kind, holder);

	if (claim->range.l_type != F_UNLCK)
		(*holder)->file = claim->file;
	if (claim->whole_file || (*holder)->writable ||
	    claim->range.l_type != F_WRLCK)
		return 0;
	return hmfs_holder_make_writable(fs, *holder);
}

static int try_lock(fuse_req_t req, const struct hmfs_claim *claim,
		    struct hmfs_holder **holder)
{
	int err = get_holder(req, claim, holder);

	if (err || !*holder)
		return err;
	return hmfs_holder_set(*holder, &claim->range, false);
}

static void set_lock(fuse_req_t req, const struct hmfs_claim *claim, bool wait)
{
	struct hmfs_locks *locks = hmfs_of(req)->locks;
	struct hmfs_holder *holder;
	bool waiting = false;
	int err;

	g_mutex_lock(&locks->lock);
	err = try_lock(req, claim, &holder);
	if (err == -EAGAIN && wait) {
		err = hmfs_waiter_start(req, holder, claim);
		waiting = !err;
	} else if (err == -EAGAIN && await_releases(locks, claim)) {
		err = try_lock(req, claim, &holder);
	}
	g_mutex_unlock(&locks->lock);

	if (!waiting)
		hmfs_reply_status(req, err);
}

void hmfs_setlk(fuse_req_t req, fuse_ino_t node, struct fuse_file_info *fi,
		struct flock *range, int wait)
{
	const struct hmfs_claim claim = { hmfs_open_of(fi), fi->lock_owner,
					  false, *range };

	set_lock(req, &claim, wait);
}

void hmfs_flock(fuse_req_t req, fuse_ino_t node, struct fuse_file_info *fi,
		int operation)
{
	const struct hmfs_claim claim = {
		.file = hmfs_open_of(fi),
		.owner = fi->lock_owner,
		.whole_file = true,
		.range.l_type = operation & LOCK_EX ? F_WRLCK :
				operation & LOCK_SH ? F_RDLCK :
						      F_UNLCK,
		/* A thread, which is as good a place as any to start looking. */
		.range.l_pid = fuse_req_ctx(req)->pid,
	};

	set_lock(req, &claim, !(operation & LOCK_NB));
}

static int test_lock(struct hmfs *fs, const struct hmfs_claim *claim,
		     struct flock *found)
{
	const struct hmfs_holder *own = find_holder(fs->locks, claim);
	struct hmfs_inode *inode = claim->file->inode;
	hmfs_autoclose int fd =
		own ? -1 : hmfs_inode_open(fs, inode, O_RDONLY | O_NONBLOCK);

	*found = claim->range;
	found->l_pid = 0;
	if (fcntl(own ? own->fd : fd, F_OFD_GETLK, found))
		return -ENOLCK;

	/* XFS names no process for an OFD lock, which all of ours are. */
	for (GSList *at = inode->holders; at && found->l_pid < 0;
	     at = at->next) {
		const struct hmfs_holder *holder = at->data;

		if (holder != own && hmfs_holder_has(holder, found))
			found->l_pid = holder->pid;
	}
	return 0;
}

void hmfs_getlk(fuse_req_t req, fuse_ino_t node, struct fuse_file_info *fi,
		struct flock *range)
{
	const struct hmfs_claim claim = { hmfs_open_of(fi), fi->lock_owner,
					  false, *range };
	struct hmfs *fs = hmfs_of(req);
	struct flock found;
	int err;

	g_mutex_lock(&fs->locks->lock);
	err = test_lock(fs, &claim, &found);
	if (!err && found.l_type != F_UNLCK &&
	    await_releases(fs->locks, &claim))
		err = test_lock(fs, &claim, &found);
	g_mutex_unlock(&fs->locks->lock);

	if (err)
		hmfs_reply_status(req, err);
	else
		fuse_reply_lock(req, &found);
}

/* Every close ends the process's POSIX locks on the inode. */
void hmfs_flush(fuse_req_t req, fuse_ino_t node, struct fuse_file_info *fi)
{
	const struct hmfs_claim claim = { .file = hmfs_open_of(fi),
					  .owner = fi->lock_owner };
	struct hmfs_locks *locks = hmfs_of(req)->locks;
	struct hmfs_holder *holder;

	g_mutex_lock(&locks->lock);
	claim.file->closing = true;
	holder = hmfs_holder_find(&claim);
	if (holder)
		hmfs_holder_close(locks, holder);
	g_mutex_unlock(&locks->lock);
	hmfs_reply_status(req, 0);
}

/* Ends flock and OFD locks, and POSIX locks that were granted after a close. */
void hmfs_locks_release(struct hmfs_locks *locks, struct hmfs_open *file)
{
	GSList *next;

	g_mutex_lock(&locks->lock);
	for (GSList *at = file->inode->holders; at; at = next) {
		struct hmfs_holder *holder = at->data;

		next = at->next;
		if (holder->file == file)
			hmfs_holder_close(locks, holder);
	}
	g_mutex_unlock(&locks->lock);
}
