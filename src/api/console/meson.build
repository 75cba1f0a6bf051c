# The bundle may come or go after Meson has run, so each build looks at its folder.
console_sources = files('console.c') + [
  custom_target(
    output: 'console_files.c',
    command: [embed, 'console_files', meson.project_source_root() / 'console/dist', '@OUTPUT@'],
    build_always_stale: true,
  ),
]
