/* SPDX-License-Identifier: GPL-2.0 */
/* Gives DAX files the aligned extents that 2 MiB mappings need. */
#ifndef HMD_EXTENTS_H
#define HMD_EXTENTS_H

#include "fs/hmfs.h"

/* Best effort: a file that cannot be prepared works on small pages. */
void hmd_extents_resized(const struct hmfs_file *file, off_t old_size);

#endif
