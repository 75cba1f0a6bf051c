unit_tests += [['decoder', [link_dep]], ['flow', [link_dep]]]
