/* SPDX-License-Identifier: GPL-2.0 */
/*
 * hugemapfs stacks on a directory of XFS.  Every call goes on to XFS in its
 * caller's own context.  A change of metadata first passes the daemon, as
 * request.c describes.
 *
 * Lock order: a lock of this filesystem, then XFS's.  Nothing here waits for the
 * daemon with an XFS lock held, or from a fault.  insert.c gives the order on
 * the fault path.
 */
#ifndef HUGEMAPFS_H
#define HUGEMAPFS_H

#include <linux/completion.h>
#include <linux/fs.h>
#include <linux/fs_parser.h>
#include <linux/kobject.h>
#include <linux/mount.h>
#include <linux/percpu.h>
#include <linux/refcount.h>

#include "compat.h"
#include "hugemapfs_uapi.h"

/* Pages in a window: an aligned 2 MiB range of a file. */
#define HUGEMAPFS_WINDOW_PAGES ((pgoff_t)HPAGE_PMD_NR)

/* What fcntl(F_SETFL) can change, and what else outlasts an open. */
#define HUGEMAPFS_SETFL_FLAGS (O_APPEND | O_NONBLOCK | O_DIRECT | O_NOATIME)
#define HUGEMAPFS_OPEN_FLAGS \
	(HUGEMAPFS_SETFL_FLAGS | O_ACCMODE | O_SYNC | O_LARGEFILE)

/* An outcome is this, or the counter of the reason for a fallback. */
#define HUGEMAPFS_HUGE HUGEMAPFS_COUNTER_faults_2m

struct hugemapfs_scan {
	/* How many windows it has passed; 0 if there is no scan. */
	long run;
	/* How far behind lies the last window that it has finished.  See scan.c. */
	int lag;
	/* Its mapping had no other when it started. */
	bool alone;
};

/* In pages.  See purse.c. */
struct hugemapfs_purse {
	atomic_long_t balance;
	/* A miss has made a guess. */
	bool marked;
};

/* The windows after a fault's own that are read ahead. */
struct hugemapfs_lead {
	unsigned int windows;
	/* A bit for each that is to be read into small folios. */
	u64 small;
	/* Nobody asked for these or the fault's own, so the purse pays. */
	bool guessed;
};

struct hugemapfs_pages {
	pgoff_t first;
	pgoff_t count;
	/* The purse has paid for all but one. */
	bool guessed;
};

/* What to do about one fault. */
struct hugemapfs_plan {
	struct hugemapfs_rule rule;
	/* The window before which the rule ends. */
	u64 rule_end;
	enum hugemapfs_counter outcome;
	struct hugemapfs_lead lead;
	/* The window is a huge folio, and should not be. */
	bool split;
	/* Held once the fault has dropped the mm's lock. */
	struct file *pinned;
};

struct hugemapfs_stats {
	u64 value[HUGEMAPFS_NR_COUNTERS];
};

/* Requests on their way to the daemon.  See request.c. */
struct hugemapfs_queue {
	/* Innermost.  Guards all of it. */
	struct mutex lock;
	struct list_head unread;
	struct list_head unanswered;
	unsigned int nr_unread;
	u64 last_id;
	u64 nr_read;
	wait_queue_head_t readers;
	/* In jiffies: when callers stop waiting for a read.  0 after each read. */
	u64 due;
	/* A caller has outwaited an open's patience since the last read. */
	bool ignored;
	bool orphaned;
	bool unmounted;
};

/* Shared by one open of the control device and at most one mount. */
struct hugemapfs_control {
	refcount_t users;
	atomic_t claimed;
	seqlock_t rule_lock;
	struct hugemapfs_rule rule;
	/* Rules by inode number, read under RCU. */
	struct xarray files;
	/* Serialises changes to them. */
	struct mutex files_lock;
	unsigned int nr_files;
	/* Raised when the daemon might give any file other rules than before. */
	atomic_t rules_version;
	struct hugemapfs_stats __percpu *stats;
	struct hugemapfs_pool *pool;
	/* Set once, if the daemon wants 1 GiB pages.  See pud.h. */
	struct hugemapfs_shadow *shadow;
	/* When the volume was last seen to have space to spare, in jiffies. */
	unsigned long roomy_at;
	struct hugemapfs_queue queue ____cacheline_aligned_in_smp;
};

