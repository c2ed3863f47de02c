// SPDX-License-Identifier: GPL-2.0
/*
 * Making a window huge for a fault: what it holds, the wait for its small folios
 * to be clean, the retries, and readahead.  insert.c changes the cache.
 */
#include <linux/delay.h>
#include <linux/fadvise.h>
#include <linux/sched/signal.h>

#include "window.h"

/* How often a fault tries to copy a window, and to make it huge at all. */
#define HUGEMAPFS_COPY_ATTEMPTS 2
#define HUGEMAPFS_FILL_ATTEMPTS 5
/* Well under the time that reading a window takes. */
#define HUGEMAPFS_RETRY_DELAY_US 50

bool hugemapfs_window_below_eof(struct address_space *mapping, pgoff_t index)
{
	return index + HUGEMAPFS_WINDOW_PAGES <= hugemapfs_file_pages(mapping);
}

struct folio *hugemapfs_get_huge(struct address_space *mapping, pgoff_t index)
{
	struct folio *folio = filemap_get_folio(mapping, index);

	if (IS_ERR(folio))
		return NULL;
	if (folio_order(folio) == HPAGE_PMD_ORDER)
		return folio;
	folio_put(folio);
	return NULL;
}

/* Takes no reference, so faults that look at the same folio share no write. */
bool hugemapfs_window_is_huge(struct address_space *mapping, pgoff_t index)
{
	XA_STATE(xas, &mapping->i_pages, index);
	void *entry;

	guard(rcu)();
	entry = xas_load(&xas);
	return entry && !xa_is_value(entry) &&
	       xas_get_order(&xas) == HPAGE_PMD_ORDER;
}

bool hugemapfs_window_is_ready(struct address_space *mapping, pgoff_t index)
{
	struct folio *huge = hugemapfs_get_huge(mapping, index);
	bool ready;

	if (!huge)
		return false;
	ready = folio_test_uptodate(huge);
	folio_put(huge);
	return ready;
}

/* Calls @visit on each cached folio of the window, until one call fails. */
int hugemapfs_walk(const struct hugemapfs_window *w,
		   int (*visit)(struct folio *, void *), void *data)
{
	pgoff_t last = hugemapfs_last_page(w);
	struct folio_batch batch;
	pgoff_t next = w->index;
	int err = 0;

	folio_batch_init(&batch);
	while (!err && next <= last &&
	       filemap_get_folios(w->mapping, &next, last, &batch)) {
		for (int i = 0; !err && i < folio_batch_count(&batch); i++)
			err = visit(batch.folios[i], data);
		/* Also drains this CPU's LRU batches, which hold references. */
		folio_batch_release(&batch);
	}
	return err;
}

static int hugemapfs_survey_folio(struct folio *folio, void *data)
{
	struct hugemapfs_survey *survey = data;

	survey->occupied = true;
	survey->huge |= folio_order(folio) == HPAGE_PMD_ORDER;
	survey->dirty |= folio_test_dirty(folio);
	survey->in_flight |=
		folio_test_locked(folio) || folio_test_writeback(folio);
	survey->held |= hugemapfs_folio_is_held(folio);
	if (folio_test_uptodate(folio))
		survey->uptodate_pages += folio_nr_pages(folio);
	return 0;
}

struct hugemapfs_survey hugemapfs_survey(const struct hugemapfs_window *w)
{
	struct hugemapfs_survey survey = {};

	hugemapfs_walk(w, hugemapfs_survey_folio, &survey);
	return survey;
}

/* Wakes kswapd and kcompactd unless the pool can help, and never does their work. */
static struct folio *hugemapfs_alloc_huge(const struct hugemapfs_window *w,
					  bool *pooled)
{
	gfp_t gfp = mapping_gfp_mask(w->mapping) & ~__GFP_DIRECT_RECLAIM;
	struct folio *huge;

	if (mapping_max_folio_order(w->mapping) < HPAGE_PMD_ORDER)
		return NULL;
	if (hugemapfs_pool_can_serve(w->control->pool))
		gfp &= ~__GFP_KSWAPD_RECLAIM;
	huge = hugemapfs_alloc_folio(gfp | __GFP_NOMEMALLOC | __GFP_NOWARN,
				     HPAGE_PMD_ORDER);
	*pooled = !huge;
	return huge ?: hugemapfs_pool_take(w->control->pool);
}

