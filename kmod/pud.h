/* SPDX-License-Identifier: GPL-2.0 */
/*
 * 1 GiB mappings of DAX files.  README.md says why they are safe.
 *
 * XFS cannot map a PUD, and its rmap walks cannot meet one.  So each such
 * mapping has a shadow: an ordinary XFS mapping of the same range, in an address
 * space where no program runs.  The program's page table mirrors the shadow's,
 * as a guest's or a GPU's would: an entry is made only for what the shadow maps,
 * with no more rights, and goes before the shadow's does.
 *
 * Lock order:
 *	the program's mmap_lock
 *	  (a lookup worker)
 *	    the shadow's mmap_lock
 *	      XFS's fault locks, and the i_mmap_rwsem of XFS's file
 *	        the mirror's lock
 *	          (a zap worker)
 *	            the program's page table locks
 *
 * A zap needs the mirror's i_mmap_rwsem too, but must not wait for it there:
 * mm_take_all_locks() takes it and XFS's in either order.  So a fault takes it
 * beforehand, and the mirror holds it for reading as long as it has entries.
 */
#ifndef HUGEMAPFS_PUD_H
#define HUGEMAPFS_PUD_H

#include "hugemapfs.h"

/* Pages in a span: an aligned 1 GiB range of a file. */
#define HUGEMAPFS_SPAN_PAGES ((pgoff_t)1 << PUD_ORDER)

/* One mmap() call's mapping, with all that fork, split and mremap make of it. */
struct hugemapfs_mirror {
	/* Holds the program's VMAs, out of XFS's sight. */
	struct address_space mapping;
	/* The same tree under an idle lock, for zaps.  Valid while @holding. */
	struct address_space view;
	struct hugemapfs_shadow *shadow;
	struct file *lower;
	/* The shadow maps @pages from @first, at @address. */
	unsigned long address;
	pgoff_t first;
	pgoff_t pages;
	struct xarray spans;
	/* Held to make or remove entries.  Nothing may enter reclaim under it. */
	struct mutex lock;
	/* Whether it holds the i_mmap_rwsem of @mapping.  Under @lock. */
	bool holding;
	struct delayed_work watch;
};

/* What the shadow has for a naturally aligned range of the file. */
struct hugemapfs_lookup {
	struct hugemapfs_mirror *mirror;
	/* Any page in the range. */
	pgoff_t index;
	unsigned int order;
	bool write;

	/* The range's first page. */
	unsigned long pfn;
	struct hugemapfs_span *span;
	unsigned long seq;
};

#ifdef CONFIG_HMM_MIRROR

/* pud.c */
bool hugemapfs_pud_mmap(struct file *file, struct vm_area_struct *vma);
unsigned long hugemapfs_pud_area(struct file *file, unsigned long hint,
				 unsigned long len, unsigned long pgoff,
				 unsigned long flags);
int hugemapfs_pud_open(struct file *file);
bool hugemapfs_is_mirror(const struct vm_area_struct *vma);

/* pud_mapped.c */
int hugemapfs_get_mapped(struct hugemapfs_mapped __user *arg);

/* pud_shadow.c */
int hugemapfs_shadow_adopt(struct hugemapfs_control *control);
void hugemapfs_shadow_free(struct hugemapfs_shadow *shadow);
struct hugemapfs_mirror *hugemapfs_mirror_new(struct hugemapfs_shadow *shadow,
					      struct file *file,
					      struct vm_area_struct *vma);
void hugemapfs_mirror_free(struct hugemapfs_mirror *mirror);
int hugemapfs_mirror_look_up(struct hugemapfs_lookup *lookup);
bool hugemapfs_mirror_lock(struct hugemapfs_lookup *lookup, bool replace);
void hugemapfs_mirror_unlock(struct hugemapfs_lookup *lookup);
void hugemapfs_mirror_clear(struct hugemapfs_mirror *mirror);

#else

static inline bool hugemapfs_pud_mmap(struct file *file,
				      struct vm_area_struct *vma)
{
	return false;
}

static inline unsigned long hugemapfs_pud_area(struct file *file,
					       unsigned long hint,
					       unsigned long len,
					       unsigned long pgoff,
					       unsigned long flags)
{
	return 0;
}

static inline int hugemapfs_pud_open(struct file *file)
{
	return -EOPNOTSUPP;
}

static inline int hugemapfs_get_mapped(struct hugemapfs_mapped __user *arg)
{
	return -ENOTTY;
}

static inline int hugemapfs_shadow_adopt(struct hugemapfs_control *control)
{
	return -EOPNOTSUPP;
}

static inline void hugemapfs_shadow_free(struct hugemapfs_shadow *shadow)
{
}

#endif /* CONFIG_HMM_MIRROR */
#endif /* HUGEMAPFS_PUD_H */
