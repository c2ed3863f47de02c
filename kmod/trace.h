/* SPDX-License-Identifier: GPL-2.0 */
/* Tracepoints.  Each names XFS's device and inode, as XFS's own events do. */
#undef TRACE_SYSTEM
#define TRACE_SYSTEM hugemapfs

#if !defined(HUGEMAPFS_TRACE_H) || defined(TRACE_HEADER_MULTI_READ)
#define HUGEMAPFS_TRACE_H

#include <linux/fs.h>
#include <linux/tracepoint.h>

#include "hugemapfs_uapi.h"

/* clang-format off */
#define HUGEMAPFS_TRACE_ENUM(name, description) \
	TRACE_DEFINE_ENUM(HUGEMAPFS_COUNTER_##name);
HUGEMAPFS_COUNTERS(HUGEMAPFS_TRACE_ENUM)

#define HUGEMAPFS_TRACE_NAME(name, description) \
	{ HUGEMAPFS_COUNTER_##name, #name },

DECLARE_EVENT_CLASS(hugemapfs_decision,
	TP_PROTO(const struct inode *inode, pgoff_t index, int outcome),
	TP_ARGS(inode, index, outcome),
	TP_STRUCT__entry(
		__field(u64, ino)
		__field(pgoff_t, index)
		__field(dev_t, dev)
		__field(int, outcome)
	),
	TP_fast_assign(
		__entry->ino = inode->i_ino;
		__entry->index = index;
		__entry->dev = inode->i_sb->s_dev;
		__entry->outcome = outcome;
	),
	TP_printk("dev %d:%d ino 0x%llx index 0x%lx %s",
		  MAJOR(__entry->dev), MINOR(__entry->dev), __entry->ino,
		  __entry->index,
		  __print_symbolic(__entry->outcome,
				   HUGEMAPFS_COUNTERS(HUGEMAPFS_TRACE_NAME)
				   { HUGEMAPFS_MAX_COUNTERS, "none" }))
);

/* A fault was served: faults_2m, or the reason for the fallback. */
DEFINE_EVENT(hugemapfs_decision, hugemapfs_fault,
	TP_PROTO(const struct inode *inode, pgoff_t index, int outcome),
	TP_ARGS(inode, index, outcome));

/* A window was read, read ahead, copied or written back. */
DEFINE_EVENT(hugemapfs_decision, hugemapfs_window,
	TP_PROTO(const struct inode *inode, pgoff_t index, int outcome),
	TP_ARGS(inode, index, outcome));
/* clang-format on */

#endif /* HUGEMAPFS_TRACE_H */

#undef TRACE_INCLUDE_PATH
#define TRACE_INCLUDE_PATH .
#define TRACE_INCLUDE_FILE trace
#include <trace/define_trace.h>
