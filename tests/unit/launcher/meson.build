unit_tests += [
  ['cgroup_home', [launcher_dep]],
  ['container_filter', [launcher_dep]],
  ['syscall_filter', [launcher_dep]],
]
