// SPDX-License-Identifier: GPL-2.0
/*
 * Puts jemalloc's large allocations in files, one file for each.
 *
 * Deleting a file discards its dirty pages, whereas XFS writes them out before
 * it punches a hole. One large file would therefore write all that is freed.
 */
#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdbool.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/wait.h>
#include <jemalloc/jemalloc.h>

#include "daemon/util.h"
#include "tools/preload/preload.h"

/* jemalloc is loaded only when there is to be a heap. */
#pragma weak mallctl
#pragma weak mallctlbymib
#pragma weak mallctlnametomib
#pragma weak mallocx
#pragma weak malloc_conf

#define LARGE 1048576
#define TEXT(number) #number
#define LARGE_ARENA(size) "oversize_threshold:" TEXT(size)
/* As many as the kernel allows a process mappings, by default. */
#define MAX_FILES 65536

struct heap_file {
	char *start;
	size_t size;
	/* What jemalloc has not given back yet. */
	size_t in_use;
	/* During a fork, the child's. */
	void *copy;
};

static char heap_directory[PATH_MAX];
static extent_hooks_t *anonymous;

/* Held across a fork, and so taken before jemalloc's own locks. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
/* In address order. */
static struct heap_file files[MAX_FILES];
static size_t nr_files;

static __thread struct {
	bool copied;
	/* Our fork() is the caller, and will report a failure. */
	bool wrapped;
} forking __attribute__((tls_model("initial-exec")));

/* The first file that ends after @address. */
static struct heap_file *file_from(const char *address)
{
	size_t low = 0, high = nr_files;

	while (low < high) {
		size_t middle = (low + high) / 2;

		if (files[middle].start + files[middle].size <= address)
			low = middle + 1;
		else
			high = middle;
	}
	return &files[low];
}

static bool add_file(char *start, size_t size, size_t in_use)
{
	struct heap_file *file;
	bool fits;

	pthread_mutex_lock(&lock);
	fits = nr_files < MAX_FILES;
	if (fits) {
		file = file_from(start);
		memmove(file + 1, file,
			(files + nr_files++ - file) * sizeof(*file));
		*file = (struct heap_file){ .start = start,
					    .size = size,
					    .in_use = in_use };
	}
	pthread_mutex_unlock(&lock);
	return fits;
}

/* A fork that skips the handlers must find no heap, not the parent's. */
static bool keep_from_children(void *start, size_t size)
{
	return !madvise(start, size, MADV_DONTFORK);
}

static void *allocate(extent_hooks_t *hooks, void *wanted, size_t size,
		      size_t alignment, bool *zero, bool *commit,
		      unsigned int arena)
{
	size_t slack = alignment > HMD_WINDOW_SIZE ? alignment : 0;
	size_t whole = roundup(size + slack, HMD_WINDOW_SIZE);
	char *start;

	if (wanted || whole < size)
		return NULL;
	/*
	 * jemalloc's own records come in whole huge pages, and belong in memory.
	 * An allocation never does: cache_oblivious adds a page to each.
	 */
	if (size % HMD_WINDOW_SIZE == 0)
		return anonymous->alloc(anonymous, NULL, size, alignment, zero,
					commit, arena);

	start = preload_map_file(heap_directory, whole, NULL);
	if (!start)
		return NULL;
	if (-(uintptr_t)start % alignment + size > whole ||
	    !keep_from_children(start, whole) ||
	    !add_file(start, whole, size)) {
		munmap(start, whole);
		return NULL;
	}
	*zero = *commit = true;
	return start + -(uintptr_t)start % alignment;
}

