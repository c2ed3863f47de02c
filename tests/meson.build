# SPDX-License-Identifier: GPL-2.0
executable('mapprobe', 'probes/mapprobe.c',
  dependencies: [steps_dep, threads_dep],
  override_options: unsanitized)
