/* SPDX-License-Identifier: GPL-2.0 */
/* The daemon's side of hugemapfs.ko. */
#ifndef HMD_MODULE_H
#define HMD_MODULE_H

#include "daemon/options.h"
#include "kmod/hugemapfs_uapi.h"

/* Loads the module if it is installed, and returns a control descriptor. */
int hmd_module_open(void);

int hmd_module_set_policy(int control_fd, enum hmd_policy policy);

/* Stacks the module on @fuse_fd, and returns the new, detached mount. */
int hmd_module_stack(int control_fd, int fuse_fd, int lower_fd,
		     const char *source, unsigned int mount_attrs);

#endif
