# SPDX-License-Identifier: GPL-2.0
mount_dep = dependency('mount', include_type: 'system')

# What the daemon shares with the commands.
common_lib = static_library('hmdcommon',
  'client.c',
  'log.c',
  'mount_table.c',
  'options.c',
  'text.c',
  include_directories: top_inc,
  dependencies: [glib_dep, mount_dep])

common_dep = declare_dependency(
  link_with: common_lib,
  include_directories: top_inc,
  dependencies: [glib_dep, mount_dep])

daemon_sources = files(
  'cache.c',
  'cgroup.c',
  'control.c',
  'daemon.c',
  'extents.c',
  'folio.c',
  'lower.c',
  'main.c',
  'mapping.c',
  'module.c',
  'mountpoint.c',
  'proc.c',
  'program.c',
  'stand_in.c',
  'survey.c',
  'sweep.c',
  'tracker.c',
  'window.c',
  'workers.c',
)

daemon_deps = [common_dep, hmfs_dep, dependency('numa')]
