program_dep = declare_dependency(compile_args: '-DPROGRAM="@0@"'.format(berth.full_path()))

unit_tests += [
  ['crash', [store_dep]],
  ['db', [store_dep]],
  ['dialect', [store_dep]],
  ['idempotency', [store_dep]],
  ['outage', [store_dep]],
  ['shared', [store_dep]],
  ['statements', [sandbox_dep, auth_dep, cluster_dep, program_dep]],
]
