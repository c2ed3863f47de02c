// SPDX-License-Identifier: GPL-2.0
/* Loading and unloading. */
#include <linux/module.h>

#include "hugemapfs.h"

#define CREATE_TRACE_POINTS
#include "trace.h"

static int __init hugemapfs_init(void)
{
	int err;

	err = hugemapfs_sysfs_init();
	if (err)
		return err;
	err = hugemapfs_super_init();
	if (err)
		goto exit_sysfs;
	err = hugemapfs_control_init();
	if (err)
		goto exit_super;
	return 0;

exit_super:
	hugemapfs_super_exit();
exit_sysfs:
	hugemapfs_sysfs_exit();
	return err;
}

static void __exit hugemapfs_exit(void)
{
	hugemapfs_control_exit();
	hugemapfs_super_exit();
	hugemapfs_sysfs_exit();
}

module_init(hugemapfs_init);
module_exit(hugemapfs_exit);

MODULE_DESCRIPTION("Stackable filesystem that maps XFS files with huge pages");
MODULE_LICENSE("GPL");
MODULE_ALIAS_FS(HUGEMAPFS_NAME);