/* A realloc() that shrinks gives back only a part. */
static bool release(extent_hooks_t *hooks, void *start, size_t size,
		    bool committed, unsigned int arena)
{
	struct heap_file gone = { .start = start, .size = size };
	struct heap_file *file;

	pthread_mutex_lock(&lock);
	file = file_from(start);
	if (file < files + nr_files && file->start <= (char *)start) {
		file->in_use -= size;
		gone = file->in_use ? (struct heap_file){} : *file;
		if (file->in_use)
			madvise(start, size, MADV_REMOVE);
		else
			memmove(file, file + 1,
				(files + --nr_files - file) * sizeof(*file));
	}
	pthread_mutex_unlock(&lock);

	if (gone.size)
		munmap(gone.start, gone.size);
	return false;
}

static bool allow_split(extent_hooks_t *hooks, void *start, size_t size,
			size_t first, size_t second, bool committed,
			unsigned int arena)
{
	return false;
}

static extent_hooks_t file_hooks = {
	.alloc = allocate,
	.dalloc = release,
	.split = allow_split,
};

static void drop_copies(void)
{
	for (struct heap_file *file = files; file < files + nr_files; file++) {
		if (file->copy)
			munmap(file->copy, file->size);
		file->copy = NULL;
	}
}

static void before_fork(void)
{
	pthread_mutex_lock(&lock);
	forking.copied = true;
	for (size_t i = 0; forking.copied && i < nr_files; i++) {
		files[i].copy = preload_map_file(heap_directory, files[i].size,
						 files[i].start);
		forking.copied = files[i].copy;
	}
}

static void after_fork_in_parent(void)
{
	drop_copies();
	pthread_mutex_unlock(&lock);
}

static void after_fork_in_child(void)
{
	if (!forking.copied && forking.wrapped)
		_exit(PRELOAD_EXIT_FAILURE);
	errno = ENOSPC;
	if (!forking.copied)
		preload_die("cannot copy the heap for a child");

	for (struct heap_file *file = files; file < files + nr_files; file++) {
		if (mremap(file->copy, file->size, file->size,
			   MREMAP_MAYMOVE | MREMAP_FIXED,
			   file->start) == MAP_FAILED ||
		    !keep_from_children(file->start, file->size))
			preload_die("cannot give a child its heap");
		file->copy = NULL;
	}
	pthread_mutex_unlock(&lock);
}

/* Fork handlers cannot fail a fork, so undo it if the heap was not copied. */
preload_export pid_t fork(void)
{
	static pid_t (*_Atomic next)(void);
	pid_t child;

	if (!next)
		next = (pid_t(*)(void))dlsym(RTLD_NEXT, "fork");
	forking.copied = forking.wrapped = true;
	child = next();
	forking.wrapped = false;
	if (child <= 0 || forking.copied)
		return child;

	while (waitpid(child, NULL, 0) < 0 && errno == EINTR)
		;
	errno = ENOMEM;
	return -1;
}

/* The arena for large allocations exists once there has been one. */
static int hook_large_arena(void)
{
	void *first = mallocx(LARGE, 0);
	extent_hooks_t *hooks = &file_hooks;
	size_t name[3], length = 3;
	unsigned int arena;
	size_t size = sizeof(arena);
	int err;

	err = mallctl("arenas.lookup", &arena, &size, &first, sizeof(first));
	err = err ?: mallctlnametomib("arena.0.extent_hooks", name, &length);
	if (err || !arena)
		return err ?: ENOTSUP;
	name[1] = arena;
	size = sizeof(void *);
	return mallctlbymib(name, length, &anonymous, &size, &hooks,
			    sizeof(void *));
}

void preload_heap_init(const char *directory)
{
	errno = ENAMETOOLONG;
	if (!memccpy(heap_directory, directory, '\0', sizeof(heap_directory)))
		preload_die("bad heap directory");
	errno = ELIBACC;
	if (!mallctl)
		preload_die(
			"jemalloc is not loaded; install " PRELOAD_ALLOCATOR);

	/* Without retain, freed extents come back to us at once. */
	malloc_conf = LARGE_ARENA(LARGE) ",retain:false,cache_oblivious:true";
	errno = hook_large_arena();
	if (errno)
		preload_die("cannot set up jemalloc");
	/* After jemalloc's own: ours then run first before, and last after. */
	pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}
