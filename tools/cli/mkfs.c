// SPDX-License-Identifier: GPL-2.0
/* hugemap mkfs: checks what lies beneath, and runs mkfs.xfs with a geometry. */
#include <blkid.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "daemon/base/log.h"
#include "daemon/base/size.h"
#include "daemon/base/text.h"
#include "daemon/base/util.h"
#include "tools/cli/cli.h"
#include "tools/cli/device.h"
#include "tools/cli/in_use.h"

#define MIB ((uint64_t)1 << 20)
#define GIB ((uint64_t)1 << 30)
#define MIN_GROUPS 4
#define MAX_GROUP_SIZE (1024 * GIB)
/* mkfs.xfs's own limit. */
#define MIN_SIZE (300 * MIB)
/* A group's headers spoil its first unit, and inodes or the log its second. */
#define MIN_GROUP_SIZE_1G (3 * GIB)

static char *align_text;
static gboolean dry_run;
static gboolean force;

static int check_device(const char *path, dev_t dev, uint64_t alignment)
{
	g_autofree char *fault = NULL;
	struct cli_device device;
	int err = cli_device_read(dev, &device);

	if (err)
		return hmd_fail(err, "%s: cannot examine the device: %s", path,
				strerror(-err));
	fault = cli_namespace_fault(&device, alignment) ?:
			cli_partition_fault(&device, alignment);
	if (!fault)
		return 0;
	if (device.pmem)
		return hmd_fail(-EINVAL, "%s: %s", path, fault);
	/* The page cache has huge pages wherever the blocks lie. */
	hmd_log(LOG_WARNING, "%s: extents will not be aligned on the disk: %s",
		path, fault);
	return 0;
}

static int check_blank(const char *path, int fd)
{
	blkid_probe probe = blkid_new_probe();
	const char *type = "data of several kinds";
	const char *kind = "";
	int found = -1;

	if (probe && !blkid_probe_set_device(probe, fd, 0, 0) &&
	    !blkid_probe_enable_partitions(probe, true))
		found = blkid_do_safeprobe(probe);

	if (!found && blkid_probe_lookup_value(probe, "TYPE", &type, NULL) &&
	    !blkid_probe_lookup_value(probe, "PTTYPE", &type, NULL))
		kind = " partitions";
	if (found == -1)
		hmd_log(LOG_ERR, "%s: cannot tell whether it is blank", path);
	else if (found != 1)
		hmd_log(LOG_ERR, "%s holds %s%s; --force erases that", path,
			type, kind);
	blkid_free_probe(probe);
	return found == 1 ? 0 : -EEXIST;
}

/* Returns its size. */
static int64_t check_target(const char *path, uint64_t alignment)
{
	uint64_t least = alignment == GIB ? 2 * MIN_GROUP_SIZE_1G : MIN_SIZE;
	hmd_autoclose int fd = -1;
	g_autofree char *use = NULL;
	struct stat st;
	off_t size;
	int err;

	if (stat(path, &st))
		return hmd_fail(-errno, "%s: %s", path, strerror(errno));
	if (!S_ISBLK(st.st_mode) && !S_ISREG(st.st_mode))
		return hmd_fail(
			-ENOTBLK,
			"%s is neither a block device nor an image file", path);
	fd = open(path,
		  O_RDONLY | O_CLOEXEC | (S_ISBLK(st.st_mode) ? O_EXCL : 0));
	if (fd < 0 && errno == EBUSY)
		return hmd_fail(-EBUSY, "%s is mounted or otherwise in use",
				path);
	size = fd < 0 ? -1 : lseek(fd, 0, SEEK_END);
	if (size < 0)
		return hmd_fail(-errno, "%s: %s", path, strerror(errno));
	use = cli_use_of(fd);
	if (use)
		return hmd_fail(-EBUSY, "%s %s", path, use);

	err = S_ISBLK(st.st_mode) ? check_device(path, st.st_rdev, alignment) :
				    0;
	if (!err && (uint64_t)size < least)
		return hmd_fail(-ENOSPC,
				"%s has %" PRIu64
				" MiB, and needs at least %" PRIu64 " MiB",
				path, size / MIB, least / MIB);
	if (!err && !force)
		err = check_blank(path, fd);
	return err ?: size;
}

