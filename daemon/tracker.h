/* SPDX-License-Identifier: GPL-2.0 */
/*
 * FUSE is never told of an mmap, so a thread watches /proc for them: closely
 * in programs that have just opened a large file, and now and then in all the
 * others. It sleeps while nothing is open or mapped.
 */
#ifndef HMD_TRACKER_H
#define HMD_TRACKER_H

#include "daemon/daemon.h"

struct hmd_tracker *hmd_tracker_new(struct hmd_daemon *daemon);
/* Once the daemon knows its filesystem and device. */
void hmd_tracker_start(struct hmd_tracker *tracker);
void hmd_tracker_free(struct hmd_tracker *tracker);

/* From request threads. These never wait for the tracker's work. */
void hmd_tracker_opened(struct hmd_tracker *tracker,
			const struct hmfs_file *file, int flags, pid_t tid);
void hmd_tracker_resized(struct hmd_tracker *tracker,
			 const struct hmfs_file *file, pid_t tid);
void hmd_tracker_closed(struct hmd_tracker *tracker, uint64_t ino);

#endif
