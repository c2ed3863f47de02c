/* SPDX-License-Identifier: GPL-2.0 */
#ifndef HMD_CONTROL_H
#define HMD_CONTROL_H

#include "fs/hmfs.h"

/* Serves daemon/control_abi.h. @ctx is the struct hmd_daemon. */
int hmd_control(void *ctx, const struct hmfs_file *file, unsigned int cmd,
		void *arg, const struct hmfs_caller *caller);

#endif
