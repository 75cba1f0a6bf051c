catalog_needs = [base_dep, launcher_dep, template_dep]

catalog_dep = declare_dependency(
  dependencies: catalog_needs,
  link_with: static_library('catalog', 'firecracker_cache.c', 'vmms.c', dependencies: catalog_needs),
)
