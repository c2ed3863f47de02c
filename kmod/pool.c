// SPDX-License-Identifier: GPL-2.0
/*
 * A reserve of huge folios, for faults that find memory fragmented.
 *
 * A folio leaves for good, and is charged to its user when it enters the page
 * cache.  A worker replaces it, and is the only one here that compacts.
 *
 * There is no shrinker: a machine whose memory is full of cache reclaims all the
 * time, and would drain the pool of pages that it cannot get back.
 */
#include <linux/cpuset.h>
#include <linux/mempolicy.h>
#include <linux/oom.h>
#include <linux/slab.h>

#include "hugemapfs.h"

#define HUGEMAPFS_POOL_TEND_EVERY HZ
/* An attempt that fails may have compacted, and reclaimed a little. */
#define HUGEMAPFS_POOL_RETRY_AFTER (10 * HZ)
/* Its size as a multiple of the memory that is available to everyone else. */
#define HUGEMAPFS_POOL_GROWS_TO 2
#define HUGEMAPFS_POOL_SHRINKS_TO 4
/* Nothing can migrate a folio while it is here. */
#define HUGEMAPFS_POOL_GFP \
	((GFP_TRANSHUGE_LIGHT & ~__GFP_MOVABLE) | __GFP_THISNODE)

struct hugemapfs_pool_node {
	/* Innermost.  Guards the list and its count. */
	spinlock_t lock;
	struct list_head folios;
	unsigned long count;
	/* The worker's own, in jiffies. */
	u64 retry_at;
} ____cacheline_aligned_in_smp;

struct hugemapfs_pool {
	/* In folios. */
	unsigned long size;
	struct delayed_work tend;
	struct notifier_block oom;
	struct hugemapfs_pool_node nodes[];
};

static void hugemapfs_pool_add(struct hugemapfs_pool *pool, struct folio *folio)
{
	struct hugemapfs_pool_node *node = &pool->nodes[folio_nid(folio)];

	spin_lock(&node->lock);
	list_add(&folio->lru, &node->folios);
	WRITE_ONCE(node->count, node->count + 1);
	spin_unlock(&node->lock);
}

/* Takes back @folio, which has never been in the page cache. */
void hugemapfs_pool_return(struct hugemapfs_pool *pool, struct folio *folio)
{
	hugemapfs_pool_add(pool, folio);
	/* The size may have gone to 0 meanwhile, and the worker with it. */
	queue_delayed_work(system_long_wq, &pool->tend,
			   HUGEMAPFS_POOL_TEND_EVERY);
}

static struct folio *hugemapfs_pool_unlink(struct hugemapfs_pool_node *node)
{
	struct folio *folio;

	if (!READ_ONCE(node->count))
		return NULL;
	spin_lock(&node->lock);
	folio = list_first_entry_or_null(&node->folios, struct folio, lru);
	if (folio) {
		list_del(&folio->lru);
		WRITE_ONCE(node->count, node->count - 1);
	}
	spin_unlock(&node->lock);
	return folio;
}

/* memory_failure() marks only the page of a folio that is on no LRU list. */
static bool hugemapfs_has_bad_page(struct folio *folio)
{
	for (long i = 0; i < folio_nr_pages(folio); i++)
		if (PageHWPoison(folio_page(folio, i)))
			return true;
	return false;
}

/* A bad folio is leaked: the allocator holds back poison only in single pages. */
static struct folio *hugemapfs_pool_pop(struct hugemapfs_pool_node *node)
{
	struct folio *folio;

	do
		folio = hugemapfs_pool_unlink(node);
	while (folio && hugemapfs_has_bad_page(folio));
	return folio;
}

static bool hugemapfs_may_use_node(int nid)
{
#ifdef CONFIG_NUMA
	const struct mempolicy *policy = current->mempolicy;

	if (policy && policy->mode == MPOL_BIND &&
	    !node_isset(nid, policy->nodes))
		return false;
#endif
	return node_isset(nid, cpuset_current_mems_allowed);
}

/* Does it hold a folio that the caller may take? */
bool hugemapfs_pool_can_serve(const struct hugemapfs_pool *pool)
{
	for (int nid = 0; nid < nr_node_ids; nid++)
		if (READ_ONCE(pool->nodes[nid].count) &&
		    hugemapfs_may_use_node(nid))
			return true;
	return false;
}

/* Returns a folio, of the caller's own node if there is one; or NULL. */
struct folio *hugemapfs_pool_take(struct hugemapfs_pool *pool)
{
	struct folio *folio = NULL;
	int home = numa_mem_id();

	for (int i = 0; !folio && i < nr_node_ids; i++) {
		int nid = (home + i) % nr_node_ids;

		if (hugemapfs_may_use_node(nid))
			folio = hugemapfs_pool_pop(&pool->nodes[nid]);
	}
	return folio;
}

/* In folios. */
unsigned long hugemapfs_pool_held(const struct hugemapfs_pool *pool)
{
	unsigned long held = 0;

	for (int nid = 0; nid < nr_node_ids; nid++)
		held += READ_ONCE(pool->nodes[nid].count);
	return held;
}

