// SPDX-License-Identifier: GPL-2.0
#include "daemon/mount_table.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

hmd_mount_table *hmd_mount_table_read(void)
{
	return mnt_new_table_from_file("/proc/self/mountinfo");
}

hmd_mount_entry *hmd_mount_entry_of(const char *path)
{
	g_autoptr(hmd_mount_table) table = hmd_mount_table_read();
	g_autoptr(hmd_mount_iter) iter = mnt_new_iter(MNT_ITER_BACKWARD);
	hmd_mount_entry *mount;
	struct statx stx;

	/* Asking for no attribute keeps the question from the daemon. */
	if (statx(AT_FDCWD, path, AT_STATX_DONT_SYNC, STATX_MNT_ID, &stx))
		return NULL;

	while (!mnt_table_next_fs(table, iter, &mount))
		if ((uint64_t)mnt_fs_get_id(mount) == stx.stx_mnt_id)
			return mnt_copy_fs(NULL, mount);
	return NULL;
}

bool hmd_is_hugemapfs(hmd_mount_entry *mount)
{
	return mnt_fs_match_fstype(mount, "hugemapfs,fuse.hugemapfs");
}

hmd_mount_entry *hmd_hugemapfs_at(const char *path)
{
	g_autoptr(hmd_mount_entry) mount = hmd_mount_entry_of(path);

	if (!mount || !hmd_is_hugemapfs(mount) ||
	    !mnt_fs_streq_target(mount, path))
		return NULL;
	return g_steal_pointer(&mount);
}

char *hmd_unmounted_volume_of(const char *path)
{
	g_autoptr(hmd_mount_table) mounted = hmd_mount_table_read();
	g_autoptr(hmd_mount_table) fstab = mnt_new_table();
	g_autoptr(hmd_mount_iter) iter = mnt_new_iter(MNT_ITER_FORWARD);
	g_autofree char *inside = g_strconcat(path, "/", NULL);
	hmd_mount_entry *entry;

	if (mnt_table_parse_fstab(fstab, NULL))
		return NULL;

	while (!mnt_table_next_fs(fstab, iter, &entry)) {
		g_autofree char *target = NULL;
		g_autofree char *prefix = NULL;

		if (!mnt_fs_match_fstype(entry, "xfs"))
			continue;
		target = g_canonicalize_filename(mnt_fs_get_target(entry), "/");
		prefix = g_strconcat(target, "/", NULL);
		if (g_str_has_prefix(inside, prefix) &&
		    !mnt_table_find_target(mounted, target, MNT_ITER_BACKWARD))
			return g_steal_pointer(&target);
	}
	return NULL;
}
