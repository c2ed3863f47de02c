// SPDX-License-Identifier: GPL-2.0
/*
 * A scripted user of one file and one mapping; tests/harness/probe.py drives
 * it. Files hold a pattern in which each word follows from a seed and from its
 * offset in the file, so that misplaced data shows as well as lost data.
 */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/wait.h>
#include <unistd.h>

#include "bench/steps.h"

#define WORD sizeof(uint64_t)
#define PAGE 4096UL
#define WINDOW (2UL << 20)
#define MAX_THREADS 64
#define LOADS_PER_POLL 4096

static int fd = -1;
static char *base;
static uint64_t length;
static uint64_t file_offset;
static uint64_t buffer[WINDOW / WORD];

static int64_t or_errno(int64_t result)
{
	return result < 0 ? -errno : result;
}

static uint64_t pattern(uint64_t seed, uint64_t offset)
{
	return (offset + (seed << 48) + 1) * 0x9e3779b97f4a7c15ULL;
}

static void put_pattern(void *to, uint64_t size, uint64_t seed, uint64_t offset)
{
	uint64_t *word = to;
	uint64_t tail;

	for (; size >= WORD; size -= WORD, offset += WORD)
		*word++ = pattern(seed, offset);
	tail = pattern(seed, offset);
	memcpy(word, &tail, size);
}

static int64_t count_wrong(const void *from, uint64_t size, uint64_t seed,
			   uint64_t offset)
{
	const uint64_t *word = from;
	int64_t wrong = 0;
	uint64_t tail;

	for (; size >= WORD; size -= WORD, offset += WORD)
		wrong += *word++ != pattern(seed, offset);
	tail = pattern(seed, offset);
	return wrong + (memcmp(word, &tail, size) != 0);
}

/* open FLAGS PATH */
static int64_t step_open(const struct step_args *args)
{
	fd = open(args->text, (int)args->number[0], 0644);
	return or_errno(fd);
}

static int64_t step_close(const struct step_args *args)
{
	return or_errno(close(fd));
}

/* truncate SIZE */
static int64_t step_truncate(const struct step_args *args)
{
	return or_errno(ftruncate(fd, (off_t)args->number[0]));
}

/* write SEED START END PIECE */
static int64_t step_write(const struct step_args *args)
{
	uint64_t end = args->number[2];
	uint64_t piece = MIN(args->number[3], sizeof(buffer));

	for (uint64_t at = args->number[1]; at < end;) {
		uint64_t size = MIN(piece, end - at);
		ssize_t done;

		put_pattern(buffer, size, args->number[0], at);
		done = pwrite(fd, buffer, size, (off_t)at);
		if (done < 0)
			return -errno;
		at += done;
	}
	return 0;
}

/* read SEED PIECE STRIDE: returns the wrong words up to the end of the file. */
static int64_t step_read(const struct step_args *args)
{
	uint64_t piece = MIN(args->number[1], sizeof(buffer));
	int64_t wrong = 0;

	for (uint64_t at = 0;; at += args->number[2]) {
		ssize_t done = pread(fd, buffer, piece, (off_t)at);

		if (done <= 0)
			return done ? -errno : wrong;
		wrong += count_wrong(buffer, done, args->number[0], at);
	}
}

