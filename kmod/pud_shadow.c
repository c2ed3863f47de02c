// SPDX-License-Identifier: GPL-2.0
/* The shadows of 1 GiB mappings, and what keeps the mirrors true to them. */
#include <linux/file.h>
#include <linux/hmm.h>
#include <linux/kthread.h>
#include <linux/mman.h>
#include <linux/mmu_notifier.h>
#include <linux/sched/mm.h>
#include <linux/slab.h>
#include <linux/workqueue.h>

#include "pud.h"

/* How soon a mirror gives way to whoever waits to change its tree of VMAs. */
#define HUGEMAPFS_WATCH_MS 10
#define HUGEMAPFS_WINDOW_RETRIES 4

/* The address space that holds all of a mount's shadows. */
struct hugemapfs_shadow {
	struct mm_struct *mm;
	struct task_struct *owner;
	struct completion owned;
	/* A lookup may wait for a truncate, and that or a watch for a zap. */
	struct workqueue_struct *lookups;
	struct workqueue_struct *watches;
	struct workqueue_struct *zaps;
};

/* The part of a mirror that lies in one span. */
struct hugemapfs_span {
	struct mmu_interval_notifier notifier;
	struct hugemapfs_mirror *mirror;
	pgoff_t first;
	pgoff_t end;
	/* What the mirror's page tables may hold.  Under its lock. */
	bool has_entries;
	bool has_pud;
	/* Of the last PUD, whose pages need not be visited again. */
	unsigned long unreserved_pfn;
};

struct hugemapfs_call {
	struct work_struct work;
	struct completion done;
	long (*function)(void *arg);
	void *arg;
	long result;
};

static void hugemapfs_run_call(struct work_struct *work)
{
	struct hugemapfs_call *call = container_of(work, typeof(*call), work);

	call->result = call->function(call->arg);
	complete(&call->done);
}

/*
 * The core does not expect one task to be inside two address spaces' faults or
 * invalidations at once, so the inner one is a worker's.  lockdep has one class
 * for all mmap_locks and one for all notifiers, and would take flush_work() here
 * for recursion.  pud.h gives the order between the instances.
 */
static long hugemapfs_call(struct workqueue_struct *queue,
			   long (*function)(void *arg), void *arg)
{
	struct hugemapfs_call call = { .function = function, .arg = arg };

	INIT_WORK_ONSTACK(&call.work, hugemapfs_run_call);
	init_completion(&call.done);
	queue_work(queue, &call.work);
	wait_for_completion(&call.done);
	destroy_work_on_stack(&call.work);
	return call.result;
}

/*
 * A poisoned page is unmapped only if a task that asks for early notice has it
 * mapped.  This is that task.  It ignores the signal, and the notifier takes the
 * programs' entries down, so that their next access faults.
 */
static int hugemapfs_own_shadow(void *arg)
{
	struct hugemapfs_shadow *shadow = arg;

	current->flags |= PF_MCE_PROCESS | PF_MCE_EARLY;
	kthread_use_mm(shadow->mm);
	complete(&shadow->owned);
	for (;;) {
		set_current_state(TASK_IDLE);
		if (kthread_should_stop())
			break;
		schedule();
	}
	__set_current_state(TASK_RUNNING);
	kthread_unuse_mm(shadow->mm);
	return 0;
}

void hugemapfs_shadow_free(struct hugemapfs_shadow *shadow)
{
	if (!shadow)
		return;
	if (!IS_ERR(shadow->owner))
		kthread_stop(shadow->owner);
	if (shadow->lookups)
		destroy_workqueue(shadow->lookups);
	if (shadow->watches)
		destroy_workqueue(shadow->watches);
	if (shadow->zaps)
		destroy_workqueue(shadow->zaps);
	mmput(shadow->mm);
	kfree(shadow);
}

