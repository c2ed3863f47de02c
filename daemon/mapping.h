/* SPDX-License-Identifier: GPL-2.0 */
/* One mapping that is being watched. Tracker thread only. */
#ifndef HMD_MAPPING_H
#define HMD_MAPPING_H

#include "daemon/program.h"
#include "daemon/survey.h"

struct hmd_mapping {
	struct hmd_program *program;
	struct hmd_vma vma;
	/* The touched windows, from the last survey. */
	GArray *windows;
	/* NULL until its first job. */
	struct hmd_ticket *ticket;

	/* Eager filling has dealt with the windows before this one. */
	uint64_t filled_to;

	struct hmd_pace pace;
	uint64_t faults_at_survey;
	/* Work is outstanding, so look again even if nothing has faulted. */
	bool unsettled;
};

struct hmd_mapping *hmd_mapping_new(struct hmd_program *program,
				    const struct hmd_vma *vma);
void hmd_mapping_free(void *data);
void hmd_mapping_reshape(struct hmd_mapping *mapping,
			 const struct hmd_vma *vma);

/* Surveys it, orders the work that follows, and sets its pace. */
void hmd_mapping_tend(struct hmd_mapping *mapping, uint64_t now);

#endif
