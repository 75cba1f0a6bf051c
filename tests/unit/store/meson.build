unit_tests += [
  ['db', [store_dep]],
  ['idempotency', [store_dep]],
  ['shared', [store_dep]],
]
