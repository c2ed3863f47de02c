// SPDX-License-Identifier: GPL-2.0
/* Plain users of malloc(), one for each argument. Exits with 0 if all is well. */
#include <ctype.h>
#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <spawn.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/statvfs.h>
#include <sys/wait.h>
#include <unistd.h>

#define MIB ((size_t)1 << 20)
#define THREADS 4

#define expect(condition)                                          \
	do {                                                       \
		if (!(condition)) {                                \
			fprintf(stderr, "line %d: %s\n", __LINE__, \
				#condition);                       \
			_exit(EXIT_FAILURE);                       \
		}                                                  \
	} while (0)

/* @line is one of /proc/self/maps. */
static bool covers(const char *line, const void *memory)
{
	char *rest;

	return strtoull(line, &rest, 16) <= (uintptr_t)memory &&
	       (uintptr_t)memory < strtoull(rest + 1, NULL, 16);
}

static bool in_a_file(const void *memory)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	bool found = false;
	char line[512];

	while (maps && fgets(line, sizeof(line), maps))
		if (covers(line, memory))
			found = strstr(line, "(deleted)") &&
				strtoull(line, NULL, 16) % (2 * MIB) == 0;
	if (maps)
		fclose(maps);
	return found;
}

static bool holds(const char *memory, size_t size, int value)
{
	return memory[0] == (char)value &&
	       !memcmp(memory, memory + 1, size - 1);
}

static char *filled(size_t size, int value)
{
	char *memory = malloc(size);

	expect(memory && in_a_file(memory));
	return memset(memory, value, size);
}

static size_t free_space(void)
{
	struct statvfs volume;

	expect(!statvfs(getenv("HUGEMAP_HEAP") ?: "", &volume));
	return volume.f_bavail * volume.f_frsize;
}

static void expect_success(pid_t child)
{
	int status;

	expect(child > 0 && waitpid(child, &status, 0) == child && !status);
}

static void kinds(void)
{
	char *memory = calloc(3, MIB);

	expect(memory && in_a_file(memory) && holds(memory, 3 * MIB, 0));
	free(memory);
	for (size_t alignment = 64; alignment <= 16 * MIB; alignment *= 8) {
		memory = aligned_alloc(alignment, 16 * MIB);
		expect(in_a_file(memory) && (uintptr_t)memory % alignment == 0);
		memory[0] = memory[16 * MIB - 1] = 1;
		free(memory);
	}
	memory = malloc(100);
	expect(memory && !in_a_file(memory));
	free(memory);
}

static void resize(void)
{
	char *memory = malloc(1000);
	size_t size = 1000;

	expect(memory);
	memset(memory, 7, size);
	for (int step = 0; step < 22; step++) {
		size_t next = step < 15 ? size * 2 : size / 3;

		memory = realloc(memory, next);
		expect(memory && holds(memory, next < size ? next : size, 7));
		expect(next < MIB || in_a_file(memory));
		memset(memory, 7, size = next);
	}
	free(memory);
}

static void *churn(void *id)
{
	for (size_t i = 0; i < 20; i++) {
		size_t size = MIB + i * 100003;
		char *memory = filled(size, (int)(uintptr_t)id);

		memory = realloc(memory, size = size * (i % 3 + 1) / 2);
		expect(memory && holds(memory, size / 2, (int)(uintptr_t)id));
		free(memory);
	}
	return NULL;
}

static void family(void)
{
	char *memory = filled(5 * MIB, 1);
	int go[2];
	pid_t child;

	expect(!pipe(go));
	child = fork();
	if (!child) {
		expect(read(go[0], &go[1], 1) == 1 &&
		       holds(memory, 5 * MIB, 1));
		memset(memory, 2, 5 * MIB);
		child = fork();
		expect(in_a_file(memory) && holds(memory, 5 * MIB, 2));
		if (child)
			expect_success(child);
		free(memory);
		free(filled(3 * MIB, 3));
		_exit(EXIT_SUCCESS);
	}
	memset(memory, 4, 5 * MIB);
	expect(write(go[1], "", 1) == 1);
	expect_success(child);
	expect(holds(memory, 5 * MIB, 4));
	free(memory);
}

