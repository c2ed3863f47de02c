# SPDX-License-Identifier: GPL-2.0
helper_dir = get_option('mounthelperdir')

# Built and installed beside the mount helper, which looks for it there.
executable('hugemapd', daemon_sources,
  dependencies: daemon_deps,
  install: true,
  install_dir: helper_dir)

executable('mount.hugemapfs', 'mount_helper.c',
  dependencies: common_dep,
  install: true,
  install_dir: helper_dir)

executable('umount.hugemapfs', 'umount_helper.c',
  dependencies: common_dep,
  install: true,
  install_dir: helper_dir)

# Without the module, the mount's type is fuse.hugemapfs.
foreach helper : ['mount', 'umount']
  install_symlink(helper + '.fuse.hugemapfs',
    pointing_to: helper + '.hugemapfs',
    install_dir: helper_dir)
endforeach

executable('hugemap',
  'cli/batch.c',
  'cli/main.c',
  'cli/output.c',
  'cli/request.c',
  'cli/set.c',
  'cli/status.c',
  dependencies: [
    common_dep,
    dependency('json-c', include_type: 'system'),
    dependency('smartcols', include_type: 'system'),
  ],
  install: true)
