// SPDX-License-Identifier: GPL-2.0
#include "daemon/extents/agenda.h"

#include <glib.h>

#include "daemon/util.h"

struct item {
	struct hmd_visit visit;
	uint64_t due;
	/* NULL during its visit, unless it is asked for again meanwhile. */
	GSequenceIter *place;
};

struct hmd_agenda {
	hmd_visitor *visitor;
	void *ctx;
	GThread *thread;

	/* Innermost. */
	GMutex lock;
	GCond changed;
	GHashTable *by_ino;
	GSequence *by_due;
	/* 0 while the thread is awake. */
	uint64_t sleeps_until;
	bool stopping;
};

static int compare_due(const void *a, const void *b, void *unused)
{
	const struct item *first = a, *second = b;

	return (first->due > second->due) - (first->due < second->due);
}

static void schedule(struct hmd_agenda *agenda, struct item *item,
		     uint64_t delay)
{
	uint64_t due = MAX(hmd_now() + delay, item->visit.not_before);

	if (item->place && item->due <= due)
		return;
	if (item->place)
		g_sequence_remove(item->place);
	item->due = due;
	item->place = g_sequence_insert_sorted(agenda->by_due, item,
					       compare_due, NULL);
	if (due < agenda->sleeps_until)
		g_cond_signal(&agenda->changed);
}

/* Called with the lock, which it drops meanwhile. */
static void visit_item(struct hmd_agenda *agenda, struct item *item)
{
	struct hmd_visit visit = item->visit;
	bool again;

	g_sequence_remove(g_steal_pointer(&item->place));
	g_mutex_unlock(&agenda->lock);
	again = agenda->visitor(agenda->ctx, &visit);
	g_mutex_lock(&agenda->lock);

	if (visit.id.generation == item->visit.id.generation)
		item->visit = visit;
	if (again)
		schedule(agenda, item, visit.interval);
	else if (!item->place)
		g_hash_table_remove(agenda->by_ino,
				    GSIZE_TO_POINTER(visit.id.ino));
}

static void *run(void *data)
{
	struct hmd_agenda *agenda = data;

	g_mutex_lock(&agenda->lock);
	while (!agenda->stopping) {
		GSequenceIter *first =
			g_sequence_get_begin_iter(agenda->by_due);
		struct item *item = g_sequence_iter_is_end(first) ?
					    NULL :
					    g_sequence_get(first);

		if (item && item->due <= hmd_now()) {
			visit_item(agenda, item);
			continue;
		}
		agenda->sleeps_until = item ? item->due : UINT64_MAX;
		if (item)
			g_cond_wait_until(&agenda->changed, &agenda->lock,
					  (gint64)(item->due / HMD_USEC + 1));
		else
			g_cond_wait(&agenda->changed, &agenda->lock);
		agenda->sleeps_until = 0;
	}
	g_mutex_unlock(&agenda->lock);
	return NULL;
}

struct hmd_agenda *hmd_agenda_new(const char *name, hmd_visitor *visitor,
				  void *ctx)
{
	struct hmd_agenda *agenda = g_new0(struct hmd_agenda, 1);

	agenda->visitor = visitor;
	agenda->ctx = ctx;
	g_mutex_init(&agenda->lock);
	g_cond_init(&agenda->changed);
	agenda->by_ino = g_hash_table_new_full(NULL, NULL, NULL, g_free);
	agenda->by_due = g_sequence_new(NULL);
	agenda->thread = g_thread_new(name, run, agenda);
	return agenda;
}

void hmd_agenda_free(struct hmd_agenda *agenda, bool last_round)
{
	GHashTableIter iter;
	struct item *item;

	g_mutex_lock(&agenda->lock);
	agenda->stopping = true;
	g_cond_signal(&agenda->changed);
	g_mutex_unlock(&agenda->lock);
	g_thread_join(agenda->thread);

	g_hash_table_iter_init(&iter, agenda->by_ino);
	while (last_round &&
	       g_hash_table_iter_next(&iter, NULL, (void **)&item))
		agenda->visitor(agenda->ctx, &item->visit);

	g_sequence_free(agenda->by_due);
	g_hash_table_unref(agenda->by_ino);
	g_cond_clear(&agenda->changed);
	g_mutex_clear(&agenda->lock);
	g_free(agenda);
}

static struct item *find(struct hmd_agenda *agenda, uint64_t ino)
{
	return g_hash_table_lookup(agenda->by_ino, GSIZE_TO_POINTER(ino));
}

void hmd_agenda_add(struct hmd_agenda *agenda, struct hmd_inode_id id,
		    uint64_t delay)
{
	struct item *item;

	g_mutex_lock(&agenda->lock);
	item = find(agenda, id.ino);
	if (!item) {
		item = g_new0(struct item, 1);
		g_hash_table_insert(agenda->by_ino, GSIZE_TO_POINTER(id.ino),
				    item);
	}
	if (!item->visit.id.ino || item->visit.id.generation != id.generation)
		item->visit = (struct hmd_visit){ .id = id };
	schedule(agenda, item, delay);
	g_mutex_unlock(&agenda->lock);
}

void hmd_agenda_hasten(struct hmd_agenda *agenda, uint64_t ino, uint64_t delay)
{
	struct item *item;

	g_mutex_lock(&agenda->lock);
	item = find(agenda, ino);
	if (item) {
		item->visit.interval = 0;
		schedule(agenda, item, delay);
	}
	g_mutex_unlock(&agenda->lock);
}
