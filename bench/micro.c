// SPDX-License-Identifier: GPL-2.0
/*
 * The cost of faults and of TLB misses in a file that libpmem2 maps, on DAX or
 * in the page cache. Steps that take THREADS share their work among that many,
 * and return how many of their loads were wrong.
 */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <libpmem2.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "bench/pattern.h"
#include "bench/steps.h"

struct share {
	pthread_t thread;
	int64_t (*work)(const struct share *share);
	uint64_t first_page, end_page;
	uint64_t span_words, count, seed;
	int64_t wrong;
};

static uint64_t *words;
static uint64_t pages;
static pmem2_persist_fn persist;
/* How long the first touch of each page took. */
static uint32_t *touch_nanoseconds;

static void must(int status)
{
	if (status)
		errx(EXIT_FAILURE, "%s", pmem2_errormsg());
}

/* map SIZE FILE: a file that is shorter is extended. */
static int64_t step_map(const struct step_args *args)
{
	struct pmem2_config *config;
	struct pmem2_source *source;
	struct pmem2_map *map;
	uint64_t size;
	int fd = pattern_open(args->text, O_RDWR | O_CREAT, &size);

	if (size < args->number[0] && ftruncate(fd, args->number[0]))
		return -errno;
	must(pmem2_config_new(&config));
	must(pmem2_config_set_required_store_granularity(
		config, PMEM2_GRANULARITY_PAGE));
	must(pmem2_source_from_fd(&source, fd));
	must(pmem2_map_new(&map, config, source));
	words = pmem2_map_get_address(map);
	persist = pmem2_get_persist_fn(map);
	pages = args->number[0] / PATTERN_PAGE;

	/* Filled now, so that its own faults stay out of the measurement. */
	touch_nanoseconds = reallocarray(NULL, pages, sizeof(uint32_t));
	if (!touch_nanoseconds)
		return -ENOMEM;
	for (uint64_t page = 0; page < pages; page++)
		touch_nanoseconds[page] = UINT32_MAX;
	return 0;
}

/* anonymous SIZE: returns the address. Only for the steps that load. */
static int64_t step_anonymous(const struct step_args *args)
{
	words = pattern_anonymous(args->number[0]);
	pages = args->number[0] / PATTERN_PAGE;
	return (intptr_t)words;
}

static int64_t first_touch(const struct share *share)
{
	int64_t before = steps_nanoseconds();

	for (uint64_t page = share->first_page; page < share->end_page;
	     page++) {
		uint64_t index = page * PATTERN_PAGE_WORDS;
		int64_t after;

		words[index] = index;
		after = steps_nanoseconds();
		touch_nanoseconds[page] = after - before;
		before = after;
	}
	return 0;
}

static int64_t touch(const struct share *share)
{
	int64_t wrong = 0;

	for (uint64_t page = share->first_page; page < share->end_page; page++)
		wrong += words[page * PATTERN_PAGE_WORDS] !=
			 page * PATTERN_PAGE_WORDS;
	return wrong;
}

static int64_t random_loads(const struct share *share)
{
	return pattern_loads(words, share->span_words, share->count,
			     share->seed);
}

/* Each address comes from the value before, so that no two misses overlap. */
static int64_t dependent_loads(const struct share *share)
{
	uint64_t state = share->seed;
	int64_t wrong = 0;

	for (uint64_t i = 0; i < share->count; i++) {
		uint64_t index = steps_random(&state, share->span_words);
		uint64_t error = words[index] - index;

		state += error;
		wrong += error != 0;
	}
	return wrong;
}

/* Stores the pattern's second word of random pages. */
static int64_t store_and_persist(const struct share *share)
{
	uint64_t state = share->seed;

	for (uint64_t i = 0; i < share->count; i++) {
		uint64_t index =
			steps_random(&state, pages) * PATTERN_PAGE_WORDS + 1;

		words[index] = index;
		persist(&words[index], sizeof(*words));
	}
	return 0;
}

static int64_t check_persisted(const struct share *share)
{
	uint64_t state = share->seed;
	int64_t wrong = 0;

	for (uint64_t i = 0; i < share->count; i++) {
		uint64_t index =
			steps_random(&state, pages) * PATTERN_PAGE_WORDS + 1;

		wrong += words[index] != index;
	}
	return wrong;
}

static void *run_share(void *data)
{
	struct share *share = data;

	share->wrong = share->work(share);
	return NULL;
}

/* Takes THREADS COUNT SPAN. Each kind of work ignores what it does not need. */
static int64_t in_threads(const struct step_args *args,
			  int64_t (*work)(const struct share *share))
{
	uint64_t threads = args->number[0];
	struct share *shares = calloc(threads, sizeof(*shares));
	int64_t wrong = 0;

	if (!shares)
		return -ENOMEM;
	for (uint64_t i = 0; i < threads; i++) {
		shares[i] = (struct share){
			.work = work,
			.first_page = pages * i / threads,
			.end_page = pages * (i + 1) / threads,
			.count = args->number[1] / threads,
			.span_words = args->number[2] / sizeof(*words),
			.seed = i,
		};
		errno = pthread_create(&shares[i].thread, NULL, run_share,
				       &shares[i]);
		if (errno)
			err(EXIT_FAILURE, "start a thread");
	}
	for (uint64_t i = 0; i < threads; i++) {
		pthread_join(shares[i].thread, NULL);
		wrong += shares[i].wrong;
	}
	free(shares);
	return wrong;
}

#define THREADED_STEP(work)                                      \
	static int64_t step_##work(const struct step_args *args) \
	{                                                        \
		return in_threads(args, work);                   \
	}

THREADED_STEP(first_touch)
THREADED_STEP(touch)
THREADED_STEP(random_loads)
THREADED_STEP(dependent_loads)
THREADED_STEP(store_and_persist)
THREADED_STEP(check_persisted)

static int64_t step_persist_all(const struct step_args *args)
{
	persist(words, pages * PATTERN_PAGE);
	return 0;
}

static int slowest_first(const void *left, const void *right)
{
	uint32_t a = *(const uint32_t *)left, b = *(const uint32_t *)right;

	return (a < b) - (a > b);
}

/* slowest RANK: the nanoseconds of the first touch that RANK others exceeded. */
static int64_t step_slowest(const struct step_args *args)
{
	if (args->number[0] >= pages)
		return -ERANGE;
	qsort(touch_nanoseconds, pages, sizeof(uint32_t), slowest_first);
	return touch_nanoseconds[args->number[0]];
}

int main(void)
{
	static const struct step steps[] = {
		{ "map", 1, step_map },
		{ "anonymous", 1, step_anonymous },
		{ "first-touch", 1, step_first_touch },
		{ "touch", 1, step_touch },
		{ "random", 3, step_random_loads },
		{ "dependent", 3, step_dependent_loads },
		{ "persist", 2, step_store_and_persist },
		{ "check-persisted", 2, step_check_persisted },
		{ "persist-all", 0, step_persist_all },
		{ "slowest", 1, step_slowest },
		{ 0 },
	};

	return steps_serve(steps);
}