/* A module cannot make an address space, so it keeps the caller's. */
int hugemapfs_shadow_adopt(struct hugemapfs_control *control)
{
	struct hugemapfs_shadow *shadow;
	int err = 0;

	if (!boot_cpu_has(X86_FEATURE_GBPAGES))
		return -EOPNOTSUPP;
	if (!HUGEMAPFS_PUD_IS_SAFE) {
		pr_warn_once(
			"hugemapfs: 1 GiB pages are unsafe here; use Linux 6.12.84+, 6.18.21+ or 7.0+\n");
		return -EOPNOTSUPP;
	}
	shadow = kzalloc(sizeof(*shadow), GFP_KERNEL);
	if (!shadow)
		return -ENOMEM;
	shadow->mm = current->mm;
	mmget(shadow->mm);
	shadow->lookups = alloc_workqueue("hugemapfs_lookup", WQ_UNBOUND, 0);
	shadow->watches = alloc_workqueue("hugemapfs_watch",
					  WQ_UNBOUND | WQ_MEM_RECLAIM, 0);
	shadow->zaps = alloc_workqueue("hugemapfs_zap",
				       WQ_UNBOUND | WQ_MEM_RECLAIM, 0);
	init_completion(&shadow->owned);
	shadow->owner =
		kthread_run(hugemapfs_own_shadow, shadow, "hugemapfs_1g");
	if (!IS_ERR(shadow->owner))
		wait_for_completion(&shadow->owned);

	if (IS_ERR(shadow->owner) || !shadow->lookups || !shadow->watches ||
	    !shadow->zaps)
		err = -ENOMEM;
	else if (cmpxchg(&control->shadow, NULL, shadow))
		err = -EEXIST;
	if (err)
		hugemapfs_shadow_free(shadow);
	return err;
}

static unsigned long hugemapfs_shadow_address(struct hugemapfs_mirror *mirror,
					      pgoff_t index)
{
	return mirror->address + ((index - mirror->first) << PAGE_SHIFT);
}

static pgoff_t hugemapfs_shadow_index(struct hugemapfs_span *span,
				      unsigned long address)
{
	struct hugemapfs_mirror *mirror = span->mirror;

	address = clamp(address, hugemapfs_shadow_address(mirror, span->first),
			hugemapfs_shadow_address(mirror, span->end));
	return mirror->first + ((address - mirror->address) >> PAGE_SHIFT);
}

struct hugemapfs_zap {
	struct address_space *mapping;
	pgoff_t first;
	pgoff_t end;
};

static long hugemapfs_run_zap(void *arg)
{
	struct hugemapfs_zap *zap = arg;

	unmap_mapping_pages(zap->mapping, zap->first, zap->end - zap->first,
			    true);
	return 0;
}

/* On return no page table or TLB of any process maps the range. */
static void hugemapfs_take_down(struct hugemapfs_span *span, pgoff_t first,
				pgoff_t end)
{
	struct hugemapfs_zap zap = { &span->mirror->view, first, end };

	lockdep_assert_held(&span->mirror->lock);
	if (!span->has_entries || first >= end)
		return;

	/* 6.12 wants the program's mmap_lock for a zap of part of a PUD. */
	if (span->has_pud) {
		zap.first = span->first;
		zap.end = span->end;
	}
	hugemapfs_call(span->mirror->shadow->zaps, hugemapfs_run_zap, &zap);
	span->has_pud = false;
	span->has_entries = zap.first != span->first || zap.end != span->end;
}

/* XFS is about to unmap or write-protect a part of the shadow. */
static bool hugemapfs_invalidate(struct mmu_interval_notifier *notifier,
				 const struct mmu_notifier_range *range,
				 unsigned long seq)
{
	struct hugemapfs_span *span =
		container_of(notifier, typeof(*span), notifier);

	if (!mmu_notifier_range_blockable(range))
		return false;

	mutex_lock(&span->mirror->lock);
	mmu_interval_set_seq(notifier, seq);
	hugemapfs_take_down(span, hugemapfs_shadow_index(span, range->start),
			    hugemapfs_shadow_index(span, range->end));
	mutex_unlock(&span->mirror->lock);
	return true;
}

static const struct mmu_interval_notifier_ops hugemapfs_notifier_ops = {
	.invalidate = hugemapfs_invalidate,
};

static void hugemapfs_span_free(struct hugemapfs_span *span)
{
	mmu_interval_notifier_remove(&span->notifier);
	kfree(span);
}

static struct hugemapfs_span *hugemapfs_span_of(struct hugemapfs_mirror *mirror,
						pgoff_t index)
{
	unsigned long key = index / HUGEMAPFS_SPAN_PAGES;
	struct hugemapfs_span *span = xa_load(&mirror->spans, key);

	if (span)
		return span;

	span = kzalloc(sizeof(*span), GFP_KERNEL);
	if (!span)
		return NULL;
	span->mirror = mirror;
	span->first = max(key * HUGEMAPFS_SPAN_PAGES, mirror->first);
	span->end = min((key + 1) * HUGEMAPFS_SPAN_PAGES,
			mirror->first + mirror->pages);
	if (mmu_interval_notifier_insert(
		    &span->notifier, mirror->shadow->mm,
		    hugemapfs_shadow_address(mirror, span->first),
		    (span->end - span->first) << PAGE_SHIFT,
		    &hugemapfs_notifier_ops)) {
		kfree(span);
		return NULL;
	}
	if (xa_insert(&mirror->spans, key, span, GFP_KERNEL))
		hugemapfs_span_free(span);
	return xa_load(&mirror->spans, key);
}

