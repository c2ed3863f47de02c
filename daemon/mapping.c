// SPDX-License-Identifier: GPL-2.0
#include "daemon/mapping.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "daemon/cache.h"
#include "daemon/counters.h"

#define MAX_PENDING 256
#define MIN_LEAD 4
#define MAX_LEAD 128
#define FIRST_RETRY (20 * HMD_MSEC)
#define MAX_RETRY_DOUBLINGS 12
/* The time between two surveys, as a multiple of the cost of one. */
#define BUSY_SPACING 10
#define IDLE_SPACING 300

/* One survey, and what follows from it. */
struct round {
	struct hmd_mapping *mapping;
	uint64_t now;
	int fd;
	bool sparse;
	struct hmd_span span;
	struct hmd_census census;
	unsigned int submitted;
};

static GArray *new_windows(void)
{
	return g_array_new(FALSE, FALSE, sizeof(struct hmd_window));
}

struct hmd_mapping *hmd_mapping_new(struct hmd_program *program,
				    const struct hmd_vma *vma)
{
	struct hmd_mapping *mapping = g_new0(struct hmd_mapping, 1);

	mapping->program = program;
	mapping->vma = *vma;
	mapping->windows = new_windows();
	program->scene->nr_mappings++;
	hmd_count(mappings_found, 1);
	return mapping;
}

void hmd_mapping_free(void *data)
{
	struct hmd_mapping *mapping = data;

	mapping->program->scene->nr_mappings--;
	g_clear_pointer(&mapping->ticket, hmd_ticket_cancel_and_put);
	g_array_unref(mapping->windows);
	g_free(mapping);
}

void hmd_mapping_reshape(struct hmd_mapping *mapping, const struct hmd_vma *vma)
{
	/* Advice for a part of a mapping splits it. */
	if (vma->end < mapping->vma.end)
		mapping->program->advice_valid_until = 0;
	mapping->vma.end = vma->end;
	mapping->vma.writable = vma->writable;
}

static bool submit(struct round *round, const struct hmd_job *job)
{
	struct hmd_mapping *mapping = round->mapping;
	struct hmd_program *program = mapping->program;

	if (!mapping->ticket)
		mapping->ticket = hmd_ticket_new(program->pid, mapping->vma.ino,
						 program->activity.cpu);
	if (mapping->ticket->pending >= MAX_PENDING ||
	    !hmd_workers_submit(program->scene->workers, mapping->ticket, job))
		return false;
	round->submitted++;
	return true;
}

static void fill(struct round *round, uint64_t first, uint64_t end)
{
	for (uint64_t index = first; index < end; index++) {
		struct hmd_job job = { HMD_FOLIO_FILL, index, .reads = true };

		if (!hmd_cache_begun(round->fd, index))
			submit(round, &job);
	}
}

static uint64_t room_in_windows(const struct round *round)
{
	return hmd_program_cache_room(round->mapping->program, round->now) /
	       HMD_WINDOW_SIZE;
}

static void fill_ahead(struct round *round, const struct hmd_window *head)
{
	uint64_t room = room_in_windows(round);
	uint64_t lead = MIN(CLAMP(2 * head->run, MIN_LEAD, MAX_LEAD), room / 8);

	fill(round, head->index + 1,
	     MIN(head->index + 1 + lead, round->span.end));
}

/* Once through the whole mapping, if it is data and there is ample room. */
static void fill_eagerly(struct round *round)
{
	struct hmd_mapping *mapping = round->mapping;
	uint64_t first = MAX(mapping->filled_to, round->span.first);

	if (first >= round->span.end || round->sparse ||
	    round->span.end - round->span.first > room_in_windows(round) / 2)
		return;
	mapping->unsettled = true;
	if (mapping->ticket && mapping->ticket->pending > MAX_PENDING / 2)
		return;
	mapping->filled_to = MIN(first + MAX_PENDING / 2, round->span.end);
	fill(round, first, mapping->filled_to);
}