/*
 * Dirty data cannot move to the new folio: its blocks are reserved one by one,
 * and an fsync() in the gap would miss it.  It goes to the device first.
 */
static int hugemapfs_start_writeback(const struct hugemapfs_window *w)
{
	hugemapfs_note(w, HUGEMAPFS_COUNTER_windows_flushed);
	return filemap_fdatawrite_range(w->mapping, hugemapfs_first_byte(w),
					hugemapfs_last_byte(w));
}

static int hugemapfs_wait_folio(struct folio *folio, void *unused)
{
	return folio_wait_locked_killable(folio);
}

/* Waits until the small folios are clean and idle. */
static int hugemapfs_settle(const struct hugemapfs_window *w,
			    const struct hugemapfs_survey *survey)
{
	if (!survey->dirty && !survey->in_flight)
		return 0;
	if (survey->dirty && hugemapfs_start_writeback(w))
		return -EIO;
	/* Errors are kept for fsync() to report. */
	if (filemap_fdatawait_range_keep_errors(w->mapping,
						hugemapfs_first_byte(w),
						hugemapfs_last_byte(w)))
		return -EIO;
	return hugemapfs_walk(w, hugemapfs_wait_folio, NULL);
}

/* Returns what was paid for the pages that the window lacks, or -EDQUOT. */
static long hugemapfs_pay(const struct hugemapfs_window *w,
			  const struct hugemapfs_survey *survey)
{
	long price = HUGEMAPFS_WINDOW_PAGES - survey->uptodate_pages, paid;

	if (!w->guessed || price <= 0)
		return 0;
	paid = hugemapfs_purse_spend(w->file, price, true);
	if (paid == price)
		return paid;
	hugemapfs_purse_add(w->file, paid);
	return -EDQUOT;
}

/* One try at a window.  -EEXIST means that another may succeed. */
static int hugemapfs_try_fill(const struct hugemapfs_window *w,
			      const struct hugemapfs_survey *survey,
			      enum hugemapfs_counter event)
{
	struct folio *huge;
	bool pooled;
	long paid;
	int err;

	if (survey->held)
		return -EBUSY;
	if (hugemapfs_direct_write_in_flight(w->mapping->host))
		return -EEXIST;
	/* Before anything is written or evicted for its sake. */
	huge = hugemapfs_alloc_huge(w, &pooled);
	if (!huge)
		return -ENOMEM;

	paid = hugemapfs_pay(w, survey);
	if (paid < 0)
		err = paid;
	else if (survey->occupied)
		err = hugemapfs_settle(w, survey) ?:
			      hugemapfs_replace(w, huge, event);
	else
		err = hugemapfs_fill_empty(w, huge, event);
	if (err && paid > 0)
		hugemapfs_purse_add(w->file, paid);
	/* Or a cgroup that is full would drain the pool, a fault at a time. */
	if (pooled && err && err != -ECANCELED)
		hugemapfs_pool_return(w->control->pool, huge);
	else
		folio_put(huge);
	return err == -ECANCELED ? -EEXIST : err;
}

/*
 * An idle CPU's LRU batches keep their references to folios.  The one exported
 * way to drain them is a POSIX_FADV_DONTNEED that fails, so it is aimed at a
 * folio that we hold.
 */
static void hugemapfs_drain_lru(const struct hugemapfs_window *w)
{
	struct folio_batch batch;
	pgoff_t next = w->index;

	folio_batch_init(&batch);
	if (!filemap_get_folios(w->mapping, &next, hugemapfs_last_page(w),
				&batch))
		return;
	vfs_fadvise(w->file, folio_pos(batch.folios[0]),
		    folio_size(batch.folios[0]), POSIX_FADV_DONTNEED);
	folio_batch_release(&batch);
}

