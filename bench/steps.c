// SPDX-License-Identifier: GPL-2.0
#include "bench/steps.h"

#include <err.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

static int64_t faults_so_far(void)
{
	struct rusage usage;

	getrusage(RUSAGE_SELF, &usage);
	return usage.ru_minflt + usage.ru_majflt;
}

int64_t steps_nanoseconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000000LL + now.tv_nsec;
}

static int64_t step_ready(const struct step_args *args)
{
	return 0;
}

static const struct step *parse(const struct step *step, char *line,
				struct step_args *args)
{
	static const struct step ready = { "ready", 0, step_ready };
	const char *name = strsep(&line, " ");

	if (strcmp(name, ready.name) == 0)
		return &ready;
	while (step->name && strcmp(step->name, name) != 0)
		step++;
	if (!step->name)
		errx(EXIT_FAILURE, "unknown step '%s'", name);

	for (unsigned int i = 0; i < step->numbers; i++) {
		char *word = strsep(&line, " ");
		char *end = word;

		if (word)
			args->number[i] = strtoull(word, &end, 10);
		if (end == word || *end)
			errx(EXIT_FAILURE, "%s takes %u numbers", name,
			     step->numbers);
	}
	args->text = line ? line : "";
	return step;
}

static void run(const struct step *step, const struct step_args *args)
{
	int64_t start = steps_nanoseconds();
	int64_t before = faults_so_far();
	int64_t value = step->run(args);
	int64_t faults = faults_so_far() - before;
	int64_t elapsed = steps_nanoseconds() - start;
	int error = value < 0 ? (int)-value : 0;

	printf("{\"step\": \"%s\", \"pid\": %d, \"errno\": %d, \"error\": \"%s\", "
	       "\"value\": %" PRId64 ", \"faults\": %" PRId64
	       ", \"nanoseconds\": %" PRId64 "}\n",
	       step->name, getpid(), error, strerror(error), value, faults,
	       elapsed);
	if (fflush(stdout))
		err(EXIT_FAILURE, "standard output");
}

bool steps_pending(void)
{
	struct pollfd input = { .fd = STDIN_FILENO, .events = POLLIN };

	return poll(&input, 1, 0) != 0;
}

int steps_serve(const struct step *steps)
{
	char *line = NULL;
	size_t capacity = 0;

	/* A line that stdio had read ahead would escape steps_pending(). */
	if (setvbuf(stdin, NULL, _IONBF, 0))
		err(EXIT_FAILURE, "standard input");

	while (getline(&line, &capacity, stdin) > 0) {
		struct step_args args = { 0 };

		line[strcspn(line, "\n")] = '\0';
		run(parse(steps, line, &args), &args);
	}
	free(line);
	return EXIT_SUCCESS;
}
