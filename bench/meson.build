# SPDX-License-Identifier: GPL-2.0
# Loads and probes count their own page faults, and a sanitizer's shadow memory
# would add to the count.
unsanitized = ['b_sanitize=none']

steps_dep = declare_dependency(
  sources: files('steps.c'),
  include_directories: top_inc)

lmdb_dep = dependency('lmdb', required: false, disabler: true)

executable('lmdb-load', 'lmdb_load.c',
  dependencies: [steps_dep, lmdb_dep],
  override_options: unsanitized)
