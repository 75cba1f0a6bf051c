unit_tests += [
  ['accounts', [auth_dep]],
  ['auth', [auth_dep]],
  ['nodes', [auth_dep]],
  ['throttle', [auth_dep]],
]
