# SPDX-License-Identifier: GPL-2.0
mount_dep = dependency('mount', include_type: 'system')

# What the daemon shares with the commands.
common_lib = static_library('hmdcommon',
  'cgroup.c',
  'client.c',
  'estimator.c',
  'extents/layout.c',
  'extents/lease.c',
  'extents/place.c',
  'extents/plan.c',
  'extents/rewrite.c',
  'extents/volume.c',
  'log.c',
  'machine.c',
  'mount_table.c',
  'options.c',
  'proc.c',
  'size.c',
  'survey.c',
  'text.c',
  'volume_report.c',
  'window.c',
  include_directories: top_inc,
  dependencies: [glib_dep, mount_dep])

common_dep = declare_dependency(
  link_with: common_lib,
  include_directories: top_inc,
  dependencies: [glib_dep, mount_dep])

daemon_sources = files(
  'batch.c',
  'cache.c',
  'control.c',
  'daemon.c',
  'demotion.c',
  'describe.c',
  'extents.c',
  'extents/agenda.c',
  'extents/freeze.c',
  'extents/grow.c',
  'extents/ledger.c',
  'extents/settle.c',
  'files.c',
  'folio.c',
  'giga.c',
  'heap.c',
  'job.c',
  'lower.c',
  'main.c',
  'mapping.c',
  'module.c',
  'mountpoint.c',
  'observer.c',
  'opens.c',
  'program.c',
  'promotion.c',
  'round.c',
  'rules.c',
  'rules_file.c',
  'settings.c',
  'stand_in.c',
  'streams.c',
  'sweep.c',
  'tracker.c',
  'workers.c',
  'writeback.c',
)

daemon_deps = [common_dep, hmfs_dep, dependency('inih'), dependency('numa')]

pure_sources = files('estimator.c', 'extents/layout.c', 'extents/plan.c',
  'log.c', 'size.c', 'text.c', 'window.c')
