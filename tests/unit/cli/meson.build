unit_tests += [['events', [cli_dep]], ['lookup', [cli_dep]], ['settings', [cli_dep]]]
