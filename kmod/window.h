/* SPDX-License-Identifier: GPL-2.0 */
/* A window on its way to being one huge folio. */
#ifndef HUGEMAPFS_WINDOW_H
#define HUGEMAPFS_WINDOW_H

#include "hugemapfs.h"
#include "trace.h"

struct hugemapfs_window {
	struct hugemapfs_control *control;
	struct file *file;
	struct address_space *mapping;
	pgoff_t index;
	/* Evict a whole cached window even if it could not be copied. */
	bool may_reread;
	/* The purse pays for reading it. */
	bool guessed;
};

/* What a window held a moment ago. */
struct hugemapfs_survey {
	unsigned int uptodate_pages;
	bool occupied;
	bool huge;
	bool dirty;
	/* Being read or written. */
	bool in_flight;
	bool held;
};

static inline pgoff_t hugemapfs_last_page(const struct hugemapfs_window *w)
{
	return w->index + HUGEMAPFS_WINDOW_PAGES - 1;
}

static inline loff_t hugemapfs_first_byte(const struct hugemapfs_window *w)
{
	return (loff_t)w->index << PAGE_SHIFT;
}

static inline loff_t hugemapfs_last_byte(const struct hugemapfs_window *w)
{
	return hugemapfs_first_byte(w) + HPAGE_PMD_SIZE - 1;
}

static inline void hugemapfs_note(const struct hugemapfs_window *w,
				  enum hugemapfs_counter event)
{
	hugemapfs_count(w->control, event);
	trace_hugemapfs_window(w->mapping->host, w->index, event);
}

/* insert.c */
bool hugemapfs_direct_write_in_flight(const struct inode *inode);
int hugemapfs_fill_empty(const struct hugemapfs_window *w, struct folio *huge,
			 enum hugemapfs_counter event);
int hugemapfs_replace(const struct hugemapfs_window *w, struct folio *huge,
		      enum hugemapfs_counter event);

/* window.c */
int hugemapfs_walk(const struct hugemapfs_window *w,
		   int (*visit)(struct folio *, void *), void *data);
struct hugemapfs_survey hugemapfs_survey(const struct hugemapfs_window *w);

#endif /* HUGEMAPFS_WINDOW_H */
