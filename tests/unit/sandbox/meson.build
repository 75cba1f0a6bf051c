unit_tests += [['journal', [sandbox_dep]]]
unit_tests += [['leases', [sandbox_dep]]]
unit_tests += [['policy', [sandbox_dep]]]
unit_tests += [['transitions', [sandbox_dep]]]
