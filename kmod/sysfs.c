// SPDX-License-Identifier: GPL-2.0
/* /sys/fs/hugemapfs/MAJOR:MINOR/, with one file for each counter. */
#include <linux/sysfs.h>

#include "hugemapfs.h"

static struct kobject *hugemapfs_sysfs_root;

#define HUGEMAPFS_ATTR(counter, description) { .name = #counter, .mode = 0444 },
static struct attribute hugemapfs_counter_attrs[] = { HUGEMAPFS_COUNTERS(
	HUGEMAPFS_ATTR) };

static struct attribute *hugemapfs_attrs[HUGEMAPFS_NR_COUNTERS + 1];
ATTRIBUTE_GROUPS(hugemapfs);

static ssize_t hugemapfs_attr_show(struct kobject *kobj, struct attribute *attr,
				   char *buf)
{
	struct hugemapfs_sb *sbi =
		container_of(kobj, struct hugemapfs_sb, kobj);

	return sysfs_emit(
		buf, "%llu\n",
		hugemapfs_counter_sum(sbi->layers.control,
				      attr - hugemapfs_counter_attrs));
}

static void hugemapfs_kobj_release(struct kobject *kobj)
{
	complete(&container_of(kobj, struct hugemapfs_sb, kobj)->kobj_released);
}

static const struct sysfs_ops hugemapfs_sysfs_ops = {
	.show = hugemapfs_attr_show,
};

static const struct kobj_type hugemapfs_ktype = {
	.default_groups = hugemapfs_groups,
	.sysfs_ops = &hugemapfs_sysfs_ops,
	.release = hugemapfs_kobj_release,
};

/* Needs hugemapfs_sysfs_remove() even if it fails. */
int hugemapfs_sysfs_add(struct super_block *sb)
{
	struct hugemapfs_sb *sbi = HUGEMAPFS_SB(sb);

	init_completion(&sbi->kobj_released);
	return kobject_init_and_add(&sbi->kobj, &hugemapfs_ktype,
				    hugemapfs_sysfs_root, "%u:%u",
				    MAJOR(sb->s_dev), MINOR(sb->s_dev));
}

void hugemapfs_sysfs_remove(struct super_block *sb)
{
	struct hugemapfs_sb *sbi = HUGEMAPFS_SB(sb);

	kobject_put(&sbi->kobj);
	wait_for_completion(&sbi->kobj_released);
}

int __init hugemapfs_sysfs_init(void)
{
	for (int i = 0; i < HUGEMAPFS_NR_COUNTERS; i++)
		hugemapfs_attrs[i] = &hugemapfs_counter_attrs[i];

	hugemapfs_sysfs_root = kobject_create_and_add(HUGEMAPFS_NAME, fs_kobj);
	return hugemapfs_sysfs_root ? 0 : -ENOMEM;
}

void hugemapfs_sysfs_exit(void)
{
	kobject_put(hugemapfs_sysfs_root);
}
