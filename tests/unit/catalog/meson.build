unit_tests += [['kept', [catalog_dep]], ['release', [catalog_dep]]]
