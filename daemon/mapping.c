// SPDX-License-Identifier: GPL-2.0
#include "daemon/mapping.h"

#include <sys/stat.h>

#include "daemon/counters.h"
#include "daemon/extents.h"
#include "daemon/round.h"

/* The time between two surveys, as a multiple of the cost of one. */
#define WORKING_SPACING 8
#define CHANGING_SPACING 100
#define SETTLED_SPACING 400
/* A stream can use up its lead in this time. */
#define STREAM_INTERVAL (2 * HMD_MSEC)
/* What each further mapping adds to the time between checks for faults. */
#define IDLE_CHECK_TIME (50 * HMD_USEC)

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
	mapping->ignored = !hmd_vma_aligned(vma);
	mapping->at_start = program->activity;
	program->scene->nr_mappings++;
	hmd_count(mappings_found, 1);
	return mapping;
}

/* Adds the mapping to the totals that span mappings, or with -1 takes it off. */
static void tally(struct hmd_mapping *mapping, int sign)
{
	if (!mapping->file || !hmd_vma_storable(&mapping->vma))
		return;
	mapping->file->storers += sign;
	mapping->program->scene->storable_windows +=
		sign * mapping->census.touched;
}

static void remember(struct hmd_file *file, bool read_densely,
		     bool huge_from_start)
{
	file->read_densely = read_densely;
	if (file->huge_from_start != huge_from_start) {
		file->huge_from_start = huge_from_start;
		hmd_file_habits_changed(file);
	}
}

void hmd_mapping_free(void *data)
{
	struct hmd_mapping *mapping = data;
	struct hmd_scene *scene = mapping->program->scene;

	tally(mapping, -1);
	scene->nr_mappings--;
	scene->dirty_bytes -= mapping->writeback.dirty_bytes;
	if (mapping->census.touched && !mapping->read_densely)
		remember(mapping->file, false, false);
	if (mapping->ticket) {
		mapping->ticket->cancelled = true;
		hmd_ticket_put(mapping->ticket);
	}
	g_clear_pointer(&mapping->file, hmd_file_put);
	g_clear_pointer(&mapping->awaited, g_hash_table_unref);
	g_clear_pointer(&mapping->passing, g_hash_table_unref);
	g_clear_pointer(&mapping->sample, g_hash_table_unref);
	g_array_unref(mapping->windows);
	g_free(mapping);
}

void hmd_mapping_reshape(struct hmd_mapping *mapping, const struct hmd_vma *vma)
{
	/* Advice for a part of a mapping splits it. */
	if (vma->end < mapping->vma.end)
		mapping->advice_known = false;
	tally(mapping, -1);
	mapping->vma.end = vma->end;
	mapping->vma.writable = vma->writable;
	tally(mapping, 1);
}

static void find_file(struct hmd_mapping *mapping)
{
	const struct hmd_daemon *daemon = mapping->program->scene->daemon;
	hmd_autoclose int fd = hmfs_open_inode(daemon->fs, mapping->vma.ino,
					       O_RDONLY | O_NONBLOCK);

	if (fd >= 0)
		mapping->file =
			hmd_files_get(daemon->files, mapping->vma.ino, fd);
	tally(mapping, 1);
}

static int examine_file(struct hmd_round *round)
{
	struct hmd_mapping *mapping = round->mapping;
	uint64_t wall_time = hmd_clock(CLOCK_REALTIME);
	uint64_t modified_at;
	struct statx stx;

	if (!mapping->file)
		find_file(mapping);
	round->fd = mapping->file ? hmd_file_open(mapping->file) : -ESTALE;
	if (round->fd == -EMEDIUMTYPE)
		mapping->ignored = true;
	if (round->fd < 0)
		return round->fd;
	if (statx(round->fd, "", AT_EMPTY_PATH, STATX_BASIC_STATS, &stx))
		return -errno;

	/* Every store to a clean page moves ctime, and nobody can set it. */
	modified_at = stx.stx_ctime.tv_sec * HMD_SEC + stx.stx_ctime.tv_nsec;
	round->modified =
		mapping->modified_at && modified_at != mapping->modified_at;
	round->modified_at = modified_at;
	round->unlinked = !stx.stx_nlink;
	round->span = hmd_vma_span(&mapping->vma, stx.stx_size);
	round->facts.quiet = wall_time - MIN(modified_at, wall_time);
	round->facts.mostly_holes = stx.stx_blocks * 512 < stx.stx_size / 2;
	return 0;
}