/* Gets a huge folio into the window, and starts to read it if need be. */
static int hugemapfs_start_fill(struct hugemapfs_window *w)
{
	for (int attempt = 0;; attempt++) {
		struct hugemapfs_survey survey = hugemapfs_survey(w);
		int err;

		if (survey.huge)
			return 0;
		if (attempt == HUGEMAPFS_FILL_ATTEMPTS)
			return -EBUSY;
		if (fatal_signal_pending(current))
			return -EINTR;

		if (attempt && !survey.held) {
			hugemapfs_drain_lru(w);
			fsleep(HUGEMAPFS_RETRY_DELAY_US);
		}
		w->may_reread = attempt >= HUGEMAPFS_COPY_ATTEMPTS;
		err = hugemapfs_try_fill(w, &survey,
					 HUGEMAPFS_COUNTER_windows_read);
		if (err != -EEXIST)
			return err;
	}
}

/* Starts whatever I/O the window will need, and waits for none. */
static int hugemapfs_read_ahead(const struct hugemapfs_window *w, bool small)
{
	struct hugemapfs_survey survey = hugemapfs_survey(w);

	if (survey.huge || survey.held || survey.in_flight)
		return 0;
	if (small) {
		struct hugemapfs_pages all = { w->index,
					       HUGEMAPFS_WINDOW_PAGES };

		if (survey.uptodate_pages < all.count &&
		    hugemapfs_pay(w, &survey) >= 0)
			hugemapfs_read_small(w->file, all);
		return 0;
	}
	if (survey.dirty)
		return hugemapfs_start_writeback(w);
	/* A copy needs no I/O, and can wait until the window is wanted. */
	if (survey.uptodate_pages == HUGEMAPFS_WINDOW_PAGES)
		return 0;
	return hugemapfs_try_fill(w, &survey,
				  HUGEMAPFS_COUNTER_windows_readahead);
}

static int hugemapfs_wait_read(const struct hugemapfs_window *w)
{
	struct folio *huge = hugemapfs_get_huge(w->mapping, w->index);
	int err = 0;

	if (!huge)
		return -EBUSY;
	if (folio_test_uptodate(huge))
		goto put;
	err = folio_lock_killable(huge);
	if (err)
		goto put;
	/* write() leaves a folio partly valid, and XFS will read the rest. */
	if (huge->mapping && !folio_test_uptodate(huge) &&
	    !folio_test_dirty(huge) && !folio_test_writeback(huge))
		err = -EIO;
	folio_unlock(huge);
put:
	folio_put(huge);

	/* One bad sector must cost its own page, and not the whole window. */
	if (err == -EIO)
		vfs_fadvise(w->file, hugemapfs_first_byte(w), HPAGE_PMD_SIZE,
			    POSIX_FADV_DONTNEED);
	return err;
}

/**
 * hugemapfs_window_fill() - cache a window as one huge folio
 * @control: where to count
 * @file: an XFS file on the page cache
 * @index: the window's first page
 * @lead: which of the windows that follow to start on as well
 *
 * Nothing is held on return, so the folio may be gone again at once.
 *
 * Return: 0; -ENOMEM without a free huge page or room in the cgroup; -EBUSY if
 * small folios are in use; -ENODATA past the end of the file; -EDQUOT if the
 * purse cannot pay; -EIO; or -EINTR.
 */
int hugemapfs_window_fill(struct hugemapfs_control *control, struct file *file,
			  pgoff_t index, struct hugemapfs_lead lead)
{
	struct hugemapfs_window window = {
		.control = control,
		.file = file,
		.mapping = file->f_mapping,
		.index = index,
		.guessed = lead.guessed,
	};
	struct hugemapfs_window next = window;
	int err;

	err = hugemapfs_start_fill(&window);
	if (err)
		return err;

	for (int i = 0; i < lead.windows && !fatal_signal_pending(current);
	     i++) {
		next.index += HUGEMAPFS_WINDOW_PAGES;
		err = hugemapfs_read_ahead(&next, lead.small & BIT_ULL(i));
		if (err && err != -EEXIST)
			break;
	}
	return hugemapfs_wait_read(&window);
}
