link_sources = files('decoder.c', 'files.c', 'flow.c', 'message.c', 'tar_read.c', 'tar_write.c', 'wire.c')

link_dep = declare_dependency(
  dependencies: base_dep,
  link_with: static_library('link', link_sources, dependencies: base_dep),
)
