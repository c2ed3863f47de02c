// SPDX-License-Identifier: GPL-2.0
/*
 * Waiting for a lock. Each waiter has a thread of its own, so that no number of
 * them can keep the request threads from the unlock that they wait for.
 */
#include <pthread.h>
#include <signal.h>

#include "fs/lock.h"

#define WAKE_SIGNAL SIGRTMIN
#define WAKE_INTERVAL G_TIME_SPAN_MILLISECOND
#define STACK_SIZE (256UL * 1024)

/* How long a chain of waiters is followed. The kernel gives up here too. */
#define MAX_DEADLOCK_DEPTH 10

struct waiter {
	struct hmfs_locks *locks;
	GList link;
	fuse_req_t req;
	struct hmfs_holder *holder;
	struct hmfs_claim claim;
	pthread_t thread;
	bool asleep;
	bool interrupted;
};

static void on_wake_signal(int number)
{
}

void hmfs_waiters_init(void)
{
	/* Without SA_RESTART, so that it ends the wait. */
	sigaction(WAKE_SIGNAL,
		  &(struct sigaction){ .sa_handler = on_wake_signal }, NULL);
}

/* The signal is lost if it comes just before the system call: repeat it. */
static void wake(struct waiter *waiter)
{
	waiter->interrupted = true;
	if (waiter->asleep)
		pthread_kill(waiter->thread, WAKE_SIGNAL);
}

static void pause_between_wakes(struct hmfs_locks *locks)
{
	g_cond_wait_until(&locks->changed, &locks->lock,
			  g_get_monotonic_time() + WAKE_INTERVAL);
}

static void on_interrupt(fuse_req_t req, void *data)
{
	struct waiter *waiter = data;

	g_mutex_lock(&waiter->locks->lock);
	for (wake(waiter); waiter->asleep; wake(waiter))
		pause_between_wakes(waiter->locks);
	g_mutex_unlock(&waiter->locks->lock);
}

static int acquire(struct waiter *waiter)
{
	struct hmfs_locks *locks = waiter->locks;
	struct hmfs_holder *holder = waiter->holder;
	int err = -EINTR;

	g_mutex_lock(&locks->lock);
	while (err == -EINTR && !waiter->interrupted) {
		const struct hmfs_holder before = *holder;

		waiter->asleep = true;
		g_mutex_unlock(&locks->lock);
		err = hmfs_holder_set(&before, &waiter->claim.range, true);
		g_mutex_lock(&locks->lock);
		waiter->asleep = false;

		/* It was granted to a descriptor that has been replaced. */
		if (holder->writable != before.writable)
			err = -EINTR;
	}
	holder->waiters--;
	if (!err || !holder->file)
		holder->file = waiter->claim.file;
	waiter->holder = NULL;
	g_mutex_unlock(&locks->lock);
	return err;
}

static void *wait_and_reply(void *data)
{
	g_autofree struct waiter *waiter = data;
	struct hmfs_locks *locks = waiter->locks;
	sigset_t signals;
	int err;

	sigemptyset(&signals);
	sigaddset(&signals, WAKE_SIGNAL);
	pthread_sigmask(SIG_UNBLOCK, &signals, NULL);

	fuse_req_interrupt_func(waiter->req, on_interrupt, waiter);
	err = acquire(waiter);
	/* Returns once on_interrupt() has. */
	fuse_req_interrupt_func(waiter->req, NULL, NULL);
	hmfs_reply_status(waiter->req, err);

	g_mutex_lock(&locks->lock);
	g_queue_unlink(&locks->waiters, &waiter->link);
	g_cond_broadcast(&locks->changed);
	g_mutex_unlock(&locks->lock);
	return NULL;
}

static const struct hmfs_holder *blocking_process(
	const struct hmfs_claim *claim)
{
	for (GSList *at = claim->file->inode->holders; at; at = at->next) {
		const struct hmfs_holder *holder = at->data;

		if (holder->kind == HMFS_POSIX &&
		    holder->owner != claim->owner &&
		    hmfs_holder_blocks(holder, &claim->range))
			return holder;
	}
	return NULL;
}

static const struct hmfs_claim *awaited_by(const struct hmfs_locks *locks,
					   uint64_t owner)
{
	for (GList *at = locks->waiters.head; at; at = at->next) {
		const struct waiter *waiter = at->data;

		if (waiter->holder && waiter->claim.owner == owner)
			return &waiter->claim;
	}
	return NULL;
}

/* XFS sees OFD locks, among which it looks for no deadlock. */
static bool would_deadlock(const struct hmfs_locks *locks,
			   const struct hmfs_claim *claim)
{
	const struct hmfs_claim *next = claim;

	if (!locks->waiters.length)
		return false;
	for (int depth = 0; next && depth <= MAX_DEADLOCK_DEPTH; depth++) {
		const struct hmfs_holder *blocker = blocking_process(next);

		if (!blocker)
			return false;
		if (blocker->owner == claim->owner)
			return true;
		next = awaited_by(locks, blocker->owner);
	}
	return false;
}

/* On success, the new thread replies. */
int hmfs_waiter_start(fuse_req_t req, struct hmfs_holder *holder,
		      const struct hmfs_claim *claim)
{
	struct hmfs_locks *locks = hmfs_of(req)->locks;
	struct waiter *waiter;
	pthread_attr_t attr;
	int err;

	if (holder->kind == HMFS_POSIX && would_deadlock(locks, claim))
		return -EDEADLK;

	waiter = g_new(struct waiter, 1);
	*waiter = (struct waiter){
		.locks = locks,
		.link.data = waiter,
		.req = req,
		.holder = holder,
		.claim = *claim,
	};
	pthread_attr_init(&attr);
	pthread_attr_setdetachstate(&attr, PTHREAD_CREATE_DETACHED);
	pthread_attr_setstacksize(&attr, STACK_SIZE);
	err = pthread_create(&waiter->thread, &attr, wait_and_reply, waiter);
	pthread_attr_destroy(&attr);
	if (err) {
		g_free(waiter);
		return -ENOLCK;
	}
	holder->waiters++;
	g_queue_push_tail_link(&locks->waiters, &waiter->link);
	return 0;
}

/* Waiters outlast the request threads only if the connection was aborted. */
void hmfs_waiters_stop(struct hmfs_locks *locks)
{
	while (locks->waiters.length) {
		for (GList *at = locks->waiters.head; at; at = at->next)
			wake(at->data);
		pause_between_wakes(locks);
	}
}
