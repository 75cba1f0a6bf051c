auth_dep = declare_dependency(
  dependencies: store_dep,
  link_with: static_library(
    'auth',
    'auth.c',
    'bootstrap.c',
    'credential.c',
    'directory.c',
    'key.c',
    'password.c',
    'token.c',
    dependencies: store_dep,
  ),
)
