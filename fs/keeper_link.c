// SPDX-License-Identifier: GPL-2.0
/* The daemon's side of the keeper, which starts with the mount's first lock. */
#include <string.h>
#include <sys/sysmacros.h>
#include <sys/wait.h>

#include "fs/lock.h"

/* Once this returns, the descriptor stays open even if the daemon dies. */
static int tell(const struct hmfs_locks *locks,
		const struct hmfs_holder *holder, bool with_fd)
{
	struct hmfs_keeper_message message;
	union hmfs_fd_control control = {
		.head = { .cmsg_len = CMSG_LEN(sizeof(int)),
			  .cmsg_level = SOL_SOCKET,
			  .cmsg_type = SCM_RIGHTS },
	};
	struct iovec data = { &message, sizeof(message) };
	const struct msghdr header = {
		.msg_iov = &data,
		.msg_iovlen = 1,
		.msg_control = &control,
		.msg_controllen = with_fd ? sizeof(control) : 0,
	};

	memset(&message, 0, sizeof(message));
	message.ino = holder->inode->ino;
	message.slot = holder->fd;
	message.pid = holder->pid;
	message.kind = holder->kind;
	memcpy(CMSG_DATA(&control.head), &holder->fd, sizeof(int));
	return TEMP_FAILURE_RETRY(sendmsg(locks->keeper_socket, &header,
					  MSG_NOSIGNAL)) < 0 ?
		       -errno :
		       0;
}

static int spawn(struct hmfs_locks *locks)
{
	g_autofree char *device =
		g_strdup_printf("%u:%u", major(locks->dev), minor(locks->dev));
	g_autofree char *path =
		g_strdup_printf("/sys/class/bdi/%s/read_ahead_kb", device);
	hmfs_autoclose int sign_of_life = open(path, O_RDONLY | O_CLOEXEC);
	const char *argv[] = { "/proc/self/exe", HMFS_KEEPER_NAME, device,
			       NULL };
	const GSpawnFlags flags =
		G_SPAWN_FILE_AND_ARGV_ZERO | G_SPAWN_DO_NOT_REAP_CHILD |
		G_SPAWN_STDOUT_TO_DEV_NULL | G_SPAWN_STDERR_TO_DEV_NULL;
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends))
		return -errno;
	if (!g_spawn_async_with_pipes_and_fds(
		    NULL, argv, NULL, flags, NULL, NULL, ends[1], -1, -1,
		    &sign_of_life, &(int){ HMFS_SIGN_OF_LIFE_FD },
		    sign_of_life >= 0, &locks->keeper, NULL, NULL, NULL, NULL))
		hmfs_close(&ends[0]);
	close(ends[1]);
	locks->keeper_socket = ends[0];
	return ends[0] < 0 ? -ECHILD : 0;
}

static void reap(struct hmfs_locks *locks)
{
	if (locks->keeper_socket < 0)
		return;
	hmfs_close(&locks->keeper_socket);
	waitpid(locks->keeper, NULL, 0);
}

/* Starts the first keeper, or the successor of one that was killed. */
static int start(struct hmfs_locks *locks)
{
	GHashTableIter iter;
	void *holder;
	int err;

	reap(locks);
	err = spawn(locks);
	g_hash_table_iter_init(&iter, locks->holders);
	while (!err && g_hash_table_iter_next(&iter, &holder, NULL))
		err = tell(locks, holder, true);
	return err;
}

int hmfs_keeper_share(struct hmfs_locks *locks,
		      const struct hmfs_holder *holder)
{
	int err = locks->keeper_socket < 0 ? -EPIPE : tell(locks, holder, true);

	if (err == -EPIPE || err == -ECONNRESET)
		err = start(locks) ?: tell(locks, holder, true);
	return err ? -ENOLCK : 0;
}

void hmfs_keeper_unshare(struct hmfs_locks *locks,
			 const struct hmfs_holder *holder)
{
	tell(locks, holder, false);
}

/* Waits for the keeper's end, unless it answers that it has locks to keep. */
void hmfs_keeper_leave(struct hmfs_locks *locks)
{
	char staying;

	if (locks->keeper_socket < 0)
		return;
	shutdown(locks->keeper_socket, SHUT_WR);
	if (recv(locks->keeper_socket, &staying, 1, 0) == 1)
		hmfs_close(&locks->keeper_socket);
	reap(locks);
}
