unit_tests += [
  ['address', [gateway_dep]],
  ['injection', [gateway_dep]],
  ['openings', [gateway_dep]],
  ['policy', [gateway_dep]],
]
