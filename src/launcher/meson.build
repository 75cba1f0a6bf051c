launcher_needs = [base_dep, volume_dep, dependency('libseccomp')]

launcher_dep = declare_dependency(
  dependencies: launcher_needs,
  link_with: static_library(
    'launcher',
    'cgroup.c',
    'cgroup_home.c',
    'cgroup_usage.c',
    'firecracker_jail.c',
    'jail.c',
    'launcher.c',
    'qemu_install.c',
    'qemu_jail.c',
    'serve.c',
    'syscall_filter.c',
    dependencies: launcher_needs,
  ),
)
