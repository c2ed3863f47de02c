// SPDX-License-Identifier: GPL-2.0
/* /dev/hugemapfs, through which the daemon steers and watches one mount. */
#include <linux/capability.h>
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/slab.h>
#include <linux/uaccess.h>

#include "hugemapfs.h"

u64 hugemapfs_counter_sum(const struct hugemapfs_control *control,
			  enum hugemapfs_counter counter)
{
	u64 sum = 0;
	int cpu;

	for_each_possible_cpu(cpu)
		sum += READ_ONCE(
			per_cpu_ptr(control->stats, cpu)->value[counter]);
	return sum;
}

static int hugemapfs_set_rule(struct hugemapfs_control *control,
			      const void __user *arg)
{
	struct hugemapfs_rule rule;

	if (copy_from_user(&rule, arg, sizeof(rule)))
		return -EFAULT;
	if (rule.mode > HUGEMAPFS_MODE_ALWAYS || rule.flags ||
	    rule.readahead > HUGEMAPFS_MAX_READAHEAD ||
	    memchr_inv(rule.reserved, 0, sizeof(rule.reserved)))
		return -EINVAL;

	WRITE_ONCE(control->mode, rule.mode);
	WRITE_ONCE(control->readahead, rule.readahead);
	return 0;
}

static int hugemapfs_get_rule(const struct hugemapfs_control *control,
			      void __user *arg)
{
	struct hugemapfs_rule rule = {
		.mode = READ_ONCE(control->mode),
		.readahead = READ_ONCE(control->readahead),
	};

	return copy_to_user(arg, &rule, sizeof(rule)) ? -EFAULT : 0;
}

static int hugemapfs_get_counters(const struct hugemapfs_control *control,
				  void __user *arg)
{
	struct hugemapfs_counters counters = {};

	for (int i = 0; i < HUGEMAPFS_NR_COUNTERS; i++)
		counters.value[i] = hugemapfs_counter_sum(control, i);
	return copy_to_user(arg, &counters, sizeof(counters)) ? -EFAULT : 0;
}

static long hugemapfs_control_ioctl(struct file *file, unsigned int cmd,
				    unsigned long arg)
{
	struct hugemapfs_control *control = file->private_data;

	switch (cmd) {
	case HUGEMAPFS_IOC_SET_RULE:
		return hugemapfs_set_rule(control, (void __user *)arg);
	case HUGEMAPFS_IOC_GET_RULE:
		return hugemapfs_get_rule(control, (void __user *)arg);
	case HUGEMAPFS_IOC_GET_COUNTERS:
		return hugemapfs_get_counters(control, (void __user *)arg);
	default:
		return -ENOTTY;
	}
}

static int hugemapfs_control_open(struct inode *inode, struct file *file)
{
	struct hugemapfs_control *control;

	if (!capable(CAP_SYS_ADMIN))
		return -EPERM;

	control = kzalloc(sizeof(*control), GFP_KERNEL);
	if (!control)
		return -ENOMEM;
	control->stats = alloc_percpu(struct hugemapfs_stats);
	if (!control->stats) {
		kfree(control);
		return -ENOMEM;
	}
	refcount_set(&control->users, 1);
	file->private_data = control;
	return nonseekable_open(inode, file);
}

void hugemapfs_control_put(struct hugemapfs_control *control)
{
	if (!control || !refcount_dec_and_test(&control->users))
		return;
	free_percpu(control->stats);
	kfree(control);
}

static int hugemapfs_control_release(struct inode *inode, struct file *file)
{
	hugemapfs_control_put(file->private_data);
	return 0;
}

static const struct file_operations hugemapfs_control_ops = {
	.owner = THIS_MODULE,
	.open = hugemapfs_control_open,
	.release = hugemapfs_control_release,
	.unlocked_ioctl = hugemapfs_control_ioctl,
	.compat_ioctl = compat_ptr_ioctl,
};

/*
 * Takes the state behind @file for a mount.  Neither holds the other, so the
 * daemon cannot keep a mount busy, and its death leaves the rule as it was.
 */
struct hugemapfs_control *hugemapfs_control_claim(struct file *file)
{
	struct hugemapfs_control *control = file->private_data;

	if (file->f_op != &hugemapfs_control_ops)
		return ERR_PTR(-EINVAL);
	if (atomic_xchg(&control->claimed, 1))
		return ERR_PTR(-EBUSY);
	refcount_inc(&control->users);
	return control;
}

static struct miscdevice hugemapfs_control_device = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = HUGEMAPFS_NAME,
	.fops = &hugemapfs_control_ops,
	.mode = 0600,
};

int __init hugemapfs_control_init(void)
{
	return misc_register(&hugemapfs_control_device);
}

void hugemapfs_control_exit(void)
{
	misc_deregister(&hugemapfs_control_device);
}
