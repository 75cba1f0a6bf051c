subdir('console')
subdir('e2b')
subdir('operations')
subdir('space')

api_needs = [auth_dep, http_dep, sandbox_dep, store_dep, dependency('zlib')]

api_dep = declare_dependency(
  dependencies: api_needs,
  link_with: static_library(
    'api',
    'access.c',
    'admin/egress_routes.c',
    'admin/quota_routes.c',
    'admin/routes.c',
    'admin/sandbox_routes.c',
    'api.c',
    'audit.c',
    'audit_rules.c',
    'base64.c',
    'body.c',
    'call.c',
    'client_address.c',
    'core.c',
    'cursor.c',
    'failure.c',
    'fields.c',
    'headers.c',
    'identity/key_routes.c',
    'identity/routes.c',
    'identity/user_routes.c',
    'page.c',
    'ports/cdp.c',
    'ports/domain.c',
    'ports/filter.c',
    'ports/host_proxy.c',
    'ports/interpreter.c',
    'ports/proxy.c',
    'ports/proxy_request.c',
    'ports/routes.c',
    'ports/session_proxy.c',
    'ports/tcp_socket.c',
    'ports/tunnel.c',
    'router.c',
    'tenants.c',
    console_sources,
    e2b_sources,
    operations_sources,
    space_sources,
    dependencies: api_needs,
  ),
)
