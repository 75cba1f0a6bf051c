blob_needs = [
  base_dep,
  store_dep,
  dependency('libcrypto'),
  dependency('libcurl', version: '>=7.85.0'),
  dependency('libzstd'),
]

blob_dep = declare_dependency(
  dependencies: blob_needs,
  link_with: static_library(
    'blob',
    'cache.c',
    'collect.c',
    'get.c',
    'index.c',
    'manifest.c',
    'object.c',
    'pack.c',
    'put.c',
    'reuse.c',
    's3.c',
    'segment.c',
    'store.c',
    'upload.c',
    'workers.c',
    dependencies: blob_needs,
  ),
)
