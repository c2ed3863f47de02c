/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The main loop of a scripted load. Each line of standard input names a step,
 * with its numbers and then any text. Each step is answered by a line of JSON
 * with its result, its page faults and its time. Between steps the process
 * stands still, so that the driver can read the kernel's view of it.
 * Every load has the step "ready", whose answer shows that it has started.
 */
#ifndef BENCH_STEPS_H
#define BENCH_STEPS_H

#include <stdbool.h>
#include <stdint.h>

#define STEP_MAX_NUMBERS 6

struct step_args {
	uint64_t number[STEP_MAX_NUMBERS];
	const char *text;
};

struct step {
	const char *name;
	unsigned int numbers;
	/* Returns a value for the driver, or a negative errno. */
	int64_t (*run)(const struct step_args *args);
};

/* Serves @steps, which end with an empty entry, until the input ends. */
int steps_serve(const struct step *steps);

/* The monotonic clock that times the steps. */
int64_t steps_nanoseconds(void);

/* For steps that go on until the driver sends the next. */
bool steps_pending(void);

/* A seeded sequence (Knuth's 64-bit LCG), scaled to lie below @bound. */
static inline uint64_t steps_random(uint64_t *state, uint64_t bound)
{
	*state = *state * 6364136223846793005ULL + 1442695040888963407ULL;
	return ((unsigned __int128)*state * bound) >> 64;
}

#endif
