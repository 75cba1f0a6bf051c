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

template_needs = [
  base_dep,
  link_dep,
  dependency('libarchive'),
  dependency('libcrypto'),
  dependency('libcurl', version: '>=7.85.0'),
]
template_dep = declare_dependency(
  dependencies: template_needs,
  link_with: static_library(
    'template',
    'build.c',
    'build_log.c',
    'cache.c',
    'catalog.c',
    'digest.c',
    'dockerfile/ignore.c',
    'dockerfile/parse.c',
    'dockerfile/scope.c',
    'dockerfile/words.c',
    'image.c',
    'initramfs.c',
    'kernel.c',
    'manifest.c',
    'modules.c',
    'prepare.c',
    'progress.c',
    'recipe.c',
    'reference.c',
    'tar_index.c',
    'unpack.c',
    'workshop/archives.c',
    'workshop/layers.c',
    'workshop/main.c',
    'workshop/source.c',
    agent_files,
    guest_files,
    dependencies: template_needs,
  ),
)
