// SPDX-License-Identifier: GPL-2.0
/* Preloaded into the daemon, makes the kernel seem to lack FUSE passthrough. */
#include <stdint.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <linux/fuse.h>

#define PASSTHROUGH_IN_FLAGS2 (1U << (37 - 32))

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
ssize_t read(int fd, void *buffer, size_t size)
{
	ssize_t got = syscall(SYS_read, fd, buffer, size);
	struct {
		struct fuse_in_header header;
		struct fuse_init_in init;
	} *request = buffer;

	if (got == sizeof(*request) && request->header.len == got &&
	    request->header.opcode == FUSE_INIT)
		request->init.flags2 &= ~PASSTHROUGH_IN_FLAGS2;
	return got;
}
