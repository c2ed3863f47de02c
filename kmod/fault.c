// SPDX-License-Identifier: GPL-2.0
/*
 * mmap, and faults, which carry out what rule.c decides.
 *
 * A mapping is XFS's own, with its operations wrapped.  The core maps a PMD
 * whenever the slot is empty and the folio is huge, so all that is done here is
 * to put the right folio in the cache before XFS looks, and to count.
 *
 * vm_file is a backing file whose user path is on our mount.  That holds the
 * superblock and the module for as long as any VMA uses these operations.
 */
#include <linux/file.h>
#include <linux/mm.h>
#include <linux/userfaultfd_k.h>

#include "hugemapfs.h"
#include "pud.h"
#include "trace.h"

/* Stores to a file are tried again small until so many in a row have failed. */
#define HUGEMAPFS_MAX_REFUSALS 256
#define HUGEMAPFS_MAX_REFAULTS 8

static const struct vm_operations_struct *hugemapfs_lower_ops(
	const struct vm_fault *vmf)
{
	return HUGEMAPFS_I(file_user_inode(vmf->vma->vm_file))->lower_vm_ops;
}

static void hugemapfs_count_fault(struct file *lower, struct vm_fault *vmf,
				  enum hugemapfs_counter outcome)
{
	struct hugemapfs_control *control = hugemapfs_control_of(lower);

	hugemapfs_count(control, outcome);
	if (outcome != HUGEMAPFS_HUGE)
		hugemapfs_count(control, HUGEMAPFS_COUNTER_faults_4k);
	trace_hugemapfs_fault(file_inode(lower), vmf->pgoff, outcome);
}

static void hugemapfs_count_wait(struct file *lower, u64 started)
{
	struct hugemapfs_control *control = hugemapfs_control_of(lower);
	enum hugemapfs_counter bucket = HUGEMAPFS_COUNTER_waits_100us;
	u64 us = div_u64(ktime_get_ns() - started, NSEC_PER_USEC);

	for (u64 limit = 100;
	     us > limit && bucket < HUGEMAPFS_COUNTER_waits_longer; limit *= 10)
		bucket++;
	hugemapfs_count(control, bucket);
	this_cpu_add(control->stats->value[HUGEMAPFS_COUNTER_wait_us], us);
}

static enum hugemapfs_counter hugemapfs_outcome_of(int err)
{
	switch (err) {
	case 0:
		return HUGEMAPFS_HUGE;
	case -ENOMEM:
		return HUGEMAPFS_COUNTER_fallback_memory;
	case -EDQUOT:
		return HUGEMAPFS_COUNTER_fallback_policy;
	case -ENODATA:
		return HUGEMAPFS_COUNTER_fallback_eof;
	case -EBUSY:
	case -EINTR:
		return HUGEMAPFS_COUNTER_fallback_busy;
	default:
		return HUGEMAPFS_COUNTER_fallback_io;
	}
}

/*
 * Call before any I/O.  A user's fault waits without the mm's lock the first
 * time round, and gets VM_FAULT_RETRY: the VMA may be gone by then.
 *
 * Its next attempt is marked as tried, but MAP_POPULATE and mlock() start afresh
 * after each retry, and would never get past a fill that keeps failing.  So any
 * other fault is finished in one go, by XFS too.
 */
static vm_fault_t hugemapfs_unlock_for_io(struct vm_fault *vmf,
					  struct hugemapfs_plan *plan)
{
	if (!fault_flag_allow_retry_first(vmf->flags))
		return 0;
	if (!(vmf->flags & FAULT_FLAG_USER)) {
		vmf->flags |= FAULT_FLAG_TRIED;
		return 0;
	}
	plan->pinned = get_file(vmf->vma->vm_file);
	release_fault_lock(vmf);
	return VM_FAULT_RETRY;
}

static bool hugemapfs_must_not_wait(const struct vm_fault *vmf)
{
	return fault_flag_allow_retry_first(vmf->flags) &&
	       (vmf->flags & FAULT_FLAG_RETRY_NOWAIT);
}

