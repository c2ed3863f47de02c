// SPDX-License-Identifier: GPL-2.0
/* Making the detached FUSE mount. */
#include <sched.h>
#include <string.h>
#include <sys/mount.h>

#include "fs/internal.h"

/* The longest value that fsconfig() takes. mount() takes a whole path. */
#define FSCONFIG_STRING_MAX 255

/* Any mount point that is sure to exist: it is covered only in private. */
#define SCRATCH_MOUNTPOINT "/proc"

struct mount_job {
	const struct hmfs_config *config;
	const char *options;
};

static int set_option(int context, char *option)
{
	char *value = strchr(option, '=');

	if (value)
		*value++ = '\0';
	return hmfs_result(fsconfig(
		context, value ? FSCONFIG_SET_STRING : FSCONFIG_SET_FLAG,
		option, value, 0));
}

static int mount_by_context(const struct mount_job *job)
{
	g_auto(GStrv) options = g_strsplit(job->options, ",", 0);
	hmfs_autoclose int context = fsopen("fuse", FSOPEN_CLOEXEC);

	if (context < 0 || fsconfig(context, FSCONFIG_SET_STRING, "source",
				    job->config->source, 0))
		return -errno;

	for (char **option = options; *option; option++) {
		int err = set_option(context, *option);

		if (err)
			return err;
	}

	if (fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0))
		return -errno;
	return hmfs_result(
		fsmount(context, FSMOUNT_CLOEXEC, job->config->mount_attrs));
}

/* Leaves the calling thread in a mount namespace of its own. */
static int mount_in_private(const struct mount_job *job)
{
	struct mount_attr attr = {
		.attr_set = job->config->mount_attrs,
		.attr_clr = MOUNT_ATTR__ATIME,
	};
	int tree;

	if (unshare(CLONE_NEWNS) ||
	    mount(NULL, SCRATCH_MOUNTPOINT, NULL, MS_PRIVATE, NULL) ||
	    mount(job->config->source, SCRATCH_MOUNTPOINT, "fuse", 0,
		  job->options))
		return -errno;

	if (mount_setattr(AT_FDCWD, SCRATCH_MOUNTPOINT, 0, &attr, sizeof(attr)))
		tree = -errno;
	else
		tree = hmfs_result(
			open_tree(AT_FDCWD, SCRATCH_MOUNTPOINT,
				  OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC));
	umount2(SCRATCH_MOUNTPOINT, MNT_DETACH);
	return tree;
}

static void *mount_thread(void *job)
{
	// NOLINTNEXTLINE(performance-no-int-to-ptr)
	return GINT_TO_POINTER(mount_in_private(job));
}

/* Returns a detached mount that is served through @fuse_fd. */
int hmfs_mount(const struct hmfs_config *config, int fuse_fd)
{
	g_autofree char *options = g_strdup_printf(
		"fd=%d,rootmode=%o,user_id=%u,group_id=%u,subtype=hugemapfs,"
		"allow_other,default_permissions",
		fuse_fd, S_IFDIR, geteuid(), getegid());
	struct mount_job job = { config, options };

	if (strlen(config->source) <= FSCONFIG_STRING_MAX)
		return mount_by_context(&job);
	return GPOINTER_TO_INT(
		g_thread_join(g_thread_new("hmfs-mount", mount_thread, &job)));
}
