// SPDX-License-Identifier: GPL-2.0
/*
 * Preloaded, this gives every file mapping of an unmodified program one piece
 * of advice, ADVICE. It stands for a program that was changed to do so.
 */
#undef _FILE_OFFSET_BITS /* It would rename mmap to mmap64. */

#include <err.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

void *mmap(void *addr, size_t len, int prot, int flags, int fd, off_t offset)
{
	void *map =
		(void *)syscall(SYS_mmap, addr, len, prot, flags, fd, offset);

	if (map != MAP_FAILED && !(flags & MAP_ANONYMOUS) &&
	    madvise(map, len, ADVICE))
		err(EXIT_FAILURE, "madvise");
	return map;
}

extern typeof(mmap64) mmap64 __attribute__((alias("mmap")));
