/* SPDX-License-Identifier: GPL-2.0 */
/* A process that maps files of the mount, or soon may. Under the tracker's scene lock. */
#ifndef HMD_PROGRAM_H
#define HMD_PROGRAM_H

#include "daemon/daemon.h"
#include "daemon/machine.h"
#include "daemon/pace.h"
#include "daemon/proc.h"
#include "daemon/workers.h"

struct hmd_mapping;

/* What all programs and mappings share. */
struct hmd_scene {
	struct hmd_daemon *daemon;
	struct hmd_machine machine;
	/* The time allowed for looking is divided among these. */
	unsigned int nr_programs;
	unsigned int nr_mappings;

	/* Touched in shared, writable mappings: a bound on what they dirty. */
	uint64_t storable_windows;
	uint64_t dirty_bytes;
	/* On the way down from dirty_high to dirty_low. */
	bool writing;
};

struct hmd_program {
	struct hmd_scene *scene;
	pid_t pid;
	struct hmd_activity activity;

	/* struct hmd_mapping, in address order. */
	GPtrArray *mappings;
	/* For reading the list of mappings again. */
	struct hmd_pace pace;
	uint64_t listing_cost;
	uint64_t faults_at_listing;
	/* Until then it is watched even without a mapping. */
	uint64_t suspect_until;

	uint64_t advice_read_at;
	uint64_t advice_cost;
	uint64_t room_valid_until;
	uint64_t cache_room;

	struct hmd_heap_facts heap;
	/* Its user time when those counts began. */
	uint64_t heap_since;
};

struct hmd_program *hmd_program_new(struct hmd_scene *scene, pid_t pid);
void hmd_program_free(struct hmd_program *program);

/* It has just opened or sized a file, so a mapping may follow at once. */
void hmd_program_suspect(struct hmd_program *program, uint64_t now);

/* Does what is due. Returns when to call again, or 0 to stop watching. */
uint64_t hmd_program_tend(struct hmd_program *program, uint64_t now);

/* Brings the advice of all its mappings up to date if @asker's is not, or fails. */
int hmd_program_refresh_advice(struct hmd_mapping *asker, uint64_t now);

/* How long that may go on failing, to save time. */
uint64_t hmd_program_advice_delay(const struct hmd_program *program);

uint64_t hmd_program_cache_room(struct hmd_program *program, uint64_t now);

/* Should its heap have huge pages from now on? */
bool hmd_program_judge_heap(struct hmd_program *program, uint64_t now);

#endif