/* What a mount is made from. */
struct hugemapfs_layers {
	struct path lower;
	struct hugemapfs_control *control;
};

struct hugemapfs_sb {
	struct hugemapfs_layers layers;
	/* See hugemapfs_open(). */
	const struct cred *mounter;
	/* The last of XFS's writeback errors that was passed on to syncfs(). */
	errseq_t lower_wb_err;
	spinlock_t wb_err_lock;
	/* XFS's, but for ->release().  See hugemapfs_outlive(). */
	struct file_operations mapped_file_ops;
	spinlock_t mapped_file_ops_lock;
	struct super_block *sb;
	struct delayed_work sweep;
	struct kobject kobj;
	struct completion kobj_released;
};

/*
 * The pointers outlive their references, for the sake of RCU path walks: what
 * they point at is freed after a grace period too.
 */
struct hugemapfs_inode {
	struct inode *lower;
	struct dentry *lower_dentry;
	const struct vm_operations_struct *lower_vm_ops;
	/* Stores to huge folios that XFS has failed since one last succeeded. */
	atomic_t refused_stores;
	/* Stores sent back to be split since the last one that went through. */
	atomic_t refaults;
	/* Writes that wait for the daemon to place blocks. */
	atomic_t growths;
	/*
	 * Keeps a DAX write that is made in pieces whole for other writes, and for
	 * reads, which share it.  Between XFS's freeze lock and its IOLOCK.
	 */
	struct rw_semaphore split_lock;
	/* The name and the rules_version for which its rules were last checked. */
	u64 rules_checked;
	/* DAX: a writer has left, and nobody has opened it since. */
	bool written;
	/* It has been mapped as code. */
	bool executed;
	struct hugemapfs_purse purse;
	/* Each scan, under the window that it has reached. */
	struct xarray scans;
	/* Stands for the mapping that started the last one. */
	unsigned long scanner;
	struct inode vfs_inode;
};

static inline struct hugemapfs_sb *HUGEMAPFS_SB(const struct super_block *sb)
{
	return sb->s_fs_info;
}

static inline struct hugemapfs_inode *HUGEMAPFS_I(const struct inode *inode)
{
	return container_of(inode, struct hugemapfs_inode, vfs_inode);
}

/* XFS's dentry for the same name.  See dentry.c. */
static inline struct dentry *hugemapfs_twin(const struct dentry *dentry)
{
	return READ_ONCE(dentry->d_fsdata);
}

static inline struct vfsmount *hugemapfs_lower_mnt(const struct super_block *sb)
{
	return HUGEMAPFS_SB(sb)->layers.lower.mnt;
}

static inline struct path hugemapfs_twin_path(const struct dentry *dentry)
{
	return (struct path){
		.mnt = hugemapfs_lower_mnt(dentry->d_sb),
		.dentry = hugemapfs_twin(dentry),
	};
}

static inline struct path hugemapfs_lower_path(const struct inode *inode)
{
	return (struct path){
		.mnt = hugemapfs_lower_mnt(inode->i_sb),
		.dentry = HUGEMAPFS_I(inode)->lower_dentry,
	};
}

/* A backing file.  Mappings hold this one, and through it the mount. */
static inline struct file *hugemapfs_lower_file(const struct file *file)
{
	return file->private_data;
}

static inline void hugemapfs_count(struct hugemapfs_control *control,
				   enum hugemapfs_counter counter)
{
	this_cpu_inc(control->stats->value[counter]);
}

static inline struct hugemapfs_control *hugemapfs_control_of(struct file *lower)
{
	return HUGEMAPFS_SB(file_user_inode(lower)->i_sb)->layers.control;
}

