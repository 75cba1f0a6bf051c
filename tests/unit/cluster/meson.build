unit_tests += [['placement', [cluster_dep]]]