/* Frees a node's folios until at most @keep are left, and returns how many. */
static unsigned long hugemapfs_pool_trim(struct hugemapfs_pool_node *node,
					 unsigned long keep)
{
	unsigned long freed = 0;
	struct folio *folio;

	while (READ_ONCE(node->count) > keep &&
	       (folio = hugemapfs_pool_pop(node))) {
		folio_put(folio);
		freed++;
		cond_resched();
	}
	return freed;
}

/* Returns how many pages that has freed. */
static unsigned long hugemapfs_pool_empty(struct hugemapfs_pool *pool)
{
	unsigned long freed = 0;

	for (int nid = 0; nid < nr_node_ids; nid++)
		freed += hugemapfs_pool_trim(&pool->nodes[nid], 0);
	return freed * HUGEMAPFS_WINDOW_PAGES;
}

/* The OOM killer stands down if this has freed anything. */
static int hugemapfs_pool_give_way(struct notifier_block *oom,
				   unsigned long unused, void *freed)
{
	*(unsigned long *)freed += hugemapfs_pool_empty(
		container_of(oom, struct hugemapfs_pool, oom));
	return NOTIFY_OK;
}

/* What the node of that @rank may hold now.  The shares add up to the size. */
static unsigned long hugemapfs_pool_share(const struct hugemapfs_pool *pool,
					  unsigned int rank,
					  unsigned int multiple)
{
	unsigned long bearable =
		si_mem_available() * multiple / HUGEMAPFS_WINDOW_PAGES;

	return (min(READ_ONCE(pool->size), bearable) + rank) /
	       num_node_state(N_NORMAL_MEMORY);
}

/*
 * Compaction comes only with reclaim.  Where there is little cache, that would
 * evict the very folios that the pool has given out, however hot they are: they
 * start on the inactive list, and stay there until reclaim has looked at them.
 */
static gfp_t hugemapfs_pool_effort(int nid)
{
	struct pglist_data *node = NODE_DATA(nid);
	long spare = atomic_long_read(&node->vm_stat[NR_INACTIVE_FILE]) -
		     atomic_long_read(&node->vm_stat[NR_FILE_PMDMAPPED]);
	long free = 0;

	for (int i = 0; i < MAX_NR_ZONES; i++)
		free += zone_page_state(&node->node_zones[i], NR_FREE_PAGES);
	return spare > free ? __GFP_DIRECT_RECLAIM : 0;
}

static void hugemapfs_pool_refill(struct hugemapfs_pool *pool, int nid,
				  unsigned int rank)
{
	struct hugemapfs_pool_node *node = &pool->nodes[nid];

	while (get_jiffies_64() >= node->retry_at &&
	       READ_ONCE(node->count) <
		       hugemapfs_pool_share(pool, rank,
					    HUGEMAPFS_POOL_GROWS_TO)) {
		struct folio *folio = __folio_alloc_node(
			HUGEMAPFS_POOL_GFP | hugemapfs_pool_effort(nid),
			HPAGE_PMD_ORDER, nid);

		if (folio)
			hugemapfs_pool_add(pool, folio);
		else
			node->retry_at =
				get_jiffies_64() + HUGEMAPFS_POOL_RETRY_AFTER;
		cond_resched();
	}
}

static void hugemapfs_pool_tend(struct work_struct *work)
{
	struct hugemapfs_pool *pool =
		container_of(work, struct hugemapfs_pool, tend.work);
	unsigned int rank = 0;
	int nid;

	for_each_node_state(nid, N_NORMAL_MEMORY)
	{
		hugemapfs_pool_trim(
			&pool->nodes[nid],
			hugemapfs_pool_share(pool, rank,
					     HUGEMAPFS_POOL_SHRINKS_TO));
		hugemapfs_pool_refill(pool, nid, rank++);
	}
	if (READ_ONCE(pool->size))
		queue_delayed_work(system_long_wq, &pool->tend,
				   HUGEMAPFS_POOL_TEND_EVERY);
}

/* @size is in folios.  The worker carries it out. */
int hugemapfs_pool_resize(struct hugemapfs_pool *pool, unsigned long size)
{
	if (size > totalram_pages() / HUGEMAPFS_WINDOW_PAGES)
		return -EINVAL;
	WRITE_ONCE(pool->size, size);
	mod_delayed_work(system_long_wq, &pool->tend, 0);
	return 0;
}

/* Returns a pool whose size is 0, or NULL. */
struct hugemapfs_pool *hugemapfs_pool_new(void)
{
	struct hugemapfs_pool *pool =
		kvzalloc(struct_size(pool, nodes, nr_node_ids), GFP_KERNEL);

	if (!pool)
		return NULL;
	for (int nid = 0; nid < nr_node_ids; nid++) {
		spin_lock_init(&pool->nodes[nid].lock);
		INIT_LIST_HEAD(&pool->nodes[nid].folios);
	}
	INIT_DELAYED_WORK(&pool->tend, hugemapfs_pool_tend);
	pool->oom.notifier_call = hugemapfs_pool_give_way;
	register_oom_notifier(&pool->oom);
	return pool;
}

void hugemapfs_pool_free(struct hugemapfs_pool *pool)
{
	/* Ends a refill that is under way. */
	WRITE_ONCE(pool->size, 0);
	cancel_delayed_work_sync(&pool->tend);
	hugemapfs_pool_empty(pool);
	unregister_oom_notifier(&pool->oom);
	kvfree(pool);
}
