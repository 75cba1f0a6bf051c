subdir('e2b')
subdir('space')

api_needs = [auth_dep, http_dep, sandbox_dep, store_dep, dependency('zlib')]

api_dep = declare_dependency(
  dependencies: api_needs,
  link_with: static_library(
    'api',
    'access.c',
    'admin/egress_routes.c',
    'admin/routes.c',
    'api.c',
    'base64.c',
    'body.c',
    'call.c',
    'core.c',
    'cursor.c',
    'failure.c',
    'fields.c',
    'headers.c',
    'identity/routes.c',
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
    e2b_sources,
    space_sources,
    dependencies: api_needs,
  ),
)
