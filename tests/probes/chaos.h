/* SPDX-License-Identifier: GPL-2.0 */
/* What the crash and race probes share. Either ends at the first surprise. */
#ifndef CHAOS_H
#define CHAOS_H

#include <err.h>
#include <errno.h>
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>

#define PAGE 4096UL
#define WINDOW (2UL << 20)
#define WINDOW_PAGES (WINDOW / PAGE)
#define PAGE_WORDS (PAGE / sizeof(uint64_t))
#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* Exit statuses. */
#define WRONG_DATA 1
#define CALL_FAILED 2

#define must(call) must_succeed((long)(call), #call)

static inline long must_succeed(long result, const char *call)
{
	if (result == -1)
		err(CALL_FAILED, "%s", call);
	return result;
}

static inline pthread_t start_thread(void *(*body)(void *), void *argument)
{
	pthread_t thread;

	errno = pthread_create(&thread, NULL, body, argument);
	if (errno)
		err(CALL_FAILED, "pthread_create");
	return thread;
}

/* One of 0 to @limit - 1. */
static inline unsigned int pick(unsigned int *seed, unsigned long limit)
{
	return rand_r(seed) % limit;
}

static inline unsigned long number(const char *text)
{
	return strtoul(text, NULL, 10);
}

#endif