/* Makes the fault's window huge, or says in @plan why not. */
static vm_fault_t hugemapfs_make_huge(struct vm_fault *vmf, struct file *lower,
				      struct hugemapfs_plan *plan)
{
	pgoff_t index = hugemapfs_window_of(vmf);
	bool ready = hugemapfs_window_is_ready(lower->f_mapping, index);
	vm_fault_t ret;
	u64 started;

	if (ready && !plan->lead.windows)
		return 0;
	if (hugemapfs_must_not_wait(vmf))
		return ready ? 0 : VM_FAULT_RETRY;

	ret = hugemapfs_unlock_for_io(vmf, plan);
	started = ktime_get_ns();
	plan->outcome = hugemapfs_outcome_of(hugemapfs_window_fill(
		hugemapfs_control_of(lower), lower, index, plan->lead));
	hugemapfs_count_wait(lower, started);
	return ready ? ret : ret | VM_FAULT_MAJOR;
}

static vm_fault_t hugemapfs_make_small(struct vm_fault *vmf, struct file *lower,
				       struct hugemapfs_plan *plan)
{
	vm_fault_t ret;
	u64 started;

	if (hugemapfs_must_not_wait(vmf))
		return VM_FAULT_RETRY;

	ret = hugemapfs_unlock_for_io(vmf, plan);
	started = ktime_get_ns();
	hugemapfs_window_split(
		hugemapfs_control_of(lower), lower, hugemapfs_window_of(vmf),
		plan->outcome == HUGEMAPFS_COUNTER_fallback_space);
	hugemapfs_count_wait(lower, started);
	return ret;
}

/* XFS does not read around a page that it finds in the cache. */
static vm_fault_t hugemapfs_read_miss(struct vm_fault *vmf, struct file *lower,
				      struct hugemapfs_plan *plan)
{
	struct hugemapfs_pages pages;
	struct folio *folio;
	vm_fault_t ret;
	u64 started;

	if (hugemapfs_must_not_wait(vmf))
		return 0;
	pages = hugemapfs_plan_miss(vmf, plan);
	if (!pages.count)
		return 0;

	ret = hugemapfs_unlock_for_io(vmf, plan);
	started = ktime_get_ns();
	hugemapfs_read_small(lower, pages);
	if (pages.guessed)
		hugemapfs_purse_mark(lower, pages, vmf->pgoff);
	folio = filemap_get_folio(lower->f_mapping, vmf->pgoff);
	if (!IS_ERR(folio)) {
		folio_wait_locked_killable(folio);
		folio_put(folio);
	}
	hugemapfs_count(hugemapfs_control_of(lower),
			HUGEMAPFS_COUNTER_small_reads);
	hugemapfs_count_wait(lower, started);
	return ret | VM_FAULT_MAJOR;
}

/* Whatever was decided, the folio that XFS found settles the size. */
static enum hugemapfs_counter hugemapfs_served(struct vm_fault *vmf,
					       enum hugemapfs_counter outcome)
{
	enum hugemapfs_counter possible = hugemapfs_check_mapping(vmf);

	if (possible == HUGEMAPFS_HUGE &&
	    folio_order(page_folio(vmf->page)) == HPAGE_PMD_ORDER)
		return HUGEMAPFS_HUGE;
	if (outcome != HUGEMAPFS_HUGE)
		return outcome;
	if (possible != HUGEMAPFS_HUGE)
		return possible;
	/* The folio was split or reclaimed before XFS got to it. */
	return HUGEMAPFS_COUNTER_fallback_busy;
}

static vm_fault_t hugemapfs_fault(struct vm_fault *vmf)
{
	struct file *lower = vmf->vma->vm_file;
	struct hugemapfs_plan plan;
	vm_fault_t ret = 0;

	hugemapfs_decide(vmf, &plan);
	if (hugemapfs_is_store(vmf))
		hugemapfs_check_space(vmf, &plan);
	hugemapfs_purse_touch(vmf);

	if (plan.outcome == HUGEMAPFS_HUGE)
		ret = hugemapfs_make_huge(vmf, lower, &plan);
	else if (plan.split)
		ret = hugemapfs_make_small(vmf, lower, &plan);
	if (!(ret & VM_FAULT_RETRY) && plan.outcome != HUGEMAPFS_HUGE)
		ret |= hugemapfs_read_miss(vmf, lower, &plan);
	if (!(ret & VM_FAULT_RETRY))
		ret |= hugemapfs_lower_ops(vmf)->fault(vmf);
	if (ret & VM_FAULT_LOCKED)
		hugemapfs_count_fault(lower, vmf,
				      hugemapfs_served(vmf, plan.outcome));
	if (plan.pinned)
		fput(plan.pinned);
	return ret;
}

