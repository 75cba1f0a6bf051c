executable(
  'berth',
  meson.project_source_root() / 'src/cli/main.c',
  'hooks.c',
  dependencies: cli_dep,
  link_args: get_option('b_sanitize') == 'thread' ? '-Wl,--wrap=clone,--wrap=connect' : '-Wl,--wrap=_exit',
  build_by_default: false,
)
