// SPDX-License-Identifier: GPL-2.0
#include "daemon/sweep.h"

#include <stdlib.h>

#include "daemon/proc.h"

/* The time between two sweeps, as a multiple of the cost of one. */
#define SPACING 500
#define NEWCOMERS_AT_MOST_EVERY (50 * HMD_MSEC)
#define EVERYONE_AT_MOST_EVERY HMD_SEC

void hmd_sweep_init(struct hmd_sweep *sweep)
{
	*sweep = (struct hmd_sweep){ .faults = g_hash_table_new(NULL, NULL) };
}

void hmd_sweep_clear(struct hmd_sweep *sweep)
{
	g_hash_table_unref(sweep->faults);
}

static void visit(struct hmd_sweep *sweep, bool everyone,
		  void (*examine)(void *ctx, pid_t pid), void *ctx)
{
	g_autoptr(GHashTable) known = sweep->faults;
	g_autoptr(GDir) proc = g_dir_open("/proc", 0, NULL);
	const char *name;

	sweep->faults = g_hash_table_new(NULL, NULL);
	while (proc && (name = g_dir_read_name(proc))) {
		pid_t pid = (pid_t)strtol(name, NULL, 10);
		struct hmd_activity activity;
		void *faults = NULL;
		bool seen;

		if (!pid)
			continue;
		seen = g_hash_table_lookup_extended(known, GINT_TO_POINTER(pid),
						    NULL, &faults);
		if ((everyone || !seen) && !hmd_proc_activity(pid, &activity) &&
		    activity.faults != GPOINTER_TO_SIZE(faults)) {
			faults = GSIZE_TO_POINTER(activity.faults);
			examine(ctx, pid);
		}
		g_hash_table_insert(sweep->faults, GINT_TO_POINTER(pid),
				    faults);
	}
}

/*
 * An unusually dear sweep, such as the first, must not put the next one off
 * for long, so the interval only ever doubles.
 */
static void reschedule(struct hmd_pace *pace, uint64_t now, uint64_t cost,
		       uint64_t shortest)
{
	hmd_pace_set(pace, now,
		     MAX(shortest, MIN(cost * SPACING, pace->interval * 2)));
}

uint64_t hmd_sweep_run(struct hmd_sweep *sweep, uint64_t now,
		       void (*examine)(void *ctx, pid_t pid), void *ctx)
{
	bool everyone = sweep->everyone.due <= now;

	if (everyone || sweep->newcomers.due <= now) {
		uint64_t started = hmd_pace_meter();
		uint64_t cost;

		visit(sweep, everyone, examine, ctx);
		cost = hmd_pace_meter() - started;
		if (everyone) {
			sweep->completed_at = now;
			reschedule(&sweep->everyone, now, cost,
				   EVERYONE_AT_MOST_EVERY);
			cost = 0;
		}
		reschedule(&sweep->newcomers, now, cost,
			   NEWCOMERS_AT_MOST_EVERY);
	}
	return MIN(sweep->everyone.due, sweep->newcomers.due);
}
