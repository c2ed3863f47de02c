// SPDX-License-Identifier: GPL-2.0
#include "fs/users.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysmacros.h>

#include "fs/internal.h"

/* A file can pass to a new process while the others are being read. */
#define SEARCH_PASSES 3

/* No inode has this number. It marks a process that may not be inspected. */
#define HIDDEN 0

/* The place of the start time in /proc/PID/stat, counted from the name. */
#define START_TIME_FIELD 20

struct hmfs_users {
	dev_t dev;
	uint64_t mount_time;
	/* For each process that has been read, the set of its inode numbers. */
	GHashTable *inodes_of;
};

struct hmfs_users *hmfs_users_new(dev_t dev, uint64_t mount_time)
{
	struct hmfs_users *users = g_new(struct hmfs_users, 1);

	users->dev = dev;
	users->mount_time = mount_time;
	users->inodes_of = g_hash_table_new_full(
		NULL, NULL, NULL, (GDestroyNotify)g_hash_table_destroy);
	return users;
}

void hmfs_users_free(struct hmfs_users *users)
{
	g_hash_table_destroy(users->inodes_of);
	g_free(users);
}

dev_t hmfs_parse_device(const char *text, int base)
{
	char *colon;
	unsigned int high = strtoul(text, &colon, base);

	return makedev(high, *colon ? strtoul(colon + 1, NULL, base) : 0);
}

static void add(GHashTable *inodes, uint64_t ino)
{
	g_hash_table_add(inodes, g_memdup2(&ino, sizeof(ino)));
}

static void add_open(GHashTable *inodes, dev_t dev, const char *task)
{
	g_autofree char *path = g_build_filename(task, "fd", NULL);
	g_autoptr(GDir) fds = g_dir_open(path, 0, NULL);
	const char *name;

	while (fds && (name = g_dir_read_name(fds))) {
		g_autofree char *link = g_build_filename(path, name, NULL);
		struct statx stx;

		/* This asks nothing of any daemon or server. */
		if (!statx(AT_FDCWD, link, AT_STATX_DONT_SYNC, STATX_INO,
			   &stx) &&
		    makedev(stx.stx_dev_major, stx.stx_dev_minor) == dev)
			add(inodes, stx.stx_ino);
	}
}

/* Returns false for a thread that has ended, and so has no mapping at all. */
static bool add_mapped(GHashTable *inodes, dev_t dev, const char *task)
{
	g_autofree char *path = g_build_filename(task, "maps", NULL);
	FILE *maps = fopen(path, "re");
	char device[16], ino[24];
	bool alive = false;

	if (!maps) {
		if (errno != ENOENT && errno != ESRCH)
			add(inodes, HIDDEN);
		return false;
	}
	while (fscanf(maps, "%*s %*s %*s %15s %23s%*[^\n]", device, ino) == 2) {
		alive = true;
		if (hmfs_parse_device(device, 16) == dev)
			add(inodes, g_ascii_strtoull(ino, NULL, 10));
	}
	alive &= !ferror(maps);
	fclose(maps);
	return alive;
}

static GHashTable *read_process(dev_t dev, pid_t pid)
{
	GHashTable *inodes = g_hash_table_new_full(g_int64_hash, g_int64_equal,
						   g_free, NULL);
	g_autofree char *path = g_strdup_printf("/proc/%d/task", pid);
	g_autoptr(GDir) tasks = g_dir_open(path, 0, NULL);
	const char *name;

	/* The first thread can end before the others. */
	while (tasks && (name = g_dir_read_name(tasks))) {
		g_autofree char *task = g_build_filename(path, name, NULL);

		/* In this order, as a file is mapped before it is closed. */
		add_open(inodes, dev, task);
		if (add_mapped(inodes, dev, task))
			break;
	}
	return inodes;
}

static bool has(struct hmfs_users *users, pid_t pid, uint64_t ino)
{
	void *key = GINT_TO_POINTER(pid);
	GHashTable *inodes = g_hash_table_lookup(users->inodes_of, key);

	if (!inodes) {
		inodes = read_process(users->dev, pid);
		g_hash_table_insert(users->inodes_of, key, inodes);
	}
	return g_hash_table_contains(inodes, &ino);
}

bool hmfs_users_include(struct hmfs_users *users, pid_t pid, uint64_t ino)
{
	return has(users, pid, ino) || has(users, pid, HIDDEN);
}

uint64_t hmfs_start_time(pid_t pid)
{
	g_autofree char *path = g_strdup_printf("/proc/%d/stat", pid);
	g_autofree char *text = NULL;
	g_auto(GStrv) fields = NULL;

	if (!g_file_get_contents(path, &text, NULL, NULL))
		return 0;
	fields = g_strsplit(strrchr(text, ')') ?: "", " ", 0);
	if (g_strv_length(fields) <= START_TIME_FIELD)
		return 0;
	return g_ascii_strtoull(fields[START_TIME_FIELD], NULL, 10);
}

static bool may_be_heir(struct hmfs_users *users, pid_t pid, uint64_t ino)
{
	return has(users, pid, ino) ||
	       (has(users, pid, HIDDEN) &&
		hmfs_start_time(pid) >= users->mount_time);
}

pid_t hmfs_users_find(struct hmfs_users *users, uint64_t ino)
{
	for (int pass = 0; pass < SEARCH_PASSES; pass++) {
		g_autoptr(GDir) processes = g_dir_open("/proc", 0, NULL);
		const char *name;

		while (processes && (name = g_dir_read_name(processes))) {
			pid_t pid = (pid_t)g_ascii_strtoll(name, NULL, 10);

			if (pid && may_be_heir(users, pid, ino))
				return pid;
		}
	}
	return 0;
}
