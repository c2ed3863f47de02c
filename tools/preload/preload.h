/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The library that "hugemap run" preloads. It lives inside other people's
 * programs, so it links nothing but libc and never calls malloc().
 */
#ifndef PRELOAD_H
#define PRELOAD_H

#include <stddef.h>

#define PRELOAD_LIBRARY "libhugemap-run.so"
#define PRELOAD_ALLOCATOR "libjemalloc.so.2"

/* The directory for the heap's files. */
#define PRELOAD_HEAP_VARIABLE "HUGEMAP_HEAP"
/* The st_dev of each mount whose daemon is to be told, with commas between. */
#define PRELOAD_DEVICES_VARIABLE "HUGEMAP_DEVICES"

#define PRELOAD_EXIT_FAILURE 125
#define preload_export __attribute__((visibility("default")))

void preload_announce_init(const char *list);
void preload_heap_init(const char *directory);

/* Says "hugemap run: @what: " and errno's text on stderr, and exits. */
void preload_die(const char *what) __attribute__((noreturn));

/*
 * Maps a new unlinked file of @size bytes, which holds @contents or else zeros.
 * Its space is reserved, so no store can raise SIGBUS. NULL on failure.
 */
void *preload_map_file(const char *directory, size_t size,
		       const void *contents);

#endif