static void gather_facts(struct hmd_round *round)
{
	const struct hmd_mapping *mapping = round->mapping;
	const struct hmd_activity *activity = &mapping->program->activity;
	const struct hmd_census *census = &round->census;
	struct hmd_facts *facts = &round->facts;

	round->segments =
		hmd_file_segments(mapping->file, round->fd, round->settings);
	facts->policy = round->settings->options.policy;
	facts->stores = mapping->file->stores;
	facts->direct_writer = hmd_file_has_direct_writer(mapping->file);
	facts->storable = mapping->file->storers;
	facts->read_densely_before = mapping->file->read_densely;
	facts->reading =
		activity->major_faults != mapping->activity.major_faults;
	facts->span = round->span.end - round->span.first;
	facts->touched = census->touched;
	facts->huge = census->huge;
	facts->streams = census->frontiers;
	facts->touches =
		census->touches / MAX(census->touched - census->huge, 1);
	facts->reused = mapping->reused;
	facts->promoted =
		mapping->reused +
		(mapping->awaited ? g_hash_table_size(mapping->awaited) : 0);
	facts->cpu_time = activity->cpu_time - mapping->at_start.cpu_time;
	facts->misses = activity->major_faults - mapping->at_start.major_faults;
}

static int survey(struct hmd_round *round)
{
	struct hmd_mapping *mapping = round->mapping;
	g_autoptr(GArray) windows = new_windows();
	bool trusting =
		round->settings->options.policy == HMD_POLICY_ALWAYS ||
		mapping->vma.advice & (HMD_ADVICE_HUGE | HMD_ADVICE_SEQUENTIAL);
	int err = hmd_survey(mapping->program->pid, &mapping->vma, round->span,
			     windows);

	if (err)
		return err;
	round->census = hmd_windows_follow(mapping->windows, windows, trusting);
	g_array_unref(mapping->windows);
	mapping->windows = g_steal_pointer(&windows);
	tally(mapping, -1);
	mapping->census = round->census;
	tally(mapping, 1);

	for (size_t i = 0; mapping->awaited && i < mapping->windows->len; i++) {
		struct hmd_window *window = hmd_window_of(mapping->windows, i);

		mapping->reused +=
			window->huge &&
			hmd_window_set_remove(mapping->awaited, window->index);
	}
	return 0;
}

/* A scan is dense too, but it needs no memory: it is served as it comes. */
static void note_reading_habit(struct hmd_round *round)
{
	struct hmd_mapping *mapping = round->mapping;
	struct hmd_facts facts;

	mapping->streamed += round->census.streamed;
	if (hmd_reads_densely(&round->facts) &&
	    mapping->streamed < round->facts.touched / 2)
		mapping->read_densely = true;
	if (!mapping->read_densely || !hmd_round_inquire(round))
		return;

	facts = round->facts;
	facts.read_densely_before = true;
	remember(mapping->file, true,
		 hmd_estimate_eager(&facts).reason == HMD_REASON_habit);
}

static void note_filling(const struct hmd_round *round)
{
	const struct hmd_mapping *mapping = round->mapping;

	if (round->census.fresh && hmd_vma_storable(&mapping->vma) &&
	    (mapping->file->stores == HMD_STORES_DENSE ||
	     round->facts.policy == HMD_POLICY_ALWAYS))
		hmd_extents_stored_to(
			round->scene->daemon->extents,
			&(struct hmfs_file){ mapping->vma.ino, round->fd });
}

static void run_round(struct hmd_round *round)
{
	struct hmd_mapping *mapping = round->mapping;

	/* The program may have moved to another cgroup or node since. */
	if (mapping->ticket && !mapping->ticket->pending)
		g_clear_pointer(&mapping->ticket, hmd_ticket_put);
	if (mapping->settings_version != round->settings->version)
		mapping->filled_to = 0;
	if (!survey(round)) {
		gather_facts(round);
		hmd_watch_heap(round);
		if (round->census.touched) {
			hmd_serve_streams(round);
			hmd_judge_stores(round);
			note_filling(round);
			hmd_demote(round);
			hmd_promote(round);
			hmd_write_back(round);
			note_reading_habit(round);
		}
	}
	mapping->activity = mapping->program->activity;
	mapping->modified_at = round->modified_at;
	mapping->settings_version = round->settings->version;
}

static void end_round(struct hmd_round *round)
{
	g_clear_pointer(&round->segments, g_array_unref);
	hmd_close(&round->fd);
}