/*
 * Has XFS map one page in the shadow, and gives the first pfn of the lookup's
 * range, supposing that all of it is contiguous with that page.
 */
static int hugemapfs_ask(struct hugemapfs_lookup *lookup, pgoff_t index,
			 bool write, unsigned long *pfn)
{
	struct mm_struct *mm = lookup->mirror->shadow->mm;
	unsigned long address = hugemapfs_shadow_address(lookup->mirror, index);
	unsigned long within = (1UL << lookup->order) - 1;
	unsigned long entry = 0;
	struct hmm_range range = {
		.notifier = &lookup->span->notifier,
		.notifier_seq = lookup->seq,
		.start = address,
		.end = address + PAGE_SIZE,
		.hmm_pfns = &entry,
		.default_flags =
			HMM_PFN_REQ_FAULT | (write ? HMM_PFN_REQ_WRITE : 0),
	};
	struct super_block *volume = file_inode(lookup->mirror->lower)->i_sb;
	struct page *page;
	int err;

	/*
	 * Sit out a freeze here.  Under the lock that all shadows share, the next
	 * mmap() would queue behind us, and every load behind that.
	 */
	if (write) {
		sb_start_pagefault(volume);
		sb_end_pagefault(volume);
	}
	mmap_read_lock(mm);
	err = hmm_range_fault(&range);
	mmap_read_unlock(mm);
	if (err)
		return err;

	/* A hole.  The huge zero page can be freed, and the small one cannot. */
	page = hmm_pfn_to_page(entry);
	if (!is_zone_device_page(page)) {
		*pfn = page_to_pfn(ZERO_PAGE(0));
		return lookup->order || write ? -ERANGE : 0;
	}

	*pfn = page_to_pfn(page) - (index & within);
	if (*pfn & within ||
	    (lookup->order && hmm_pfn_to_map_order(entry) < PMD_ORDER))
		return -ERANGE;
	return 0;
}

/*
 * With @write, looks first: a store must not fill a hole that it never touches.
 * A punch between the two can still have this one window filled with zeros.
 */
static int hugemapfs_ask_window(struct hugemapfs_lookup *lookup, pgoff_t index,
				bool write)
{
	unsigned long pfn;
	int err = hugemapfs_ask(lookup, index, false, &pfn);

	if (!err && pfn == lookup->pfn && write)
		err = hugemapfs_ask(lookup, index, true, &pfn);
	return err ?: pfn == lookup->pfn ? 0 : -ERANGE;
}

/*
 * With MAP_SYNC, a write fault may flush its own window, and so end the lookup.
 * The rest are still made writable, or each try would gain only one window.
 */
static int hugemapfs_ask_every_window(struct hugemapfs_lookup *lookup,
				      bool write)
{
	struct hugemapfs_span *span = lookup->span;
	bool stale = false;

	for (pgoff_t index = span->first; index < span->end;
	     index += HUGEMAPFS_WINDOW_PAGES) {
		int retries = write ? HUGEMAPFS_WINDOW_RETRIES : 0;
		int err = hugemapfs_ask_window(lookup, index, write);

		while (err == -EBUSY && retries--) {
			stale = true;
			lookup->seq = mmu_interval_read_begin(&span->notifier);
			err = hugemapfs_ask_window(lookup, index, write);
		}
		if (err)
			return err;
		cond_resched();
	}
	return stale ? -EBUSY : 0;
}

/*
 * Call while the shadow maps the range, so that later poison ends the lookup.
 * On a volume without rmapbt, the kernel marks only the head of a huge folio.
 */
static bool hugemapfs_is_poisoned(const struct hugemapfs_lookup *lookup)
{
	for (unsigned long i = 0; i < 1UL << lookup->order; i++)
		if (PageHWPoison(pfn_to_page(lookup->pfn + i)))
			return true;
	return PageHWPoison(compound_head(pfn_to_page(lookup->pfn)));
}

