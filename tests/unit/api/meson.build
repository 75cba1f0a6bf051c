unit_tests += [
  ['audit', [api_dep]],
  ['client_frame', [api_dep]],
  ['core_routes', [api_dep]],
  ['documents', [api_dep]],
  ['parsers', [api_dep]],
  ['plumbing', [api_dep]],
  ['port_filter', [api_dep]],
]
