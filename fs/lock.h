/* SPDX-License-Identifier: GPL-2.0 */
/*
 * File locks without the module.
 *
 * Each owner of locks on an inode has a holder: a descriptor of the lower file
 * that takes the same locks, as flock or OFD locks. So XFS decides every
 * conflict, with users of the lower path too, and knows every range.
 *
 * hmfs_locks->lock guards all that is declared here. It is never held while a
 * lock is waited for, nor together with another mutex of the filesystem.
 */
#ifndef HMFS_LOCK_H
#define HMFS_LOCK_H

#include <sys/socket.h>

#include "fs/internal.h"

enum hmfs_lock_kind {
	HMFS_FLOCK,
	/* A record lock of a process, */
	HMFS_POSIX,
	/* of an open file, */
	HMFS_OFD,
	/* or of either: FUSE does not say, and /proc would not. */
	HMFS_RECORD,
};

struct hmfs_holder {
	struct hmfs_inode *inode;
	enum hmfs_lock_kind kind;
	/* The kernel's name for the descriptor table or the open file. */
	uint64_t owner;
	/* Who locked first, or 0 if outside the daemon's PID namespace. */
	pid_t pid;
	int fd;
	bool writable;
	/* The locks end at its RELEASE, if not before. NULL after a close. */
	struct hmfs_open *file;
	unsigned int waiters;
};

/* A request. For flock(), only the type of @range counts. */
struct hmfs_claim {
	struct hmfs_open *file;
	uint64_t owner;
	bool whole_file;
	struct flock range;
};

struct hmfs_locks {
	GMutex lock;
	/* A holder or a waiter has gone, or a waiter has woken. */
	GCond changed;
	GHashTable *holders;
	unsigned int max_holders;
	GQueue waiters;

	dev_t dev;
	pid_t keeper;
	int keeper_socket;
};

/* holder.c */
struct hmfs_holder *hmfs_holder_find(const struct hmfs_claim *claim);
int hmfs_holder_new(struct hmfs *fs, const struct hmfs_claim *claim,
		    enum hmfs_lock_kind kind, struct hmfs_holder **result);
int hmfs_holder_make_writable(struct hmfs *fs, struct hmfs_holder *holder);
int hmfs_holder_set(const struct hmfs_holder *holder, const struct flock *range,
		    bool wait);
bool hmfs_holder_blocks(const struct hmfs_holder *holder,
			const struct flock *range);
bool hmfs_holder_has(const struct hmfs_holder *holder,
		     const struct flock *range);
void hmfs_holder_close(struct hmfs_locks *locks, struct hmfs_holder *holder);

/* waiter.c */
void hmfs_waiters_init(void);
int hmfs_waiter_start(fuse_req_t req, struct hmfs_holder *holder,
		      const struct hmfs_claim *claim);
void hmfs_waiters_stop(struct hmfs_locks *locks);

/* keeper_link.c */
int hmfs_keeper_share(struct hmfs_locks *locks,
		      const struct hmfs_holder *holder);
void hmfs_keeper_unshare(struct hmfs_locks *locks,
			 const struct hmfs_holder *holder);
void hmfs_keeper_leave(struct hmfs_locks *locks);

/* In the keeper: a file of sysfs that goes with the mount's last user. */
#define HMFS_SIGN_OF_LIFE_FD 3

/*
 * Comes with the holder's descriptor, which replaces any that was sent for
 * @slot before. Without one, it empties the slot.
 */
struct hmfs_keeper_message {
	uint64_t ino;
	/* The descriptor's number in the daemon. */
	int slot;
	pid_t pid;
	enum hmfs_lock_kind kind;
};

union hmfs_fd_control {
	struct cmsghdr head;
	char space[CMSG_SPACE(sizeof(int))];
};

#endif