static void set_pace(const struct hmd_round *round, uint64_t cost)
{
	struct hmd_mapping *mapping = round->mapping;
	uint64_t spacing =
		round->census.fresh ? CHANGING_SPACING : SETTLED_SPACING;
	uint64_t longest = MAX(cost * spacing * round->scene->nr_mappings,
			       HMD_PACE_SLOWEST);

	if (round->submitted || (round->modified && mapping->suspicion == 1))
		longest = 0;
	else if (round->streaming)
		longest = STREAM_INTERVAL;
	else if (round->revisit)
		longest = MIN(longest, round->revisit);
	hmd_pace_slow_down(&mapping->survey_pace, round->now,
			   MAX(longest, cost * WORKING_SPACING));
	/* Among many mappings, those with nothing to do wait from the start. */
	if (!round->submitted && !round->streaming) {
		uint64_t crowd = round->scene->nr_mappings;
		uint64_t shortest = crowd > HMD_CROWD && !round->census.fresh ?
					    longest :
					    cost * WORKING_SPACING * crowd;

		hmd_pace_set(&mapping->survey_pace, round->now,
			     MAX(mapping->survey_pace.interval,
				 MIN(longest, shortest)));
	}
	mapping->unsettled = round->revisit;
	mapping->survey_cost = cost;
}

/* Stores to huge windows cost the most, so they are watched for closely. */
static bool exposed(const struct hmd_mapping *mapping)
{
	return hmd_vma_storable(&mapping->vma) && mapping->census.huge &&
	       mapping->file->stores == HMD_STORES_UNKNOWN;
}

/* Unless @due, the survey is made only if the file has been modified. */
static bool try_round(struct hmd_mapping *mapping,
		      const struct hmd_settings *settings, uint64_t now,
		      bool due)
{
	struct hmd_round round = {
		.mapping = mapping,
		.scene = mapping->program->scene,
		.settings = settings,
		.now = now,
		.fd = -1,
	};
	uint64_t started = hmd_pace_meter();
	bool run = !examine_file(&round) && (due || round.modified);

	if (run) {
		run_round(&round);
		set_pace(&round, hmd_pace_meter() - started);
	}
	end_round(&round);
	return run;
}

void hmd_mapping_tend(struct hmd_mapping *mapping,
		      const struct hmd_settings *settings, uint64_t now)
{
	struct hmd_program *program = mapping->program;
	struct hmd_pace *pace = &mapping->survey_pace;
	uint64_t since = now - (pace->due - pace->interval);
	uint64_t crowd = program->scene->nr_mappings;
	bool faulted = mapping->activity.faults != program->activity.faults;
	bool wanted = faulted || mapping->unsettled ||
		      mapping->settings_version != settings->version;
	/* Taking it a little early saves a wake-up of its own. */
	bool due = since >= pace->interval / 2;
	bool alert = faulted && exposed(mapping) &&
		     since >= mapping->survey_cost * WORKING_SPACING;
	bool surveyed = !mapping->ignored && ((wanted && due) || alert) &&
			try_round(mapping, settings, now, due);

	if (due && !surveyed)
		hmd_pace_slow_down(
			pace, now,
			MAX(pace->interval,
			    HMD_PACE_SLOWEST + crowd * IDLE_CHECK_TIME));
	mapping->due = pace->due;
	if (exposed(mapping))
		mapping->due = MIN(mapping->due,
				   now + HMD_STORES_WATCH * (1 + crowd / 8));
}

int hmd_mapping_explain(struct hmd_mapping *mapping,
			struct hmd_explanation *explanation)
{
	g_autoptr(hmd_settings_ref) settings = hmd_settings_get();
	struct hmd_round round = {
		.mapping = mapping,
		.scene = mapping->program->scene,
		.settings = settings,
		.now = hmd_now(),
		.fd = -1,
	};
	struct hmd_window untouched = { .index = explanation->window };
	const struct hmd_window *window = &untouched;
	int err = examine_file(&round);

	if (window->index > INT64_MAX / HMD_WINDOW_SIZE)
		err = -ERANGE;
	if (!err) {
		round.census = mapping->census;
		gather_facts(&round);
		err = hmd_round_inquire(&round) ? 0 : -EAGAIN;
	}
	if (!err) {
		window = hmd_window_find(mapping->windows, window->index) ?:
				 window;
		explanation->facts = hmd_round_facts(&round, window->index);
		explanation->window_facts =
			hmd_round_window_facts(&round, window);
		explanation->verdict = hmd_estimate_promotion(
			&explanation->facts, &explanation->window_facts);
	}
	end_round(&round);
	return err;
}
