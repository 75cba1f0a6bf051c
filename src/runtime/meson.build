xxhash = dependency('libxxhash')
runtime_needs = [base_dep, link_dep, launcher_dep, template_dep, xxhash]

# Where the library can pick the processor's widest vectors, checksums are twice as fast.
runtime_args = []
if cc.has_header('xxh_x86dispatch.h') and cc.has_function('XXH3_128bits_update_dispatch', dependencies: xxhash)
  runtime_args += '-DHAVE_XXH_DISPATCH'
endif

runtime_dep = declare_dependency(
  dependencies: runtime_needs,
  link_with: static_library(
    'runtime',
    'blanks.c',
    'block_index.c',
    'console.c',
    'container.c',
    'disk.c',
    'disk_pace.c',
    'engines.c',
    'errand.c',
    'firecracker.c',
    'firecracker_api.c',
    'firecracker_boot.c',
    'firecracker_disk.c',
    'firecracker_memory.c',
    'guest_link.c',
    'guest_memory.c',
    'listing.c',
    'machine.c',
    'machine_calls.c',
    'mappings.c',
    'pages_apply.c',
    'pages_save.c',
    'pairs.c',
    'probe.c',
    'qemu.c',
    'qmp.c',
    'removal_hold.c',
    'runtime.c',
    'snapshot.c',
    'snapshot_check.c',
    'snapshot_restore.c',
    'snapshot_save.c',
    'sparse.c',
    c_args: runtime_args,
    dependencies: runtime_needs,
  ),
)