static inline pgoff_t hugemapfs_file_pages(const struct address_space *mapping)
{
	return DIV_ROUND_UP_ULL(i_size_read(mapping->host), PAGE_SIZE);
}

/* The first page of the fault's window. */
static inline pgoff_t hugemapfs_window_of(const struct vm_fault *vmf)
{
	return round_down(vmf->pgoff, HUGEMAPFS_WINDOW_PAGES);
}

/* Will the fault dirty the file? */
static inline bool hugemapfs_is_store(const struct vm_fault *vmf)
{
	return (vmf->flags & FAULT_FLAG_WRITE) &&
	       (vmf->vma->vm_flags & VM_SHARED);
}

/* Pinned for DMA or mlocked: there to stay. */
static inline bool hugemapfs_folio_is_held(struct folio *folio)
{
	return folio_maybe_dma_pinned(folio) || folio_test_mlocked(folio);
}

/* context.c */
int hugemapfs_init_fs_context(struct fs_context *fc);
void hugemapfs_put_layers(struct hugemapfs_layers *layers);
extern const struct fs_parameter_spec hugemapfs_parameters[];

/* control.c */
int hugemapfs_control_init(void);
void hugemapfs_control_exit(void);
struct hugemapfs_control *hugemapfs_control_claim(struct file *file);
void hugemapfs_control_put(struct hugemapfs_control *control);
u64 hugemapfs_find_rule(struct hugemapfs_control *control, unsigned long ino,
			pgoff_t window, struct hugemapfs_rule *rule);
void hugemapfs_outdate_rules(struct hugemapfs_control *control);
void hugemapfs_check_rules(struct dentry *dentry);
u64 hugemapfs_counter_sum(const struct hugemapfs_control *control,
			  enum hugemapfs_counter counter);

/* dentry.c */
struct dentry *hugemapfs_lookup(struct inode *dir, struct dentry *dentry,
				unsigned int flags);
bool hugemapfs_twin_agrees(const struct dentry *dentry);
unsigned long hugemapfs_begin_name_change(struct dentry *dentry);
void hugemapfs_record_name(struct dentry *dentry, unsigned long hash);
void hugemapfs_start_sweeping(struct super_block *sb);
extern const struct dentry_operations hugemapfs_dentry_ops;

/* fault.c */
int hugemapfs_mmap(struct file *file, struct vm_area_struct *vma);

/* file.c */
void hugemapfs_pass_flags(struct file *file);
extern const struct file_operations hugemapfs_file_ops;
extern const struct file_operations hugemapfs_dir_ops;

static inline unsigned int hugemapfs_lower_flags(const struct file *file)
{
	unsigned int flags = READ_ONCE(file->f_flags) & HUGEMAPFS_OPEN_FLAGS;
	const struct vfsmount *mnt = file->f_path.mnt;

	/* XFS updates atime by its own mount's options. */
	if ((READ_ONCE(mnt->mnt_flags) & (MNT_NOATIME | MNT_READONLY)) ||
	    sb_rdonly(mnt->mnt_sb))
		flags |= O_NOATIME;
	return flags;
}

/* Returns the XFS file, with its flags up to date for I/O. */
static inline struct file *hugemapfs_io_file(struct file *file)
{
	struct file *lower = hugemapfs_lower_file(file);

	if (unlikely((READ_ONCE(lower->f_flags) ^ hugemapfs_lower_flags(file)) &
		     HUGEMAPFS_SETFL_FLAGS))
		hugemapfs_pass_flags(file);
	return lower;
}

/* inode.c */
struct inode *hugemapfs_iget(struct super_block *sb, struct dentry *twin);
void hugemapfs_refresh(struct inode *inode);
void hugemapfs_refresh_locked(struct inode *inode);

