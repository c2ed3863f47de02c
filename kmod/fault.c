// SPDX-License-Identifier: GPL-2.0
/*
 * mmap, and the choice of page size at each fault.
 *
 * A mapping is XFS's own, with its operations wrapped.  The core maps a PMD
 * whenever the slot is empty and the folio is huge, so all that is done here is
 * to put that folio in the cache before XFS looks, and to count.
 *
 * vm_file is a backing file whose user path is on our mount.  That holds the
 * superblock and the module for as long as any VMA uses these operations.
 */
#include <linux/file.h>
#include <linux/mm.h>

#include "hugemapfs.h"
#include "trace.h"

/* An outcome is this, or the counter of the reason for a fallback. */
#define HUGEMAPFS_HUGE HUGEMAPFS_COUNTER_faults_2m

/* So many cached windows just before a fault make it part of a scan. */
#define HUGEMAPFS_SCAN_HISTORY 2

static struct hugemapfs_control *hugemapfs_control_of(struct file *lower)
{
	return HUGEMAPFS_SB(file_user_inode(lower)->i_sb)->layers.control;
}

static const struct vm_operations_struct *hugemapfs_lower_ops(
	const struct vm_fault *vmf)
{
	return HUGEMAPFS_I(file_user_inode(vmf->vma->vm_file))->lower_vm_ops;
}

static pgoff_t hugemapfs_window_of(const struct vm_fault *vmf)
{
	return round_down(vmf->pgoff, HUGEMAPFS_WINDOW_PAGES);
}

/* Would the core map a PMD for this fault, given a huge folio or extent? */
static enum hugemapfs_counter hugemapfs_check_mapping(struct vm_fault *vmf)
{
	struct vm_area_struct *vma = vmf->vma;
	pmd_t pmd = pmdp_get_lockless(vmf->pmd);

	if (hugemapfs_thp_disabled(vma))
		return HUGEMAPFS_COUNTER_fallback_advice;
	if (!thp_vma_suitable_order(vma, vmf->address, HPAGE_PMD_ORDER))
		return HUGEMAPFS_COUNTER_fallback_alignment;
	if (!hugemapfs_window_below_eof(vma->vm_file->f_mapping,
					hugemapfs_window_of(vmf)))
		return HUGEMAPFS_COUNTER_fallback_eof;
	if ((vmf->flags & FAULT_FLAG_WRITE) && !(vma->vm_flags & VM_SHARED))
		return HUGEMAPFS_COUNTER_fallback_cow;
	/* A leaf is the work of another thread, which came first. */
	if (!pmd_none(pmd) && !pmd_leaf(pmd))
		return HUGEMAPFS_COUNTER_fallback_page_table;
	return HUGEMAPFS_HUGE;
}

/* The rule: should this fault bring in a huge folio?  Must not sleep. */
static enum hugemapfs_counter hugemapfs_decide(struct vm_fault *vmf)
{
	struct file *lower = vmf->vma->vm_file;

