/* SPDX-License-Identifier: GPL-2.0 */
/* A frozen volume must stay readable, as that is what it is frozen for. */
#ifndef HMD_EXTENTS_FREEZE_H
#define HMD_EXTENTS_FREEZE_H

#include <stdbool.h>

void hmd_await_thaw(int dir_fd);

/* Takes a second to say yes. */
bool hmd_seems_frozen(int dir_fd);

#endif