/* dax.c */
bool hugemapfs_dax_outgrows(struct inode *lower, u64 end);
void hugemapfs_dax_grow(struct file *file, u64 end);
int hugemapfs_dax_await_growth(struct inode *inode);
size_t hugemapfs_dax_piece(struct inode *lower, u64 start, size_t count);
ssize_t hugemapfs_dax_write(struct kiocb *caller, struct iov_iter *iter);

/* insert.c */
bool hugemapfs_folio_is_stable(struct folio *folio,
			       const struct address_space *mapping);

/* io.c */
int hugemapfs_start_write(struct file *lower, const struct kiocb *iocb);
ssize_t hugemapfs_read_iter(struct kiocb *iocb, struct iov_iter *iter);
ssize_t hugemapfs_write_iter(struct kiocb *iocb, struct iov_iter *iter);
ssize_t hugemapfs_splice_read(struct file *file, loff_t *pos,
			      struct pipe_inode_info *pipe, size_t len,
			      unsigned int flags);
ssize_t hugemapfs_splice_write(struct pipe_inode_info *pipe, struct file *file,
			       loff_t *pos, size_t len, unsigned int flags);
loff_t hugemapfs_remap_file_range(struct file *src, loff_t src_pos,
				  struct file *dst, loff_t dst_pos, loff_t len,
				  unsigned int flags);

/* lock.c */
int hugemapfs_lock(struct file *file, int cmd, struct file_lock *fl);
int hugemapfs_flush(struct file *file, fl_owner_t owner);
void hugemapfs_remove_stray_locks(struct file *lower);

/* miss.c */
struct hugemapfs_pages hugemapfs_plan_miss(const struct vm_fault *vmf,
					   const struct hugemapfs_plan *plan);
void hugemapfs_read_small(struct file *file, struct hugemapfs_pages pages);

/* namei.c */
int hugemapfs_create(struct mnt_idmap *idmap, struct inode *dir,
		     HUGEMAPFS_CREATE_PARAMS);
HUGEMAPFS_MKDIR_RESULT hugemapfs_mkdir(struct mnt_idmap *idmap,
				       struct inode *dir, struct dentry *dentry,
				       umode_t mode);
int hugemapfs_mknod(struct mnt_idmap *idmap, struct inode *dir,
		    struct dentry *dentry, umode_t mode, dev_t rdev);
int hugemapfs_symlink(struct mnt_idmap *idmap, struct inode *dir,
		      struct dentry *dentry, const char *target);
int hugemapfs_link(struct dentry *old, struct inode *dir,
		   struct dentry *dentry);
int hugemapfs_remove(struct inode *dir, struct dentry *dentry);
int hugemapfs_rename(struct mnt_idmap *idmap, struct inode *old_dir,
		     struct dentry *old, struct inode *new_dir,
		     struct dentry *new, unsigned int flags);
int hugemapfs_tmpfile(struct mnt_idmap *idmap, struct inode *dir,
		      struct file *file, umode_t mode);

/* placement.c */
void hugemapfs_place_before_open(struct file *file);
void hugemapfs_place_after_open(struct file *file);
void hugemapfs_note_writer_gone(struct inode *inode);
int hugemapfs_await_placement(struct inode *inode);
void hugemapfs_note_resize(struct inode *inode, enum hugemapfs_op op,
			   loff_t old_size);
long hugemapfs_fallocate(struct file *file, int mode, loff_t offset,
			 loff_t len);
loff_t hugemapfs_seek_below(struct file *file, loff_t offset, int whence);

/* pool.c */
struct hugemapfs_pool *hugemapfs_pool_new(void);
void hugemapfs_pool_free(struct hugemapfs_pool *pool);
int hugemapfs_pool_resize(struct hugemapfs_pool *pool, unsigned long size);
unsigned long hugemapfs_pool_held(const struct hugemapfs_pool *pool);
struct folio *hugemapfs_pool_take(struct hugemapfs_pool *pool);
bool hugemapfs_pool_can_serve(const struct hugemapfs_pool *pool);
void hugemapfs_pool_return(struct hugemapfs_pool *pool, struct folio *folio);

