unit_tests += [['decoder', [link_dep]], ['files', [link_dep]], ['flow', [link_dep]]]
