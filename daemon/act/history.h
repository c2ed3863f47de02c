/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The habits of files, for the next daemon too. All daemons
 * share one table of fixed size; docs/architecture.md has the format. It is only a hint,
 * so whatever goes wrong with it is taken for "not known".
 */
#ifndef HMD_HISTORY_H
#define HMD_HISTORY_H

#include <stdint.h>

#define HMD_HISTORY_DIRECTORY "/var/lib/hugemapfs"

/* @fd is the file, opened for reading. */
uint64_t hmd_history_recall(const char *directory, int fd);
void hmd_history_record(const char *directory, int fd, uint64_t habit);

#endif