/*
 * Can a huge folio be mapped without ->fault()?  Only that reads ahead, and only
 * that shows the touch to the daemon, which follows scans and reads the rest.
 */
static bool hugemapfs_is_settled(const struct vm_fault *vmf,
				 const struct hugemapfs_plan *plan)
{
	struct address_space *mapping = vmf->vma->vm_file->f_mapping;

	return !plan->lead.windows && !plan->lead.guessed &&
	       !(vmf->flags & FAULT_FLAG_TRIED) &&
	       READ_ONCE(mapping->nrpages) >= hugemapfs_file_pages(mapping) &&
	       hugemapfs_window_is_huge(mapping, hugemapfs_window_of(vmf));
}

/* Runs before ->fault() for a read, under RCU. */
static vm_fault_t hugemapfs_map_pages(struct vm_fault *vmf, pgoff_t start,
				      pgoff_t end)
{
	struct hugemapfs_plan plan;
	vm_fault_t ret;

	/* One small folio would get the window a page table, for good. */
	hugemapfs_decide(vmf, &plan);
	if (plan.outcome == HUGEMAPFS_HUGE && !hugemapfs_is_settled(vmf, &plan))
		return 0;

	hugemapfs_purse_touch(vmf);
	ret = hugemapfs_lower_ops(vmf)->map_pages(vmf, start, end);
	if (ret & VM_FAULT_NOPAGE) {
		if (pmd_leaf(pmdp_get_lockless(vmf->pmd)))
			plan.outcome = HUGEMAPFS_HUGE;
		else if (plan.outcome == HUGEMAPFS_HUGE)
			plan.outcome = HUGEMAPFS_COUNTER_fallback_busy;
		hugemapfs_count_fault(vmf->vma->vm_file, vmf, plan.outcome);
	}
	return ret;
}

/*
 * Before ->map_pages(), the core allocates and clears a page table, which a huge
 * folio does not need.  It tries this first, if huge pages are enabled for the
 * VMA.  If the folio goes meanwhile, ->map_pages() maps nothing without a table.
 */
static vm_fault_t hugemapfs_huge_fault(struct vm_fault *vmf, unsigned int order)
{
	struct vm_area_struct *vma = vmf->vma;

	if (order != HPAGE_PMD_ORDER ||
	    (vmf->flags & (FAULT_FLAG_WRITE | FAULT_FLAG_UNSHARE)) ||
	    userfaultfd_armed(vma) ||
	    !hugemapfs_window_is_huge(vma->vm_file->f_mapping,
				      hugemapfs_window_of(vmf)))
		return VM_FAULT_FALLBACK;

	guard(rcu)();
	return hugemapfs_map_pages(vmf, vmf->pgoff, vmf->pgoff) ?:
		       VM_FAULT_FALLBACK;
}

/* On DAX the extents decide, and the core has tried ->huge_fault() first. */
static vm_fault_t hugemapfs_dax_fault(struct vm_fault *vmf)
{
	enum hugemapfs_counter outcome = hugemapfs_check_mapping(vmf);
	vm_fault_t ret = hugemapfs_lower_ops(vmf)->fault(vmf);

	if (outcome == HUGEMAPFS_HUGE)
		outcome = HUGEMAPFS_COUNTER_fallback_extent;
	if (!(ret & (VM_FAULT_ERROR | VM_FAULT_RETRY)))
		hugemapfs_count_fault(vmf->vma->vm_file, vmf, outcome);
	return ret;
}

static vm_fault_t hugemapfs_dax_huge_fault(struct vm_fault *vmf,
					   unsigned int order)
{
	vm_fault_t ret = hugemapfs_lower_ops(vmf)->huge_fault(vmf, order);

	if (!(ret & (VM_FAULT_ERROR | VM_FAULT_RETRY | VM_FAULT_FALLBACK)))
		hugemapfs_count_fault(vmf->vma->vm_file, vmf, HUGEMAPFS_HUGE);
	return ret;
}