/* Free address space that starts @skew bytes past a window's boundary. */
static char *reserve(uint64_t size, uint64_t skew)
{
	char *area = mmap(NULL, size + skew + WINDOW, PROT_NONE,
			  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (area == MAP_FAILED)
		return area;
	return area + (-(uintptr_t)area % WINDOW) + skew;
}

static int64_t adopt(void *address, uint64_t size)
{
	if (address == MAP_FAILED)
		return -errno;
	base = address;
	length = size;
	return (intptr_t)base;
}

/* map LENGTH OFFSET PROT FLAGS SKEW: SKEW places a MAP_FIXED mapping. */
static int64_t step_map(const struct step_args *args)
{
	uint64_t size = args->number[0];
	int flags = (int)args->number[3];
	char *place = flags & MAP_FIXED ? reserve(size, args->number[4]) : NULL;

	if (place == MAP_FAILED)
		return -errno;
	file_offset = args->number[1];
	return adopt(mmap(place, size, (int)args->number[2], flags, fd,
			  (off_t)file_offset),
		     size);
}

/* remap LENGTH: resizes the mapping, and makes sure that it has to move. */
static int64_t step_remap(const struct step_args *args)
{
	/* This fails only if something is in the way already. */
	(void)mmap(base + roundup(length, PAGE), PAGE, PROT_NONE,
		   MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
	return adopt(mremap(base, length, args->number[0], MREMAP_MAYMOVE),
		     args->number[0]);
}

static int64_t step_unmap(const struct step_args *args)
{
	return or_errno(munmap(base, length));
}

/* advise ADVICE LENGTH */
static int64_t step_advise(const struct step_args *args)
{
	return or_errno(madvise(base, args->number[1], (int)args->number[0]));
}

static int64_t step_sync(const struct step_args *args)
{
	return or_errno(msync(base, length, MS_SYNC));
}

/* fork STAY: the child takes the next steps; the parent stays idle, or exits. */
static int64_t step_fork(const struct step_args *args)
{
	pid_t child = fork();

	if (child <= 0)
		return or_errno(child);
	/* The driver reaps the child, so that its pid stays valid until then. */
	if (args->number[0])
		waitid(P_PID, child, &(siginfo_t){ 0 }, WEXITED | WNOWAIT);
	_exit(EXIT_SUCCESS);
}

struct slice {
	pthread_t thread;
	uint64_t seed, start, end;
};

static void *fill_slice(void *data)
{
	const struct slice *slice = data;

	put_pattern(base + slice->start, slice->end - slice->start, slice->seed,
		    file_offset + slice->start);
	return NULL;
}

/* fill SEED THREADS: the threads' slices do not respect windows. */
static int64_t step_fill(const struct step_args *args)
{
	uint64_t threads = args->number[1];
	struct slice slices[MAX_THREADS];
	uint64_t started, share;
	int error = 0;

	if (!threads || threads > MAX_THREADS)
		return -EINVAL;
	share = roundup(howmany(length, threads), WORD);
	for (uint64_t i = 0; i < threads; i++)
		slices[i] = (struct slice){
			.seed = args->number[0],
			.start = MIN(i * share, length),
			.end = MIN((i + 1) * share, length),
		};

	for (started = 1; started < threads; started++) {
		error = pthread_create(&slices[started].thread, NULL,
				       fill_slice, &slices[started]);
		if (error)
			break;
	}
	fill_slice(&slices[0]);
	while (--started)
		pthread_join(slices[started].thread, NULL);
	return -error;
}

/* verify SEED: returns the wrong words, as do the steps below. */
static int64_t step_verify(const struct step_args *args)
{
	return count_wrong(base, length, args->number[0], file_offset);
}

/* visit SEED START SIZE STORE: reads or stores one part of the mapping. */
static int64_t step_visit(const struct step_args *args)
{
	uint64_t at = args->number[1];

	if (args->number[3])
		put_pattern(base + at, args->number[2], args->number[0],
			    file_offset + at);
	return count_wrong(base + at, args->number[2], args->number[0],
			   file_offset + at);
}

/* retreat SEED PIECE STORE: visits the pieces in order, each from its end. */
static int64_t step_retreat(const struct step_args *args)
{
	struct step_args page = { .number = { args->number[0], 0, PAGE,
					      args->number[2] } };
	int64_t wrong = 0;

	for (uint64_t start = 0; start < length; start += args->number[1]) {
		page.number[1] = MIN(start + args->number[1], length);
		while (page.number[1] > start) {
			page.number[1] -= PAGE;
			wrong += step_visit(&page);
		}
	}
	return wrong;
}

/* shuffle SEED SLICE ORDER: copies out every slice once, in a random order. */
static int64_t step_shuffle(const struct step_args *args)
{
	uint64_t slice = MIN(args->number[1], sizeof(buffer));
	uint64_t count = howmany(length, slice);
	uint64_t *starts = calloc(count, sizeof(*starts));
	uint64_t state = args->number[2];
	int64_t wrong = 0;

	if (!starts)
		return -ENOMEM;
	for (uint64_t i = 0; i < count; i++)
		starts[i] = i * slice;
	for (; count; count--) {
		uint64_t pick = steps_random(&state, count);
		uint64_t at = starts[pick];
		uint64_t size = MIN(slice, length - at);

		starts[pick] = starts[count - 1];
		memcpy(buffer, base + at, size);
		wrong += count_wrong(buffer, size, args->number[0],
				     file_offset + at);
	}
	free(starts);
	return wrong;
}

static int64_t load_randomly(uint64_t seed, uint64_t count)
{
	static uint64_t state;
	int64_t wrong = 0;

	while (count--) {
		uint64_t at = steps_random(&state, length / WORD) * WORD;

		wrong += count_wrong(base + at, WORD, seed, file_offset + at);
	}
	return wrong;
}

/* load SEED COUNT */
static int64_t step_load(const struct step_args *args)
{
	return load_randomly(args->number[0], args->number[1]);
}

/* work SEED: random loads until the next step arrives. */
static int64_t step_work(const struct step_args *args)
{
	int64_t wrong = 0;

	do {
		wrong += load_randomly(args->number[0], LOADS_PER_POLL);
	} while (!steps_pending());
	return wrong;
}

/* store SEED STRIDE SYNC: a word every STRIDE bytes, each synced if asked. */
static int64_t step_store(const struct step_args *args)
{
	for (uint64_t at = 0; at + WORD <= length; at += args->number[1]) {
		put_pattern(base + at, WORD, args->number[0], file_offset + at);
		if (args->number[2] &&
		    msync(base + at / PAGE * PAGE, PAGE, MS_SYNC))
			return -errno;
	}
	return 0;
}

/* paste PATH: copies a file to the start of the mapping. */
static int64_t step_paste(const struct step_args *args)
{
	int source = open(args->text, O_RDONLY);
	int64_t copied;

	if (source < 0)
		return -errno;
	copied = or_errno(read(source, base, length));
	close(source);
	return copied;
}

/* call OFFSET: runs the mapping's code as int f(void). */
static int64_t step_call(const struct step_args *args)
{
	return ((int (*)(void))(base + args->number[0]))();
}

static int64_t step_nothing(const struct step_args *args)
{
	return 0;
}

int main(void)
{
	static const struct step steps[] = {
		{ "open", 1, step_open },
		{ "close", 0, step_close },
		{ "truncate", 1, step_truncate },
		{ "write", 4, step_write },
		{ "read", 3, step_read },
		{ "map", 5, step_map },
		{ "remap", 1, step_remap },
		{ "unmap", 0, step_unmap },
		{ "advise", 2, step_advise },
		{ "sync", 0, step_sync },
		{ "fork", 1, step_fork },
		{ "fill", 2, step_fill },
		{ "verify", 1, step_verify },
		{ "visit", 4, step_visit },
		{ "shuffle", 3, step_shuffle },
		{ "load", 2, step_load },
		{ "work", 1, step_work },
		{ "store", 3, step_store },
		{ "paste", 0, step_paste },
		{ "call", 1, step_call },
		{ "nothing", 0, step_nothing },
		{ "retreat", 3, step_retreat },
		{ 0 },
	};

	return steps_serve(steps);
}
