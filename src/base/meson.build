# The agent links only this half, which needs nothing but libc.
base_sources = files(
  'buffer.c',
  'bytes.c',
  'clock.c',
  'error.c',
  'file.c',
  'id.c',
  'log.c',
  'memory.c',
  'overlay.c',
  'utf8.c',
)

base_dep = declare_dependency(
  include_directories: src_include,
  dependencies: [jansson, threads],
  link_with: static_library(
    'base',
    base_sources,
    'json.c',
    'members.c',
    'metrics.c',
    'program.c',
    'supervisor.c',
    'thread.c',
    'unix_socket.c',
    include_directories: src_include,
    dependencies: [jansson, threads],
  ),
)
