/* SPDX-License-Identifier: GPL-2.0 */
/* The daemon's part in 1 GiB pages. A span is an aligned 1 GiB of a file. */
#ifndef HMD_GIGA_H
#define HMD_GIGA_H

#include "daemon/daemon.h"
#include "daemon/rules.h"

/* The one argument of the hugemapd that hmd_giga_enable() starts. */
#define HMD_GIGA_LEND_ARGUMENT "--lend-address-space"

/* Call first. Fails, and logs why, if maxpage=1g is given and can never be had. */
int hmd_giga_check(const struct hmd_daemon *daemon);

/* Gives the module an address space for its shadow mappings, once. */
int hmd_giga_enable(int control_fd);
/* All that the process does that leaves it. Returns an errno to exit with. */
int hmd_giga_lend(void);

/* Whether the part of a file that has @profile should get 1 GiB pages. */
bool hmd_giga_wanted(const struct hmd_profile *profile,
		     const struct hmd_options *options);

/* Whether a shared mapping of the DAX file @fd would get one at @offset. */
bool hmd_giga_span_ready(int fd, const GArray *segments,
			 const struct hmd_options *options, uint64_t offset);

/* Best effort: a span that cannot be prepared works on smaller pages. */
void hmd_giga_allocating(const struct hmd_daemon *daemon,
			 const struct hmfs_file *file, off_t offset,
			 off_t length);
void hmd_giga_resized(const struct hmd_daemon *daemon,
		      const struct hmfs_file *file, off_t old_size);

#endif
