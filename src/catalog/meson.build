catalog_needs = [
  base_dep,
  launcher_dep,
  template_dep,
  dependency('libarchive'),
  dependency('libcurl', version: '>=7.85.0'),
]

catalog_dep = declare_dependency(
  dependencies: catalog_needs,
  link_with: static_library(
    'catalog',
    'download.c',
    'firecracker_cache.c',
    'kept.c',
    'release.c',
    'vmms.c',
    dependencies: catalog_needs,
  ),
)