static void promote(struct round *round, struct hmd_window *window)
{
	struct hmd_job job = {
		.task = HMD_FOLIO_PROMOTE,
		.window = window->index,
		.address = hmd_vma_address(&round->mapping->vma, window->index),
	};

	round->mapping->unsettled = true;
	if (round->now < window->retry_at)
		return;
	job.reads = hmd_cache_stat(round->fd, window->index, 1).cached <
		    HMD_WINDOW_PAGES;
	if (!submit(round, &job))
		return;
	window->retry_at = round->now + (FIRST_RETRY << window->attempts);
	window->attempts = MIN(window->attempts + 1, MAX_RETRY_DOUBLINGS);
}

static void order_work(struct round *round)
{
	struct hmd_mapping *mapping = round->mapping;
	struct hmd_program *program = mapping->program;
	bool can_collapse;

	if (!round->census.touched ||
	    (!round->census.frontiers &&
	     round->census.huge == round->census.touched &&
	     mapping->filled_to >= round->span.end))
		return;
	/* Read after the touches, because advice comes before them. */
	if (hmd_program_refresh_advice(program, round->now) ||
	    mapping->vma.advice & HMD_ADVICE_NO_HUGE)
		return;

	can_collapse = hmd_can_collapse(program->pid, mapping->vma.start);
	for (size_t i = 0; i < mapping->windows->len; i++) {
		struct hmd_window *window = hmd_window_of(mapping->windows, i);

		/* The module reads ahead by itself. */
		if (window->frontier && program->scene->daemon->module_fd < 0)
			fill_ahead(round, window);
		if (can_collapse && !window->huge && !window->copied)
			promote(round, window);
	}
	if (program->scene->daemon->module_fd < 0)
		fill_eagerly(round);
}

static void run_round(struct round *round)
{
	struct hmd_mapping *mapping = round->mapping;
	g_autoptr(GArray) before = NULL;
	struct statx stx;

	if (statx(round->fd, "", AT_EMPTY_PATH, STATX_SIZE | STATX_BLOCKS,
		  &stx) ||
	    stx.stx_attributes & STATX_ATTR_DAX)
		return;

	before = mapping->windows;
	mapping->windows = new_windows();
	round->sparse = stx.stx_blocks * 512 < stx.stx_size / 2;
	round->span = hmd_vma_span(&mapping->vma, stx.stx_size);
	if (hmd_survey(mapping->program->pid, &mapping->vma, round->span,
		       mapping->windows))
		return;
	round->census = hmd_windows_follow(before, mapping->windows, true);
	order_work(round);
}

void hmd_mapping_tend(struct hmd_mapping *mapping, uint64_t now)
{
	struct hmd_program *program = mapping->program;
	struct round round = { .mapping = mapping, .now = now, .fd = -1 };
	uint64_t started, cost;

	if (!hmd_vma_aligned(&mapping->vma) ||
	    (!mapping->unsettled &&
	     mapping->faults_at_survey == program->activity.faults)) {
		hmd_pace_slow_down(
			&mapping->pace, now,
			MAX(HMD_PACE_SLOWEST, mapping->pace.interval));
		return;
	}

	started = hmd_pace_meter();
	mapping->faults_at_survey = program->activity.faults;
	mapping->unsettled = false;
	round.fd = hmfs_open_inode(program->scene->daemon->fs, mapping->vma.ino,
				   O_RDONLY);
	if (round.fd >= 0)
		run_round(&round);
	hmd_close(&round.fd);
	cost = hmd_pace_meter() - started;

	if (round.submitted || round.census.frontiers)
		hmd_pace_set(&mapping->pace, now, cost * BUSY_SPACING);
	else
		hmd_pace_slow_down(
			&mapping->pace, now,
			MAX(HMD_PACE_SLOWEST,
			    cost * IDLE_SPACING * program->scene->nr_mappings));
}
