cluster_needs = [http_dep, launcher_dep, sandbox_dep, store_dep]

cluster_dep = declare_dependency(
  dependencies: cluster_needs,
  link_with: static_library(
    'cluster',
    'cluster.c',
    'founding.c',
    'key.c',
    'lease.c',
    'nodes.c',
    'notices.c',
    'peers.c',
    'placement.c',
    dependencies: cluster_needs,
  ),
)
