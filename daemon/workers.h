/* SPDX-License-Identifier: GPL-2.0 */
/* The queue of work on windows, and the threads that do it. */
#ifndef HMD_WORKERS_H
#define HMD_WORKERS_H

#include <stdatomic.h>

#include "daemon/stand_in.h"
#include "fs/hmfs.h"

/* On whose behalf jobs are done. Counted references, from any thread. */
struct hmd_ticket {
	pid_t pid;
	uint64_t ino;
	struct hmd_placement placement;
	atomic_uint pending;
	/* Jobs that have not started are dropped. */
	atomic_bool cancelled;
};

struct hmd_job {
	enum hmd_folio_task task;
	uint64_t window;
	/* Not 0: afterwards, map the window huge here in the program. */
	uint64_t address;
	/* It waits for the device more than it uses a processor. */
	bool reads;
};

struct hmd_ticket *hmd_ticket_new(pid_t pid, uint64_t ino, int cpu);
void hmd_ticket_cancel_and_put(struct hmd_ticket *ticket);

struct hmd_workers *hmd_workers_new(struct hmfs *fs, unsigned int count);
void hmd_workers_free(struct hmd_workers *workers);

/* False if the window has a job already, or the queue is full. */
bool hmd_workers_submit(struct hmd_workers *workers, struct hmd_ticket *ticket,
			const struct hmd_job *job);

/* Whether the kernel would collapse the mapping at @address in @pid. */
bool hmd_can_collapse(pid_t pid, uint64_t address);

#endif
