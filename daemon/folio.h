/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Changes the folios of one window, through a mapping that lasts for the call.
 * The memory is charged to the calling process. Nothing here takes a lock or
 * allocates in user space, so a forked child may call it.
 */
#ifndef HMD_FOLIO_H
#define HMD_FOLIO_H

#include <stdint.h>

enum hmd_folio_task {
	/* Read an uncached window as one folio. -EEXIST if it is begun. */
	HMD_FOLIO_FILL,
	/* Make the window one folio, whatever is cached of it. */
	HMD_FOLIO_PROMOTE,
};

int hmd_folio_run(enum hmd_folio_task task, int fd, uint64_t window);

#endif
