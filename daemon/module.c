// SPDX-License-Identifier: GPL-2.0
#include "daemon/module.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mount.h>

#include "daemon/log.h"
#include "daemon/util.h"

#define READAHEAD_WINDOWS 4

int hmd_module_open(void)
{
	/* Naming the type makes the kernel run modprobe. */
	hmd_autoclose int context = fsopen(HUGEMAPFS_NAME, FSOPEN_CLOEXEC);
	int fd;

	if (context < 0)
		return -errno;
	fd = open(HUGEMAPFS_CONTROL_PATH, O_RDWR | O_CLOEXEC);
	return fd < 0 ? -errno : fd;
}

int hmd_module_set_policy(int control_fd, enum hmd_policy policy)
{
	struct hugemapfs_rule rule = {
		.mode = policy == HMD_POLICY_NEVER ? HUGEMAPFS_MODE_NEVER :
						     HUGEMAPFS_MODE_ALWAYS,
		.readahead = READAHEAD_WINDOWS,
	};

	return ioctl(control_fd, HUGEMAPFS_IOC_SET_RULE, &rule) ? -errno : 0;
}

/* As text, because 6.12's FSCONFIG_SET_FD refuses O_PATH descriptors. */
static int pass_fd(int context, const char *key, int fd)
{
	char number[16];

	snprintf(number, sizeof(number), "%d", fd);
	return fsconfig(context, FSCONFIG_SET_STRING, key, number, 0);
}

static int fail_with_kernel_messages(int context)
{
	int err = -errno;
	char line[256];
	ssize_t size;

	/* Each is a letter for the level, a space, and the text. */
	while ((size = read(context, line, sizeof(line))) > 2)
		hmd_log(LOG_ERR, "%.*s",
			(int)size - 2 - (line[size - 1] == '\n'), line + 2);
	return err;
}

int hmd_module_stack(int control_fd, int fuse_fd, int lower_fd,
		     const char *source, unsigned int mount_attrs)
{
	hmd_autoclose int context = fsopen(HUGEMAPFS_NAME, FSOPEN_CLOEXEC);
	int fd;

	if (context < 0)
		return -errno;
	if (fsconfig(context, FSCONFIG_SET_STRING, "source", source, 0) ||
	    pass_fd(context, HUGEMAPFS_PARAM_FUSE_FD, fuse_fd) ||
	    pass_fd(context, HUGEMAPFS_PARAM_LOWER_FD, lower_fd) ||
	    pass_fd(context, HUGEMAPFS_PARAM_CONTROL_FD, control_fd) ||
	    fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0))
		return fail_with_kernel_messages(context);

	fd = fsmount(context, FSMOUNT_CLOEXEC, mount_attrs);
	return fd < 0 ? fail_with_kernel_messages(context) : fd;
}
