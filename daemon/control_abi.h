/* SPDX-License-Identifier: GPL-2.0 */
/*
 * How the hugemap command talks to the daemon: ioctls on the mount's own files
 * and directories. A caller can name only what it was allowed to open, and
 * there is no socket to find, to protect or to leave behind.
 *
 * This interface is private. Both sides ship together.
 */
#ifndef HMD_CONTROL_ABI_H
#define HMD_CONTROL_ABI_H

#include <stdint.h>
#include <sys/ioctl.h>

#include "fs/hmfs.h"

#define HMD_STATUS_MAX_COUNTERS 128

struct hmd_named_counter {
	char name[40];
	uint64_t value;
};

struct hmd_status {
	/* In the daemon's own PID namespace, which @pid_namespace names. */
	int32_t pid;
	uint32_t lower_attrs;
	uint64_t pid_namespace;
	uint32_t policy; /* enum hmd_policy */
	uint32_t workers;
	uint8_t module;
	uint8_t dax;
	uint16_t nr_counters;
	uint32_t unused;
	struct hmd_named_counter counters[HMD_STATUS_MAX_COUNTERS];
};

#define HMD_IOC_STATUS _IOR(HMFS_CONTROL_TYPE, 1, struct hmd_status)

_Static_assert(sizeof(struct hmd_status) <= _IOC_SIZEMASK, "fits an ioctl");

#endif
