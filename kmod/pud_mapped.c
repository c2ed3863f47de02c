// SPDX-License-Identifier: GPL-2.0
/* Measures 1 GiB mappings in a process's page tables, where pagemap will not. */
#include <linux/file.h>
#include <linux/magic.h>
#include <linux/sched/mm.h>
#include <linux/uaccess.h>

#include "pud.h"

static bool hugemapfs_has_pte(struct vm_area_struct *vma, unsigned long address)
{
	struct follow_pfnmap_args args = { .vma = vma, .address = address };

	if (follow_pfnmap_start(&args))
		return false;
	follow_pfnmap_end(&args);
	return true;
}

/* Adds up the entry at @address, and returns where it or the gap there ends. */
static unsigned long hugemapfs_measure_entry(struct vm_area_struct *vma,
					     unsigned long address,
					     unsigned long end,
					     struct hugemapfs_mapped *mapped)
{
	pgd_t *pgd = pgd_offset(vma->vm_mm, address);
	unsigned long next;
	p4d_t *p4d;
	pud_t pud;
	pmd_t pmd;

	if (pgd_none(pgdp_get(pgd)))
		return pgd_addr_end(address, end);
	p4d = p4d_offset(pgd, address);
	if (p4d_none(p4dp_get(p4d)))
		return p4d_addr_end(address, end);

	/* Huge entries come and go meanwhile, so each is read only once. */
	next = pud_addr_end(address, end);
	pud = pudp_get(pud_offset(p4d, address));
	if (pud_leaf(pud))
		mapped->bytes_1g += next - address;
	if (pud_leaf(pud) || pud_none(pud))
		return next;

	next = pmd_addr_end(address, end);
	pmd = pmdp_get_lockless(pmd_offset(&pud, address));
	if (pmd_leaf(pmd))
		mapped->bytes_2m += next - address;
	if (pmd_leaf(pmd) || pmd_none(pmd))
		return next;

	for (; address < next; address += PAGE_SIZE)
		if (hugemapfs_has_pte(vma, address))
			mapped->bytes_4k += PAGE_SIZE;
	return next;
}

static int hugemapfs_measure(struct mm_struct *mm,
			     struct hugemapfs_mapped *mapped)
{
	unsigned long address = mapped->start;

	/* The lock is dropped at each step, so as not to hold the process up. */
	while (address < mapped->end) {
		struct vm_area_struct *vma;

		if (fatal_signal_pending(current) ||
		    mmap_read_lock_killable(mm))
			return -EINTR;
		vma = find_vma_intersection(mm, address, mapped->end);
		if (!vma)
			address = mapped->end;
		else if (!hugemapfs_is_mirror(vma))
			address = vma->vm_end;
		else
			address = hugemapfs_measure_entry(
				vma, max(address, vma->vm_start),
				min_t(u64, mapped->end, vma->vm_end), mapped);
		mmap_read_unlock(mm);
		cond_resched();
	}
	return 0;
}

/*
 * ptrace_may_access() is not exported, but an open of pagemap has passed it.
 * Such a file names the address space that it was granted for, and no later one.
 */
static int hugemapfs_check_pagemap(int fd, const struct mm_struct *mm)
{
	struct file *pagemap = fget(fd);
	bool granted;

	if (!pagemap)
		return -EBADF;
	granted = file_inode(pagemap)->i_sb->s_magic == PROC_SUPER_MAGIC &&
		  pagemap->private_data == mm;
	fput(pagemap);
	return granted ? 0 : -EACCES;
}

static struct mm_struct *hugemapfs_mm_of(pid_t number)
{
	struct pid *pid = find_get_pid(number);
	struct task_struct *task = get_pid_task(pid, PIDTYPE_PID);
	struct mm_struct *mm;

	put_pid(pid);
	if (!task)
		return NULL;
	mm = get_task_mm(task);
	put_task_struct(task);
	return mm;
}

int hugemapfs_get_mapped(struct hugemapfs_mapped __user *arg)
{
	struct hugemapfs_mapped mapped;
	struct mm_struct *mm;
	int err;

	if (copy_from_user(&mapped, arg, sizeof(mapped)))
		return -EFAULT;
	if (!PAGE_ALIGNED(mapped.start | mapped.end) ||
	    mapped.start > mapped.end)
		return -EINVAL;
	mapped.bytes_1g = mapped.bytes_2m = mapped.bytes_4k = 0;

	mm = hugemapfs_mm_of(mapped.pid);
	if (!mm)
		return -ESRCH;
	err = hugemapfs_check_pagemap(mapped.pagemap_fd, mm) ?:
		      hugemapfs_measure(mm, &mapped);
	mmput(mm);
	if (err)
		return err;
	return copy_to_user(arg, &mapped, sizeof(mapped)) ? -EFAULT : 0;
}
