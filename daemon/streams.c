// SPDX-License-Identifier: GPL-2.0
/* Keeps huge pages ahead of a program that moves through a file. */
#include "daemon/cache.h"
#include "daemon/round.h"

/* A scan may still look back a little. */
#define KEEP_BEHIND 2
/* A slow stream shows no movement while it is within a huge window. */
#define STREAM_PAUSE HMD_SEC
#define LONG_READ 4
#define RECENTLY (50 * HMD_MSEC)

struct stream {
	const struct hmd_window *head;
	uint64_t run;
	/* 1 forwards, -1 backwards. */
	int64_t step;
};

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

static bool is_being_stored_to(const struct hmd_round *round)
{
	return hmd_vma_storable(&round->mapping->vma) &&
	       (round->modified || round->facts.quiet <= RECENTLY);
}

/* The index of the window that lies so far ahead of a stream. */
static uint64_t ahead_of(const struct stream *stream, int64_t distance)
{
	return stream->head->index + stream->step * distance;
}

/*
 * The module reads ahead by itself. After MADV_HUGEPAGE so does XFS, though not
 * far; and if it meets a window of ours, it reads the next in 4 KiB folios. A long
 * read can afford that now and then, but a store to each of them is a fault.
 */
static bool kernel_leads(const struct hmd_round *round,
			 const struct stream *stream)
{
	unsigned int advice =
		round->facts.advice & (HMD_ADVICE_HUGE | HMD_ADVICE_RANDOM);

	return round->scene->daemon->module_fd >= 0 ||
	       (advice == HMD_ADVICE_HUGE && stream->head->huge &&
		(is_being_stored_to(round) || stream->run < LONG_READ));
}

/*
 * If the program's own readahead gets to a window first, the window stays
 * small. So the lead is topped up when half of it is used, not when it is out.
 */
static void lead(struct hmd_round *round, const struct stream *stream,
		 uint64_t windows, bool note_passing)
{
	uint64_t head = stream->head->index;
	int64_t last =
		MIN(windows, stream->step > 0 ? round->span.end - 1 - head :
						head - round->span.first);
	/* From a small window, the program's readahead gets to the next first. */
	int64_t distance = stream->head->huge ? 1 : 2;
	bool filling = !kernel_leads(round, stream);

	while (distance <= last &&
	       hmd_cache_begun(round->fd, ahead_of(stream, distance)))
		distance++;
	if ((uint64_t)distance > 1 + windows / 2)
		return;

	for (; distance <= last; distance++) {
		uint64_t at = ahead_of(stream, distance);

		if (hmd_cache_begun(round->fd, at))
			continue;
		if (filling)
			fill(round, stream->run + distance, at);
		if (note_passing)
			hmd_window_set_add(&round->mapping->passing, at);
	}
}

/* Only windows that the scan itself brought in, and has gone past. */
static void drop_behind(struct hmd_round *round, const struct stream *stream)
{
	struct hmd_mapping *mapping = round->mapping;
	const struct hmd_window *first = hmd_window_of(mapping->windows, 0);

	for (int64_t i = stream->head - first;
	     i >= 0 && i < mapping->windows->len; i -= stream->step) {
		uint64_t index = first[i].index;
		uint64_t behind = (stream->head->index - index) * stream->step;
		struct hmd_job job = {
			.task = HMD_TASK_DROP,
			.window = index,
			.address = hmd_vma_address(&mapping->vma, index),
		};

		if (behind > stream->run)
			break;
		if (behind > KEEP_BEHIND &&
		    hmd_window_set_has(mapping->passing, index) &&
		    hmd_round_submit(round, job))
			hmd_window_set_remove(mapping->passing, index);
	}
}

/* A journal is dense too, but each commit would write its whole window. */
static bool is_syncing(const struct hmd_round *round,
		       const struct stream *stream)
{
	struct hmd_cachestat behind;

	if (!is_being_stored_to(round) || !stream->run)
		return false;
	behind = hmd_cache_stat(round->fd, ahead_of(stream, -1), 1);
	return behind.dirty + behind.writeback < HMD_WINDOW_PAGES / 2;
}

static void serve_stream(struct hmd_round *round, struct stream stream)
{
	uint64_t head = stream.head->index;
	struct hmd_facts facts = hmd_round_facts(round, head);
	struct hmd_verdict ahead;
	bool dropping = hmd_round_decided(round, "drop behind", head, NULL,
					  hmd_estimate_drop_behind(&facts));
	bool budgeted = round->settings->options.budget != UINT64_MAX;

	facts.syncing = is_syncing(round, &stream);
	if (!facts.syncing && stream.run) {
		round->mapping->behind_stream = ahead_of(&stream, -1);
		round->mapping->streaming_until = round->now + STREAM_PAUSE;
	}
	ahead = hmd_estimate_lead(&facts, stream.run);
	round->streaming |= ahead.reason != HMD_REASON_advice &&
			    ahead.reason != HMD_REASON_policy;
	if (dropping)
		drop_behind(round, &stream);
	if (hmd_round_decided(round, "fill ahead", head, NULL, ahead))
		lead(round, &stream, ahead.windows, dropping || budgeted);
}

void hmd_serve_streams(struct hmd_round *round)
{
	GArray *windows = round->mapping->windows;

	if (!round->census.frontiers || !hmd_round_inquire(round))
		return;
	for (size_t i = 0; i < windows->len; i++) {
		const struct hmd_window *head = hmd_window_of(windows, i);

		if (head->frontier)
			serve_stream(round,
				     (struct stream){ head, head->run, 1 });
		if (head->back_frontier)
			serve_stream(round, (struct stream){
						    head, head->back_run, -1 });
	}
}
