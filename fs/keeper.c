// SPDX-License-Identifier: GPL-2.0
/*
 * The keeper: a process that shares the descriptors that hold locks.
 *
 * Open files and mappings go on working when the daemon dies. If their locks
 * died with it, a second writer could get in beside the first. So the keeper
 * then holds each lock until its owner has closed and unmapped the file.
 */
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>

#include "fs/lock.h"
#include "fs/users.h"

#define MIN_PAUSE (50 * G_TIME_SPAN_MILLISECOND)
#define MAX_PAUSE G_TIME_SPAN_SECOND
/* Looking at large processes may take one part in so many of the time. */
#define PAUSE_PER_WORK 20

struct kept {
	struct hmfs_keeper_message about;
	int fd;
};

static void kept_free(void *data)
{
	struct kept *kept = data;

	close(kept->fd);
	g_free(kept);
}

/* Returns false once the daemon has gone, and all that it sent has been read. */
static bool receive(GHashTable *slots)
{
	union hmfs_fd_control control;
	struct kept kept;
	struct iovec data = { &kept.about, sizeof(kept.about) };
	struct msghdr header = {
		.msg_iov = &data,
		.msg_iovlen = 1,
		.msg_control = &control,
		.msg_controllen = sizeof(control),
	};

	if (TEMP_FAILURE_RETRY(recvmsg(STDIN_FILENO, &header, 0)) <= 0)
		return false;
	if (!CMSG_FIRSTHDR(&header)) {
		g_hash_table_remove(slots, GINT_TO_POINTER(kept.about.slot));
		return true;
	}
	memcpy(&kept.fd, CMSG_DATA(&control.head), sizeof(kept.fd));
	g_hash_table_insert(slots, GINT_TO_POINTER(kept.about.slot),
			    g_memdup2(&kept, sizeof(kept)));
	return true;
}

static gboolean is_abandoned(void *slot, void *data, void *users)
{
	struct hmfs_keeper_message *about = &((struct kept *)data)->about;

	/* An owner that cannot be seen may write for as long as the mount lasts. */
	if (!about->pid || hmfs_users_include(users, about->pid, about->ino))
		return false;
	if (about->kind == HMFS_POSIX)
		return true;

	/* The others go with the open file, to whoever inherits or receives it. */
	about->pid = hmfs_users_find(users, about->ino);
	return !about->pid;
}

/* From then on, the device's number may be that of a new mount. */
static bool mount_has_gone(void)
{
	char byte;

	return pread(HMFS_SIGN_OF_LIFE_FD, &byte, 1, 0) < 0 && errno == ENODEV;
}

static void release_abandoned(GHashTable *slots, dev_t dev, uint64_t mount_time)
{
	struct hmfs_users *users = hmfs_users_new(dev, mount_time);

	if (mount_has_gone())
		g_hash_table_remove_all(slots);
	g_hash_table_foreach_remove(slots, is_abandoned, users);
	hmfs_users_free(users);
}

/* What ends the daemon must not end this process too. */
static void stand_apart(void)
{
	prctl(PR_SET_NAME, HMFS_KEEPER_NAME);
	setsid();
	g_file_set_contents_full("/proc/self/oom_score_adj", "-1000", -1,
				 G_FILE_SET_CONTENTS_NONE, 0, NULL);
}

int hmfs_keeper_main(const char *device)
{
	g_autoptr(GHashTable) slots =
		g_hash_table_new_full(NULL, NULL, NULL, kept_free);
	dev_t dev = hmfs_parse_device(device, 10);
	uint64_t mount_time = hmfs_start_time(getppid());
	gint64 pause = 0;

	stand_apart();
	while (receive(slots))
		;

	for (;;) {
		gint64 began = g_get_monotonic_time();

		release_abandoned(slots, dev, mount_time);
		if (!g_hash_table_size(slots))
			return EXIT_SUCCESS;
		/* A daemon that is ending waits to hear whether we stay. */
		if (!pause)
			send(STDIN_FILENO, "", 1, MSG_NOSIGNAL);
		pause = (g_get_monotonic_time() - began) * PAUSE_PER_WORK;
		pause = CLAMP(pause, MIN_PAUSE, MAX_PAUSE);
		g_usleep(pause);
	}
}
