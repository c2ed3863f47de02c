# SPDX-License-Identifier: GPL-2.0
executable('mapprobe', 'probes/mapprobe.c',
  dependencies: [steps_dep, threads_dep],
  override_options: unsanitized)

shared_module('no_passthrough', 'probes/no_passthrough.c',
  name_prefix: '',
  c_args: '-U_FORTIFY_SOURCE',
  override_options: unsanitized)
