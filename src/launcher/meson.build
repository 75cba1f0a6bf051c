launcher_needs = [base_dep, volume_dep, dependency('libseccomp')]

launcher_dep = declare_dependency(
  dependencies: launcher_needs,
  link_with: static_library(
    'launcher',
    'cgroup.c',
    'cgroup_home.c',
    'cgroup_tree.c',
    'cgroup_usage.c',
    'container/container.c',
    'container/disk.c',
    'container/filter.c',
    'container/kernel_trees.c',
    'container/mounts.c',
    'container/root.c',
    'container/templates.c',
    'container/users.c',
    'firecracker_jail.c',
    'jail.c',
    'jail_steps.c',
    'launcher.c',
    'qemu_install.c',
    'qemu_jail.c',
    'serve.c',
    'syscall_filter.c',
    dependencies: launcher_needs,
  ),
)
