/* SPDX-License-Identifier: GPL-2.0 */
/* Reads from a program's page tables which windows it has touched, and how. */
#ifndef HMD_SURVEY_H
#define HMD_SURVEY_H

#include "daemon/proc.h"
#include "daemon/window.h"

/* Windows from @first up to, and without, @end. */
struct hmd_span {
	uint64_t first;
	uint64_t end;
};

/* The windows that @vma covers whole, in a file of @file_size bytes. */
struct hmd_span hmd_vma_span(const struct hmd_vma *vma, uint64_t file_size);

/* Where @window starts, or else the nearer end of @vma. */
uint64_t hmd_vma_address(const struct hmd_vma *vma, uint64_t window);

/* Whether addresses and offsets agree, as a 2 MiB entry requires. */
bool hmd_vma_aligned(const struct hmd_vma *vma);

/*
 * Appends to @windows a struct hmd_window for each window of @span in which
 * anything is mapped. Takes time for each page table, not for the span.
 */
int hmd_survey(pid_t pid, const struct hmd_vma *vma, struct hmd_span span,
	       GArray *windows);

#endif