/* purse.c */
void hugemapfs_purse_add(struct file *lower, long pages);
long hugemapfs_purse_spend(struct file *lower, long pages, bool in_order);
long hugemapfs_purse_miss(struct file *lower, long pages, bool in_order);
void hugemapfs_purse_mark(struct file *lower, struct hugemapfs_pages pages,
			  pgoff_t index);
void hugemapfs_purse_touch(const struct vm_fault *vmf);

/* request.c */
int hugemapfs_begin_change(enum hugemapfs_op op, struct dentry *dentry,
			   struct dentry *other);
int hugemapfs_break_lease(struct dentry *dentry);
void hugemapfs_end_change(struct super_block *sb);
s64 hugemapfs_ask_daemon(struct inode *inode, struct hugemapfs_request request);
void hugemapfs_report(struct inode *inode, enum hugemapfs_op op);
bool hugemapfs_has_stray_work(struct inode *inode);
void hugemapfs_queue_init(struct hugemapfs_queue *queue);
ssize_t hugemapfs_queue_read(struct hugemapfs_queue *queue, char __user *to,
			     size_t size);
__poll_t hugemapfs_queue_poll(struct hugemapfs_queue *queue, struct file *file,
			      struct poll_table_struct *table);
int hugemapfs_queue_answer(struct hugemapfs_queue *queue,
			   const void __user *arg);
void hugemapfs_queue_resend(struct hugemapfs_queue *queue);
void hugemapfs_queue_orphan(struct hugemapfs_queue *queue);
void hugemapfs_queue_unmount(struct hugemapfs_queue *queue);

/* rule.c */
enum hugemapfs_counter hugemapfs_check_mapping(struct vm_fault *vmf);
void hugemapfs_decide(struct vm_fault *vmf, struct hugemapfs_plan *plan);
void hugemapfs_check_space(const struct vm_fault *vmf,
			   struct hugemapfs_plan *plan);

/* scan.c */
struct hugemapfs_scan hugemapfs_scan_follow(const struct vm_fault *vmf);
bool hugemapfs_scan_checks(const struct hugemapfs_scan *scan,
			   unsigned int ahead);

/* split.c */
void hugemapfs_window_split(struct hugemapfs_control *control,
			    struct file *file, pgoff_t index, bool flush);

/* super.c */
int hugemapfs_super_init(void);
void hugemapfs_super_exit(void);
void hugemapfs_await_thaw(struct super_block *sb);
bool hugemapfs_is_frozen(struct super_block *sb);
int hugemapfs_fill_super(struct super_block *sb, struct fs_context *fc);

/* sysfs.c */
int hugemapfs_sysfs_init(void);
void hugemapfs_sysfs_exit(void);
int hugemapfs_sysfs_add(struct super_block *sb);
void hugemapfs_sysfs_remove(struct super_block *sb);

/* window.c.  @file is a backing file, and @index a window's first page. */
struct folio *hugemapfs_get_huge(struct address_space *mapping, pgoff_t index);
bool hugemapfs_window_below_eof(struct address_space *mapping, pgoff_t index);
bool hugemapfs_window_is_huge(struct address_space *mapping, pgoff_t index);
bool hugemapfs_window_is_ready(struct address_space *mapping, pgoff_t index);
int hugemapfs_window_fill(struct hugemapfs_control *control, struct file *file,
			  pgoff_t index, struct hugemapfs_lead lead);

/* xattr.c */
ssize_t hugemapfs_listxattr(struct dentry *dentry, char *list, size_t size);
struct posix_acl *hugemapfs_get_acl(struct mnt_idmap *idmap,
				    struct dentry *dentry, int type);
int hugemapfs_set_acl(struct mnt_idmap *idmap, struct dentry *dentry,
		      struct posix_acl *acl, int type);
extern const struct xattr_handler *const hugemapfs_xattr_handlers[];

#endif /* HUGEMAPFS_H */
