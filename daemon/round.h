/* SPDX-License-Identifier: GPL-2.0 */
/* One survey of a mapping, and the work that follows from it. */
#ifndef HMD_ROUND_H
#define HMD_ROUND_H

#include "daemon/mapping.h"

struct hmd_round {
	struct hmd_mapping *mapping;
	struct hmd_scene *scene;
	const struct hmd_settings *settings;
	uint64_t now;

	/* The lower file. */
	int fd;
	uint64_t modified_at;
	bool modified;
	bool unlinked;
	GArray *segments;

	struct hmd_span span;
	struct hmd_census census;
	/* Before the profiles, and before hmd_round_inquire(). */
	struct hmd_facts facts;
	bool inquired;

	unsigned int submitted;
	/* A stream is being served, or soon may be. */
	bool streaming;
	/* Not 0: come back this soon, whether or not the program faults. */
	uint64_t revisit;
};

/*
 * Adds the facts that are dear to get: advice, memory and the device's speed.
 * False if the program has changed under us, and nothing should be decided.
 */
bool hmd_round_inquire(struct hmd_round *round);

/* The facts as they hold for @window, under the profiles. */
struct hmd_facts hmd_round_facts(const struct hmd_round *round,
				 uint64_t window);

struct hmd_window_facts hmd_round_window_facts(const struct hmd_round *round,
					       const struct hmd_window *window);

/* False if it was not queued. Then a later round will come to it again. */
bool hmd_round_submit(struct hmd_round *round, struct hmd_job job);
bool hmd_round_backlogged(const struct hmd_round *round);

void hmd_round_revisit(struct hmd_round *round, uint64_t within);

/* Time alone may change a verdict, so look again some time. */
static inline void hmd_round_wait(struct hmd_round *round)
{
	hmd_round_revisit(round, UINT64_MAX);
}

/* Logs a decision, at the most verbose level, and returns its yes or no. */
bool hmd_round_decided(const struct hmd_round *round, const char *question,
		       uint64_t window, const struct hmd_window_facts *facts,
		       struct hmd_verdict verdict);

/* The steps of a round, in order. */
void hmd_watch_heap(struct hmd_round *round);
void hmd_serve_streams(struct hmd_round *round);
void hmd_judge_stores(struct hmd_round *round);
void hmd_demote(struct hmd_round *round);
void hmd_promote(struct hmd_round *round);
void hmd_write_back(struct hmd_round *round);

#endif
