/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Which processes have a mount's files open or mapped, according to /proc.
 */
#ifndef HMFS_USERS_H
#define HMFS_USERS_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* Remembers what it has read, so it is good for one round of questions. */
struct hmfs_users;

struct hmfs_users *hmfs_users_new(dev_t dev, uint64_t mount_time);
void hmfs_users_free(struct hmfs_users *users);

/* Also true of a process that may not be inspected. */
bool hmfs_users_include(struct hmfs_users *users, pid_t pid, uint64_t ino);

/*
 * Returns any user of the inode, or 0. A process that may not be inspected counts
 * unless it started before the mount, and so can have inherited none of its files.
 */
pid_t hmfs_users_find(struct hmfs_users *users, uint64_t ino);

/* In clock ticks since boot, or 0 if there is no such process. */
uint64_t hmfs_start_time(pid_t pid);

/* Reads MAJOR:MINOR. */
dev_t hmfs_parse_device(const char *text, int base);

#endif