static vm_fault_t hugemapfs_dax_map_pages(struct vm_fault *vmf, pgoff_t start,
					  pgoff_t end)
{
	/* Nothing to map, but without this a fault needs the mmap_lock. */
	return 0;
}

/* Our caller holds the folio, so only ->fault() can split it. */
static vm_fault_t hugemapfs_refault(struct vm_fault *vmf)
{
	unmap_mapping_pages(vmf->vma->vm_file->f_mapping, vmf->pgoff, 1, false);
	return VM_FAULT_NOPAGE;
}

static vm_fault_t hugemapfs_page_mkwrite(struct vm_fault *vmf)
{
	struct hugemapfs_inode *hi =
		HUGEMAPFS_I(file_user_inode(vmf->vma->vm_file));
	bool huge = folio_order(page_folio(vmf->page)) == HPAGE_PMD_ORDER;
	vm_fault_t ret;

	/* With a PTE in place, this store has not been through ->fault(). */
	if (huge && vmf->pte) {
		struct hugemapfs_plan plan;

		hugemapfs_decide(vmf, &plan);
		hugemapfs_check_space(vmf, &plan);
		/*
		 * An instruction that loads from the page too may map it again
		 * for reading, and never reach ->fault() as a store.
		 */
		if (plan.split &&
		    atomic_add_unless(&hi->refaults, 1, HUGEMAPFS_MAX_REFAULTS))
			return hugemapfs_refault(vmf);
	}

	ret = hugemapfs_lower_ops(vmf)->page_mkwrite(vmf);
	/* A quota or a shared extent can refuse 2 MiB and still allow 4 KiB. */
	if (huge && (ret & VM_FAULT_SIGBUS) &&
	    atomic_add_unless(&hi->refused_stores, 1, HUGEMAPFS_MAX_REFUSALS))
		return hugemapfs_refault(vmf);
	if ((ret & VM_FAULT_LOCKED) && atomic_read(&hi->refused_stores))
		atomic_set(&hi->refused_stores, 0);
	if (atomic_read(&hi->refaults))
		atomic_set(&hi->refaults, 0);
	return ret;
}

static vm_fault_t hugemapfs_dax_page_mkwrite(struct vm_fault *vmf)
{
	return hugemapfs_lower_ops(vmf)->page_mkwrite(vmf);
}

static vm_fault_t hugemapfs_pfn_mkwrite(struct vm_fault *vmf)
{
	return hugemapfs_lower_ops(vmf)->pfn_mkwrite(vmf);
}

/* No ->close(), which would stop VMAs from merging. */
static const struct vm_operations_struct hugemapfs_cache_vm_ops = {
	.fault = hugemapfs_fault,
	.huge_fault = hugemapfs_huge_fault,
	.map_pages = hugemapfs_map_pages,
	.page_mkwrite = hugemapfs_page_mkwrite,
};

static const struct vm_operations_struct hugemapfs_dax_vm_ops = {
	.fault = hugemapfs_dax_fault,
	.huge_fault = hugemapfs_dax_huge_fault,
	.map_pages = hugemapfs_dax_map_pages,
	.page_mkwrite = hugemapfs_dax_page_mkwrite,
	.pfn_mkwrite = hugemapfs_pfn_mkwrite,
};

int hugemapfs_mmap(struct file *file, struct vm_area_struct *vma)
{
	struct hugemapfs_inode *hi = HUGEMAPFS_I(file_inode(file));
	struct backing_file_ctx ctx = hugemapfs_backing_ctx(file);
	int err;

	if (hugemapfs_pud_mmap(file, vma))
		return 0;

	err = backing_file_mmap(hugemapfs_io_file(file), vma, &ctx);
	if (err)
		return err;

	if (vma->vm_flags & VM_EXEC)
		WRITE_ONCE(hi->executed, true);
	/* The same for every mapping of the inode. */
	WRITE_ONCE(hi->lower_vm_ops, vma->vm_ops);
	vma->vm_ops = IS_DAX(hi->lower) ? &hugemapfs_dax_vm_ops :
					  &hugemapfs_cache_vm_ops;
	return 0;
}