static long hugemapfs_run_lookup(void *arg)
{
	struct hugemapfs_lookup *lookup = arg;
	struct hugemapfs_span *span;
	int err;

	span = hugemapfs_span_of(lookup->mirror, lookup->index);
	if (!span)
		return -ENOMEM;
	lookup->span = span;
	lookup->seq = mmu_interval_read_begin(&span->notifier);

	err = hugemapfs_ask(lookup, lookup->index, lookup->write, &lookup->pfn);
	/* Reading first, so that one store does not fill a sparse span. */
	if (!err && lookup->order == PUD_ORDER)
		err = hugemapfs_ask_every_window(lookup, false);
	if (!err && hugemapfs_is_poisoned(lookup))
		err = -EHWPOISON;
	if (!err && lookup->order == PUD_ORDER && lookup->write)
		err = hugemapfs_ask_every_window(lookup, true);
	return err;
}

/*
 * The range must lie within the mirror.  Fails with -ERANGE if it is not one
 * aligned run of written blocks, with -EBUSY if the shadow changed meanwhile,
 * with -EHWPOISON after a media error, and with -EFAULT where XFS would raise
 * SIGBUS.
 */
int hugemapfs_mirror_look_up(struct hugemapfs_lookup *lookup)
{
	return hugemapfs_call(lookup->mirror->shadow->lookups,
			      hugemapfs_run_lookup, lookup);
}

/* Removes every entry, and lets the tree of VMAs change again. */
void hugemapfs_mirror_clear(struct hugemapfs_mirror *mirror)
{
	struct hugemapfs_span *span;
	unsigned long key;

	mutex_lock(&mirror->lock);
	if (mirror->holding) {
		xa_for_each(&mirror->spans, key, span)
			hugemapfs_take_down(span, span->first, span->end);
		WRITE_ONCE(mirror->holding, false);
		up_read_non_owner(&mirror->mapping.i_mmap_rwsem);
	}
	mutex_unlock(&mirror->lock);
}

static void hugemapfs_watch_later(struct hugemapfs_mirror *mirror)
{
	queue_delayed_work(mirror->shadow->watches, &mirror->watch,
			   msecs_to_jiffies(HUGEMAPFS_WATCH_MS));
}

/* munmap, exit and mm_take_all_locks() call no hook before they wait. */
static void hugemapfs_watch(struct work_struct *work)
{
	struct hugemapfs_mirror *mirror =
		container_of(work, typeof(*mirror), watch.work);

	if (rwsem_is_contended(&mirror->mapping.i_mmap_rwsem))
		hugemapfs_mirror_clear(mirror);
	else if (READ_ONCE(mirror->holding))
		hugemapfs_watch_later(mirror);
}

/* Takes the mirror's lock, with the tree of VMAs held still. */
static void hugemapfs_lock_holding(struct hugemapfs_mirror *mirror)
{
	mutex_lock(&mirror->lock);
	if (mirror->holding)
		return;
	mutex_unlock(&mirror->lock);

	down_read_non_owner(&mirror->mapping.i_mmap_rwsem);
	mutex_lock(&mirror->lock);
	if (mirror->holding) {
		up_read_non_owner(&mirror->mapping.i_mmap_rwsem);
		return;
	}
	mirror->view.i_mmap = mirror->mapping.i_mmap;
	WRITE_ONCE(mirror->holding, true);
	hugemapfs_watch_later(mirror);
}

/*
 * VFIO and ACRN take a reserved page in a VM_PFNMAP VMA for device memory, and
 * keep using it with no pin and no notifier.  They refuse any other.  Device
 * pages are born reserved, but nothing about DAX depends on that.
 *
 * The shadow maps these pages meanwhile, so DAX is not remaking their folios.
 * Those may be compound, which ClearPageReserved() does not allow.
 */
static void hugemapfs_unreserve(const struct hugemapfs_lookup *lookup)
{
	if (lookup->order == PUD_ORDER) {
		if (lookup->span->unreserved_pfn == lookup->pfn)
			return;
		lookup->span->unreserved_pfn = lookup->pfn;
	}
	for (unsigned long i = 0; i < 1UL << lookup->order; i++) {
		struct page *page = pfn_to_page(lookup->pfn + i);

		if (is_zone_device_page(page) && PageReserved(page))
			clear_bit(PG_reserved, hugemapfs_page_flags(page));
	}
}

/*
 * If the lookup still holds, keeps it so until hugemapfs_mirror_unlock(), for
 * the caller to make its entry.  @replace first removes the page's present one.
 */
