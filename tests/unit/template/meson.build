unit_tests += [
  ['build', [template_dep]],
  ['catalog', [template_dep]],
  ['dockerfile', [template_dep]],
  ['kernel', [template_dep]],
  ['reference', [template_dep]],
]
