auth_dep = declare_dependency(
  dependencies: store_dep,
  link_with: static_library(
    'auth',
    'audit.c',
    'auth.c',
    'bootstrap.c',
    'credential.c',
    'directory.c',
    'hold.c',
    'key.c',
    'login.c',
    'password.c',
    'throttle.c',
    'token.c',
    'user.c',
    dependencies: store_dep,
  ),
)
