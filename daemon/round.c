// SPDX-License-Identifier: GPL-2.0
#include "daemon/round.h"

#include <inttypes.h>

#include "daemon/cache.h"
#include "daemon/log.h"

#define MAX_PENDING 256
#define BACKLOG_REVISIT (5 * HMD_MSEC)

bool hmd_round_inquire(struct hmd_round *round)
{
	struct hmd_mapping *mapping = round->mapping;
	struct hmd_program *program = mapping->program;
	struct hmd_machine *machine = &round->scene->machine;
	struct hmd_facts *facts = &round->facts;

	if (round->inquired)
		return true;
	/* Read after the touches, because advice comes before them. */
	if (hmd_program_refresh_advice(mapping, round->now)) {
		hmd_round_revisit(round,
				  MAX(HMD_PACE_SLOWEST,
				      hmd_program_advice_delay(program)));
		return false;
	}
	hmd_machine_refresh(machine, round->now);

	facts->advice = mapping->vma.advice;
	facts->can_collapse =
		hmd_can_collapse(program->pid, mapping->vma.start);
	facts->room =
		hmd_program_cache_room(program, round->now) / HMD_WINDOW_SIZE;
	facts->budget_left = hmd_files_budget_left(
		round->scene->daemon->files, round->settings->options.budget);
	facts->free_huge_pages = machine->free_huge_pages;
	facts->pressure = machine->pressure;
	facts->miss_time = machine->miss_time;
	facts->window_time = machine->window_time;
	round->inquired = true;
	return true;
}

struct hmd_facts hmd_round_facts(const struct hmd_round *round, uint64_t window)
{
	struct hmd_segment segment = hmd_segment_at(round->segments, window);
	struct hmd_facts facts = round->facts;

	facts.policy = hmd_profile_policy(&segment.profile, facts.policy);
	facts.eager_by_rule = segment.profile.map == HMD_MAP_EAGER;
	/* A rule for huge pages does not ask for more to be read. */
	facts.lazy_by_rule =
		segment.profile.map == HMD_MAP_LAZY ||
		(!segment.profile.map && segment.profile.page == HMD_PAGE_HUGE);
	if (facts.eager_by_rule)
		facts.span = MIN(segment.end, round->span.end) -
			     MAX(segment.first, round->span.first);
	return facts;
}

struct hmd_window_facts hmd_round_window_facts(const struct hmd_round *round,
					       const struct hmd_window *window)
{
	struct hmd_cachestat cache =
		hmd_cache_stat(round->fd, window->index, 1);

	return (struct hmd_window_facts){
		.present = window->present,
		.touches = hmd_window_touches(window),
		.cached = cache.cached,
		.dirty = cache.dirty + cache.writeback,
		.copied = window->copied,
	};
}

bool hmd_round_backlogged(const struct hmd_round *round)
{
	const struct hmd_ticket *ticket = round->mapping->ticket;

	return ticket && ticket->pending >= MAX_PENDING;
}

bool hmd_round_submit(struct hmd_round *round, struct hmd_job job)
{
	struct hmd_mapping *mapping = round->mapping;
	struct hmd_program *program = mapping->program;

	if (job.reads && !round->facts.budget_left)
		return false;
	hmd_round_revisit(round, BACKLOG_REVISIT);
	if (hmd_round_backlogged(round))
		return false;

	if (!mapping->ticket)
		mapping->ticket = hmd_ticket_new(program->pid, mapping->file,
						 program->activity.cpu);
	if (!hmd_workers_submit(round->scene->daemon->workers, mapping->ticket,
				job))
		return false;
	round->facts.budget_left -= job.reads;
	round->submitted++;
	return true;
}

void hmd_round_revisit(struct hmd_round *round, uint64_t within)
{
	round->revisit = MIN(round->revisit ?: UINT64_MAX, within);
}

bool hmd_round_decided(const struct hmd_round *round, const char *question,
		       uint64_t window, const struct hmd_window_facts *facts,
		       struct hmd_verdict verdict)
{
	if (hmd_log_enabled(LOG_DEBUG)) {
		struct hmd_facts all = hmd_round_facts(round, window);
		g_autofree char *text = hmd_explain(&all, facts, &verdict);

		hmd_log(LOG_DEBUG,
			"pid %d, inode %" PRIu64 ", window %" PRIu64 ": %s? %s",
			round->mapping->program->pid, round->mapping->vma.ino,
			window, question, text);
	}
	return verdict.yes;
}
