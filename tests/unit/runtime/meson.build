unit_tests += [
  ['console', [runtime_dep]],
  ['disk_pace', [runtime_dep]],
  ['firecracker_api', [runtime_dep]],
  ['mappings', [runtime_dep]],
  ['pages', [runtime_dep]],
  ['sparse', [runtime_dep]],
]
