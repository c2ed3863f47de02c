/* SPDX-License-Identifier: GPL-2.0 */
/* One mapping that is being watched. Under the tracker's scene lock. */
#ifndef HMD_MAPPING_H
#define HMD_MAPPING_H

#include "daemon/control_abi.h"
#include "daemon/program.h"
#include "daemon/survey.h"

/* How soon the first stores to huge windows are noticed. */
#define HMD_STORES_WATCH (10 * HMD_MSEC)

struct hmd_writeback {
	uint64_t dirty_bytes;
	uint64_t next_check;
	/* The windows written last time have stayed clean. */
	bool trusted;
};

struct hmd_mapping {
	struct hmd_program *program;
	struct hmd_vma vma;
	bool advice_known;
	/* NULL until the first survey. */
	struct hmd_file *file;
	/* NULL while it has no jobs. */
	struct hmd_ticket *ticket;

	/* From the last survey. */
	GArray *windows;
	struct hmd_census census;
	struct hmd_activity activity;
	uint64_t modified_at;
	unsigned int settings_version;

	/* When hmd_mapping_tend() wants to be called. */
	uint64_t due;
	struct hmd_pace survey_pace;
	uint64_t survey_cost;
	/* Survey it again even if the program has not faulted. */
	bool unsettled;
	/* It is misaligned or on DAX, so nothing here can help it. */
	bool ignored;
	/* Shared, writable and unlinked, as those of a heap are. */
	bool in_heap;

	/* How many windows it has gone through in order. */
	uint64_t streamed;
	/* The window that a stream last left, and until when it counts as alive. */
	uint64_t behind_stream;
	uint64_t streaming_until;
	bool read_densely;

	/* Promoted and left unmapped, and how many such have come back. */
	GHashTable *awaited;
	uint64_t reused;
	struct hmd_activity at_start;
	/* Brought in for a scan, and so fit to drop behind it. */
	GHashTable *passing;
	/* Eager filling has dealt with the windows before this one. */
	uint64_t filled_to;

	/* Split in order to see how densely they are stored to. */
	GHashTable *sample;
	uint64_t sampled_at;
	unsigned int suspicion;
	unsigned int dense_verdicts;
	uint64_t sparse_votes;
	uint64_t demoted_to;

	struct hmd_writeback writeback;
};

struct hmd_mapping *hmd_mapping_new(struct hmd_program *program,
				    const struct hmd_vma *vma);
void hmd_mapping_free(void *data);
void hmd_mapping_reshape(struct hmd_mapping *mapping,
			 const struct hmd_vma *vma);

/* Surveys it if that is due, orders the work that follows, and sets its pace. */
void hmd_mapping_tend(struct hmd_mapping *mapping,
		      const struct hmd_settings *settings, uint64_t now);

/* Says whether the window in @explanation would be promoted now, and why. */
int hmd_mapping_explain(struct hmd_mapping *mapping,
			struct hmd_explanation *explanation);

#endif
