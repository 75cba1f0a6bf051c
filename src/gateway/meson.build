gateway_needs = [base_dep, http_dep, launcher_dep, llhttp, dependency('libcares'), dependency('libmnl')]

gateway_dep = declare_dependency(
  dependencies: gateway_needs,
  link_with: static_library(
    'gateway',
    'address.c',
    'destination.c',
    'injection.c',
    'policy.c',
    dependencies: gateway_needs,
  ),
)