bool hugemapfs_mirror_lock(struct hugemapfs_lookup *lookup, bool replace)
{
	struct hugemapfs_span *span = lookup->span;

	hugemapfs_lock_holding(lookup->mirror);
	if (mmu_interval_read_retry(&span->notifier, lookup->seq)) {
		mutex_unlock(&lookup->mirror->lock);
		return false;
	}
	if (replace)
		hugemapfs_take_down(span, lookup->index, lookup->index + 1);
	hugemapfs_unreserve(lookup);
	span->has_entries = true;
	span->has_pud |= lookup->order == PUD_ORDER;
	return true;
}

void hugemapfs_mirror_unlock(struct hugemapfs_lookup *lookup)
{
	mutex_unlock(&lookup->mirror->lock);
}

struct hugemapfs_shadow_map {
	struct hugemapfs_mirror *mirror;
	unsigned long prot;
	unsigned long flags;
};

static long hugemapfs_run_mmap(void *arg)
{
	struct hugemapfs_shadow_map *map = arg;
	struct hugemapfs_mirror *mirror = map->mirror;

	kthread_use_mm(mirror->shadow->mm);
	mirror->address =
		vm_mmap(mirror->lower, 0, mirror->pages << PAGE_SHIFT,
			map->prot, map->flags, mirror->first << PAGE_SHIFT);
	kthread_unuse_mm(mirror->shadow->mm);
	return IS_ERR_VALUE(mirror->address) ? mirror->address : 0;
}

static long hugemapfs_run_munmap(void *arg)
{
	struct hugemapfs_mirror *mirror = arg;
	int err;

	kthread_use_mm(mirror->shadow->mm);
	err = vm_munmap(mirror->address, mirror->pages << PAGE_SHIFT);
	kthread_unuse_mm(mirror->shadow->mm);
	return err;
}

/* Makes the shadow of @vma, a new shared mapping of our @file. */
struct hugemapfs_mirror *hugemapfs_mirror_new(struct hugemapfs_shadow *shadow,
					      struct file *file,
					      struct vm_area_struct *vma)
{
	struct hugemapfs_shadow_map map = {
		.prot = PROT_READ |
			(vma->vm_flags & VM_MAYWRITE ? PROT_WRITE : 0),
		.flags = MAP_SHARED_VALIDATE |
			 (vma->vm_flags & VM_SYNC ? MAP_SYNC : 0),
	};
	struct hugemapfs_mirror *mirror;

	/* The worker would wait for the lock that the caller holds. */
	if (vma->vm_mm == shadow->mm)
		return NULL;
	mirror = kzalloc(sizeof(*mirror), GFP_KERNEL_ACCOUNT);
	if (!mirror)
		return NULL;

	address_space_init_once(&mirror->mapping);
	address_space_init_once(&mirror->view);
	mirror->mapping.host = file_inode(file);
	mirror->mapping.a_ops = &empty_aops;
	mapping_set_gfp_mask(&mirror->mapping, GFP_KERNEL);
	mirror->shadow = shadow;
	mirror->lower = hugemapfs_io_file(file);
	mirror->first = vma->vm_pgoff;
	mirror->pages = vma_pages(vma);
	xa_init(&mirror->spans);
	mutex_init(&mirror->lock);
	INIT_DELAYED_WORK(&mirror->watch, hugemapfs_watch);

	map.mirror = mirror;
	if (hugemapfs_call(shadow->lookups, hugemapfs_run_mmap, &map)) {
		kfree(mirror);
		return NULL;
	}
	get_file(mirror->lower);
	return mirror;
}

/* No VMA may be left.  The last one's removal has ended the hold on the tree. */
void hugemapfs_mirror_free(struct hugemapfs_mirror *mirror)
{
	struct hugemapfs_span *span;
	unsigned long key;

	cancel_delayed_work_sync(&mirror->watch);
	xa_for_each(&mirror->spans, key, span)
		hugemapfs_span_free(span);
	xa_destroy(&mirror->spans);
	if (hugemapfs_call(mirror->shadow->lookups, hugemapfs_run_munmap,
			   mirror))
		pr_warn("hugemapfs: no memory to unmap a shadow; its mount stays busy\n");
	/* Last and from here: a worker's fput() would leave the mount busy. */
	fput(mirror->lower);
	mutex_destroy(&mirror->lock);
	kfree(mirror);
}
