/* SPDX-License-Identifier: GPL-2.0 */
/* A thread that visits files, each at its own time. Times are nanoseconds. */
#ifndef HMD_EXTENTS_AGENDA_H
#define HMD_EXTENTS_AGENDA_H

#include "daemon/extents/lease.h"

/* All but @id is the visitor's, and starts as 0. */
struct hmd_visit {
	struct hmd_inode_id id;
	/* Until the next visit. */
	uint64_t interval;
	/* Nothing hastens the next visit to before this time. */
	uint64_t not_before;
	/* How far the file had come at the last one. */
	uint64_t progress;
};

/* Runs with no lock held. Returns whether to come again. */
typedef bool hmd_visitor(void *ctx, struct hmd_visit *visit);

struct hmd_agenda *hmd_agenda_new(const char *name, hmd_visitor *visitor,
				  void *ctx);

/* Stops the thread, and with @last_round then visits each file once more. */
void hmd_agenda_free(struct hmd_agenda *agenda, bool last_round);

/* Has the file visited within @delay. */
void hmd_agenda_add(struct hmd_agenda *agenda, struct hmd_inode_id id,
		    uint64_t delay);

/* The same if it is on the agenda, and its interval starts again from 0. */
void hmd_agenda_hasten(struct hmd_agenda *agenda, uint64_t ino, uint64_t delay);

#endif
