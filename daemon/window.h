/* SPDX-License-Identifier: GPL-2.0 */
/* What one survey after another shows of the windows of a mapping. Pure. */
#ifndef HMD_WINDOW_H
#define HMD_WINDOW_H

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

struct hmd_window {
	uint64_t index;

	/* From the last survey. Pages mapped, and in how many pieces. */
	uint16_t present;
	uint16_t patches;
	bool huge : 1;
	/* It holds private copies, so it can never be one page again. */
	bool copied : 1;

	/* From hmd_windows_follow(). More is mapped than last time. */
	bool fresh : 1;
	/* It was seen nearly full while it was small. */
	bool dense : 1;
	/* The last window of a stream, and that stream has just moved. */
	bool frontier : 1;
	/* How many windows the program went through in full to get here. */
	uint16_t run;

	/* Kept for the user of the array. */
	uint8_t attempts;
	uint64_t retry_at;
};

/* Over all the touched windows of a mapping. */
struct hmd_census {
	uint64_t touched;
	uint64_t huge;
	uint64_t fresh;
	uint64_t newly_huge;
	uint64_t frontiers;
};

static inline struct hmd_window *hmd_window_of(GArray *windows, size_t i)
{
	return &g_array_index(windows, struct hmd_window, i);
}

/*
 * Carries what is known of the windows in @before over to those in @after.
 * Both are in file order. With @trusting, any touch extends a run.
 */
struct hmd_census hmd_windows_follow(GArray *before, GArray *after,
				     bool trusting);

#endif
