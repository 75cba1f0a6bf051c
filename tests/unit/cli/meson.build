unit_tests += [['events', [cli_dep]], ['lookup', [cli_dep]], ['settings', [cli_dep]]]
unit_tests += [['backup_format', [cli_dep]]]
unit_tests += [['mcp', [cli_dep]]]
