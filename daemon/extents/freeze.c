// SPDX-License-Identifier: GPL-2.0
#include "daemon/extents/freeze.h"

#include <pthread.h>
#include <stdint.h>
#include <sys/xattr.h>

#include "kmod/hugemapfs_uapi.h"

/* The kernel has no way to ask. This call waits for a thaw, and then fails. */
void hmd_await_thaw(int dir_fd)
{
	fremovexattr(dir_fd, HUGEMAPFS_PRIVATE_XATTRS "absent");
}

static void *await_thaw(void *dir_fd)
{
	hmd_await_thaw((int)(intptr_t)dir_fd);
	return NULL;
}

bool hmd_seems_frozen(int dir_fd)
{
	struct timespec deadline;
	pthread_t thread;

	if (pthread_create(&thread, NULL, await_thaw, (void *)(intptr_t)dir_fd))
		return true;
	clock_gettime(CLOCK_REALTIME, &deadline);
	deadline.tv_sec++;
	if (!pthread_timedjoin_np(thread, NULL, &deadline))
		return false;
	pthread_detach(thread);
	return true;
}