/* Few and large groups: no extent crosses from one to the next. */
static char *geometry(uint64_t size, uint64_t alignment)
{
	uint64_t groups =
		MAX(size / (MAX_GROUP_SIZE - alignment) + 1, MIN_GROUPS);

	if (alignment != GIB)
		return g_strdup_printf("su=2m,sw=1,agcount=%" PRIu64, groups);
	return g_strdup_printf("su=1g,sw=1,agsize=%" PRIu64 "g",
			       MAX((size / GIB + groups - 1) / groups,
				   MIN_GROUP_SIZE_1G / GIB));
}

/* Only the last word, the user's, needs quoting. */
static void print_command(char **words)
{
	g_autofree char *quoted =
		cli_shell_word(words[g_strv_length(words) - 1]);

	for (; words[1]; words++)
		printf("%s ", *words);
	puts(quoted);
}

static int format(const char *path, uint64_t size, uint64_t alignment)
{
	g_autofree char *data = geometry(size, alignment);
	/* mkfs.xfs would take a name that begins with a dash for an option. */
	g_autofree char *target =
		g_strconcat(*path == '-' ? "./" : "", path, NULL);
	g_autofree char *shown = hmd_printable(target);
	g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
	g_auto(GStrv) words = NULL;

	/*
	 * The log would otherwise pad each fsync to 32 KiB. Without reverse mapping,
	 * a file of many extents cannot be realigned safely.
	 */
	g_strv_builder_add_many(
		builder, "mkfs.xfs", "-d", data, "-l", "su=4096", "-m",
		alignment == GIB ? "reflink=0" : "reflink=0,rmapbt=1", NULL);
	if (force)
		g_strv_builder_add(builder, "-f");
	/* Its report has the name as it is. */
	if (strcmp(shown, target) != 0)
		g_strv_builder_add(builder, "-q");
	g_strv_builder_add(builder, target);
	words = g_strv_builder_end(builder);

	if (dry_run) {
		print_command(words);
		return CLI_EXIT_OK;
	}
	execvp(words[0], words);
	return hmd_fail(
		CLI_EXIT_FAILURE,
		"cannot run mkfs.xfs: %s; it comes with xfsprogs, and must be in PATH",
		strerror(errno));
}

static int run(int nr_paths, char **paths)
{
	uint64_t alignment = HMD_WINDOW_SIZE;
	int64_t size;

	if (nr_paths != 1)
		return hmd_fail(CLI_EXIT_USAGE, "give one device or image");
	if (align_text && hmd_parse_size(align_text, "--align", 0, &alignment))
		return CLI_EXIT_USAGE;
	if (alignment != HMD_WINDOW_SIZE && alignment != GIB)
		return hmd_fail(CLI_EXIT_USAGE, "--align is 2m or 1g, not '%s'",
				align_text);
	size = check_target(paths[0], alignment);
	return size < 0 ? CLI_EXIT_FAILURE : format(paths[0], size, alignment);
}

static const GOptionEntry options[] = {
	{ "align", 'a', 0, G_OPTION_ARG_STRING, &align_text,
	  "The largest page to align for: 2m (default) or 1g", "SIZE" },
	{ "dry-run", 'n', 0, G_OPTION_ARG_NONE, &dry_run,
	  "Check, and print the command instead of running it", NULL },
	{ "force", 'f', 0, G_OPTION_ARG_NONE, &force,
	  "Erase a filesystem or partition table that is there", NULL },
	{},
};

const struct cli_command cli_mkfs = {
	.name = "mkfs",
	.operands = "DEVICE|IMAGE",
	.summary = "Make an XFS volume whose extents are aligned",
	.epilogue = "Example:\n  hugemap mkfs /dev/pmem0\n",
	.options = options,
	.run = run,
};
