guest = meson.project_source_root() / 'guest'
guest_files = custom_target(
  input: files(
    guest / 'bootstrap.sh',
    guest / 'enter.sh',
    guest / 'kernel/build.sh',
    guest / 'kernel/modules',
    guest / 'mirrors.sh',
    guest / 'seed/build.sh',
    guest / 'seed/customize.sh',
    guest / 'seed/manifest.json',
    guest / 'sources.sh',
  ),
  output: 'guest_files.c',
  command: [embed, 'guest_files', guest, '@OUTPUT@', '@INPUT@'],
)

agent_files = custom_target(
  input: agent_program,
  output: 'agent_files.c',
  command: [embed, 'agent_files', '.', '@OUTPUT@', '@INPUT@'],
)

template_needs = [base_dep, dependency('libarchive'), dependency('libcrypto')]
template_dep = declare_dependency(
  dependencies: template_needs,
  link_with: static_library(
    'template',
    'build.c',
    'build_log.c',
    'cache.c',
    'catalog.c',
    'digest.c',
    'image.c',
    'initramfs.c',
    'kernel.c',
    'modules.c',
    'prepare.c',
    'progress.c',
    'recipe.c',
    'reference.c',
    'unpack.c',
    agent_files,
    guest_files,
    dependencies: template_needs,
  ),
)
