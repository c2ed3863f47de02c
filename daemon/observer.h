/* SPDX-License-Identifier: GPL-2.0 */
/* Passes what the filesystem reports to the parts of the daemon that care. */
#ifndef HMD_OBSERVER_H
#define HMD_OBSERVER_H

#include "daemon/daemon.h"

struct hmfs_observer hmd_observer(struct hmd_daemon *daemon);

#endif
