// SPDX-License-Identifier: GPL-2.0
/* Keeps huge pages ahead of a program that moves through a file. */
#include "daemon/cache.h"
#include "daemon/round.h"

/* A scan may still look back a little. */
#define KEEP_BEHIND 2
/* A slow stream shows no movement while it is within a huge window. */
#define STREAM_PAUSE HMD_SEC
#define RECENTLY (50 * HMD_MSEC)

static bool has_module(const struct hmd_round *round)
{
	return round->scene->daemon->module_fd >= 0;
}

static void fill(struct hmd_round *round, uint64_t run, uint64_t window)
{
	struct hmd_facts facts = hmd_round_facts(round, window);
	struct hmd_job job = {
		.task = HMD_TASK_FILL,
		.window = window,
		.reads = true,
	};

	if (facts.policy == HMD_POLICY_NEVER)
		return;
	if (hmd_is_probe(&facts, run, window))
		job.task = HMD_TASK_FILL_SMALL;
	hmd_round_submit(round, job);
}

/*
 * If the program's own readahead gets to a window first, the window stays
 * small. So the lead is topped up when half of it is used, not when it is out.
 */
static void lead(struct hmd_round *round, const struct hmd_window *head,
		 uint64_t windows, bool note_passing)
{
	uint64_t end = MIN(head->index + 1 + windows, round->span.end);
	/* From a small window, the program's readahead gets to the next first. */
	uint64_t at = head->index + (head->huge ? 1 : 2);

	while (at < end && hmd_cache_begun(round->fd, at))
		at++;
	if (at > head->index + 1 + windows / 2)
		return;

	for (; at < end; at++) {
		if (hmd_cache_begun(round->fd, at))
			continue;
		/* The module reads ahead by itself. */
		if (!has_module(round))
			fill(round, head->run, at);
		if (note_passing)
			hmd_window_set_add(&round->mapping->passing, at);
	}
}

/* Only windows that the scan itself brought in, and has gone past. */
static void drop_behind(struct hmd_round *round, const struct hmd_window *head)
{
	struct hmd_mapping *mapping = round->mapping;
	const struct hmd_window *first = hmd_window_of(mapping->windows, 0);

	for (const struct hmd_window *window = head;
	     window >= first && head->index - window->index <= head->run;
	     window--) {
		struct hmd_job job = {
			.task = HMD_TASK_DROP,
			.window = window->index,
			.address =
				hmd_vma_address(&mapping->vma, window->index),
		};

		if (head->index - window->index > KEEP_BEHIND &&
		    hmd_window_set_has(mapping->passing, window->index) &&
		    hmd_round_submit(round, job))
			hmd_window_set_remove(mapping->passing, window->index);
		if (window == first)
			break;
	}
}

/* A journal is dense too, but each commit would write its whole window. */
static bool is_syncing(const struct hmd_round *round,
		       const struct hmd_window *head)
{
	struct hmd_cachestat behind;

	if (!hmd_vma_storable(&round->mapping->vma) || !head->run ||
	    (!round->modified && round->facts.quiet > RECENTLY))
		return false;
	behind = hmd_cache_stat(round->fd, head->index - 1, 1);
	return behind.dirty + behind.writeback < HMD_WINDOW_PAGES / 2;
}

static void serve_stream(struct hmd_round *round, const struct hmd_window *head)
{
	struct hmd_facts facts = hmd_round_facts(round, head->index);
	struct hmd_verdict ahead;
	bool dropping =
		hmd_round_decided(round, "drop behind", head->index, NULL,
				  hmd_estimate_drop_behind(&facts));
	bool budgeted = round->settings->options.budget != UINT64_MAX;

	facts.syncing = is_syncing(round, head);
	if (!facts.syncing && head->run) {
		round->mapping->stream_at = head->index;
		round->mapping->streaming_until = round->now + STREAM_PAUSE;
	}
	ahead = hmd_estimate_lead(&facts, head->run);
	if (dropping)
		drop_behind(round, head);
	if (hmd_round_decided(round, "fill ahead", head->index, NULL, ahead))
		lead(round, head, ahead.windows, dropping || budgeted);
}

void hmd_serve_streams(struct hmd_round *round)
{
	GArray *windows = round->mapping->windows;

	if (!round->census.frontiers || !hmd_round_inquire(round))
		return;
	for (size_t i = 0; i < windows->len; i++)
		if (hmd_window_of(windows, i)->frontier)
			serve_stream(round, hmd_window_of(windows, i));
}