static void threads(void)
{
	pthread_t ids[THREADS];

	for (uintptr_t i = 0; i < THREADS; i++)
		expect(!pthread_create(&ids[i], NULL, churn, (void *)(i + 1)));
	family();
	for (int i = 0; i < THREADS; i++)
		pthread_join(ids[i], NULL);
}

/* XFS frees a deleted file's blocks in the background. */
static void await_space(size_t size)
{
	while (free_space() < size)
		usleep(10000);
}

static void full(void)
{
	size_t space = free_space();
	char *argv[] = { "true", NULL };
	char *blocks[256];
	size_t count = 0;
	pid_t child;

	while ((blocks[count] = malloc(14 * MIB)))
		expect(++count < sizeof(blocks) / sizeof(*blocks));
	expect(errno == ENOMEM && count > space / (32 * MIB));
	for (size_t i = 0; i < count; i++)
		memset(blocks[i], 9, 14 * MIB);

	/* There is no room for a copy, and spawning needs none. */
	expect(fork() == -1 && errno == ENOMEM);
	expect(!posix_spawnp(&child, "true", NULL, NULL, argv, environ));
	expect_success(child);

	while (count--) {
		expect(holds(blocks[count], 14 * MIB, 9));
		free(blocks[count]);
	}
	await_space(space - 8 * MIB);
}

static void hold(void)
{
	puts(filled(64 * MIB, 0));
	fflush(stdout);
	pause();
}

static bool advised(const void *memory, const char *flag)
{
	FILE *smaps = fopen("/proc/self/smaps", "re");
	bool inside = false, found = false;
	char line[512];

	expect(smaps);
	while (fgets(line, sizeof(line), smaps)) {
		if (!isupper(line[0]))
			inside = covers(line, memory);
		else if (inside &&
			 !strncmp(line, "VmFlags:", strlen("VmFlags:")))
			found = strstr(line, flag);
	}
	fclose(smaps);
	return found;
}

static void sample_until_small(const char *memory, size_t size)
{
	static size_t at;

	while (!advised(memory, " nh")) {
		for (int i = 0; i < 16; i++) {
			at = at * 6364136223846793005U + 1;
			expect(memory[(at >> 20) % size] == 7);
		}
	}
}

/* For a memory limit well below the size. The test's time limit ends the loops. */
static void phases(void)
{
	const size_t size = 192 * MIB;
	char *small = aligned_alloc(2 * MIB, 4 * MIB);
	char *memory;

	expect(!advised(small, " hg"));
	memory = aligned_alloc(2 * MIB, size);
	expect(advised(small, " hg") && advised(memory, " hg"));
	memset(memory, 7, size);
	expect(!madvise(small, 4 * MIB, MADV_NOHUGEPAGE));

	sample_until_small(memory, size);
	expect(!madvise(memory, size, MADV_HUGEPAGE));
	sample_until_small(memory, size);
	while (!advised(memory, " hg"))
		expect(holds(memory, size, 7));
	expect(advised(small, " nh"));
}

/* Its output is flushed by whichever thread ends last. */
static void leave(void)
{
	expect(advised(malloc(64 * MIB), " hg"));
	fputs("left", stdout);
	pthread_exit(NULL);
}

static void *advise_forever(void *memory)
{
	while (!madvise(memory, MIB, MADV_HUGEPAGE) &&
	       !madvise(memory, MIB, MADV_NOHUGEPAGE))
		;
	return NULL;
}

/* With a heap or without. */
static void advise(void)
{
	void *memory =
		mmap(NULL, MIB, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	pthread_t thread;

	expect(!pthread_create(&thread, NULL, advise_forever, memory));
	for (int i = 0; i < 50; i++) {
		pid_t child = fork();

		if (!child)
			_exit(madvise(memory, MIB, MADV_HUGEPAGE) ||
			      madvise(memory, MIB, MADV_NOHUGEPAGE));
		expect_success(child);
	}
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*run)(void);
	} uses[] = {
		{ "kinds", kinds },	{ "resize", resize },
		{ "threads", threads }, { "family", family },
		{ "full", full },	{ "hold", hold },
		{ "phases", phases },	{ "leave", leave },
		{ "advise", advise },
	};

	for (size_t i = 0; argc == 2 && i < sizeof(uses) / sizeof(*uses); i++) {
		if (!strcmp(argv[1], uses[i].name)) {
			uses[i].run();
			return EXIT_SUCCESS;
		}
	}
	return EXIT_FAILURE;
}