	if (READ_ONCE(hugemapfs_control_of(lower)->mode) ==
	    HUGEMAPFS_MODE_NEVER)
		return HUGEMAPFS_COUNTER_fallback_policy;
	return hugemapfs_check_mapping(vmf);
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

/*
 * The cache itself is the history, so any number of threads and processes can
 * scan their own parts of one file, and a mapping needs no state.
 */
static bool hugemapfs_is_scan(struct vm_fault *vmf)
{
	struct vm_area_struct *vma = vmf->vma;
	pgoff_t first = round_up(vma->vm_pgoff, HUGEMAPFS_WINDOW_PAGES);
	pgoff_t index = hugemapfs_window_of(vmf);

	if (vma->vm_flags & (VM_SEQ_READ | VM_RAND_READ))
		return vma->vm_flags & VM_SEQ_READ;
	if (index == first)
		return false;

	for (int i = 0; i < HUGEMAPFS_SCAN_HISTORY && index > first; i++) {
		index -= HUGEMAPFS_WINDOW_PAGES;
		if (!hugemapfs_window_is_huge(vma->vm_file->f_mapping, index))
			return false;
	}
	return true;
}

/* How many windows after the fault's own to read ahead: 0 if all are there. */
static unsigned int hugemapfs_plan_readahead(struct vm_fault *vmf)
{
	struct vm_area_struct *vma = vmf->vma;
	struct address_space *mapping = vma->vm_file->f_mapping;
	unsigned int ahead =
		READ_ONCE(hugemapfs_control_of(vma->vm_file)->readahead);
	pgoff_t end = vma->vm_pgoff + vma_pages(vma);

	if (!hugemapfs_is_scan(vmf))
		return 0;

	for (; ahead; ahead--) {
		pgoff_t index = hugemapfs_window_of(vmf) +
				ahead * HUGEMAPFS_WINDOW_PAGES;

		if (index + HUGEMAPFS_WINDOW_PAGES <= end &&
		    hugemapfs_window_below_eof(mapping, index) &&
		    !hugemapfs_window_is_huge(mapping, index))
			break;
	}
	return ahead;
}

static enum hugemapfs_counter hugemapfs_outcome_of(int err)
{
	switch (err) {
	case 0:
		return HUGEMAPFS_HUGE;
	case -ENOMEM:
		return HUGEMAPFS_COUNTER_fallback_memory;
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
 * Makes the fault's window huge, or says in @outcome why not.  A user's fault
 * does so without the mm's lock the first time round, and gets VM_FAULT_RETRY:
 * the VMA may be gone by then.
 *
 * Its next attempt is marked as tried, but MAP_POPULATE and mlock() start afresh
 * after each retry, and would never get past a fill that keeps failing.  So any
 * other fault is finished in one go, by XFS too.
 */
static vm_fault_t hugemapfs_prepare(struct vm_fault *vmf, struct file *lower,
				    enum hugemapfs_counter *outcome)
{
	struct hugemapfs_control *control = hugemapfs_control_of(lower);
	pgoff_t index = hugemapfs_window_of(vmf);
	bool ready = hugemapfs_window_is_ready(lower->f_mapping, index);
	unsigned int ahead = 0;
	vm_fault_t ret = 0;

	if (!(vmf->flags & FAULT_FLAG_TRIED))
		ahead = hugemapfs_plan_readahead(vmf);
	if (ready && !ahead)
		return 0;

	if (!ready)
		ret = VM_FAULT_MAJOR;
	if (fault_flag_allow_retry_first(vmf->flags)) {
		if (vmf->flags & FAULT_FLAG_RETRY_NOWAIT)
			return ready ? 0 : VM_FAULT_RETRY;
		if (vmf->flags & FAULT_FLAG_USER) {
			release_fault_lock(vmf);
			ret |= VM_FAULT_RETRY;
		} else {
			vmf->flags |= FAULT_FLAG_TRIED;
		}
	}
	*outcome = hugemapfs_outcome_of(
		hugemapfs_window_fill(control, lower, index, ahead));
	return ret;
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
	/* For use after the mm's lock has been dropped. */
	struct file *lower = get_file(vmf->vma->vm_file);
	enum hugemapfs_counter outcome = hugemapfs_decide(vmf);
	vm_fault_t ret = 0;

	if (outcome == HUGEMAPFS_HUGE)
		ret = hugemapfs_prepare(vmf, lower, &outcome);
	if (!(ret & VM_FAULT_RETRY))
		ret |= hugemapfs_lower_ops(vmf)->fault(vmf);
	if (ret & VM_FAULT_LOCKED)
		hugemapfs_count_fault(lower, vmf,
				      hugemapfs_served(vmf, outcome));
	fput(lower);
	return ret;
}

/* Runs before ->fault() for a read, under RCU. */
static vm_fault_t hugemapfs_map_pages(struct vm_fault *vmf, pgoff_t start,
				      pgoff_t end)
{
	enum hugemapfs_counter outcome = hugemapfs_decide(vmf);
	vm_fault_t ret;

	/*
	 * One small folio would get the window a page table, for good.  Huge
	 * folios are left to ->fault() as well, because it can read ahead.
	 */
	if (outcome == HUGEMAPFS_HUGE)
		return 0;

	ret = hugemapfs_lower_ops(vmf)->map_pages(vmf, start, end);
	if (ret & VM_FAULT_NOPAGE) {
		if (pmd_leaf(pmdp_get_lockless(vmf->pmd)))
			outcome = HUGEMAPFS_HUGE;
		hugemapfs_count_fault(vmf->vma->vm_file, vmf, outcome);
	}
	return ret;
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

static vm_fault_t hugemapfs_huge_fault(struct vm_fault *vmf, unsigned int order)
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

static vm_fault_t hugemapfs_page_mkwrite(struct vm_fault *vmf)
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
	.huge_fault = hugemapfs_huge_fault,
	.map_pages = hugemapfs_dax_map_pages,
	.page_mkwrite = hugemapfs_page_mkwrite,
	.pfn_mkwrite = hugemapfs_pfn_mkwrite,
};

int hugemapfs_mmap(struct file *file, struct vm_area_struct *vma)
{
	struct hugemapfs_inode *hi = HUGEMAPFS_I(file_inode(file));
	struct backing_file_ctx ctx = hugemapfs_backing_ctx(file);
	int err;

	err = backing_file_mmap(hugemapfs_io_file(file), vma, &ctx);
	if (err)
		return err;

	/* The same for every mapping of the inode. */
	WRITE_ONCE(hi->lower_vm_ops, vma->vm_ops);
	vma->vm_ops = IS_DAX(hi->lower) ? &hugemapfs_dax_vm_ops :
					  &hugemapfs_cache_vm_ops;
	return 0;
}
