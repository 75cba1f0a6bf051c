# Debian 13 has llhttp as a library; Debian 12 and Ubuntu 24.04 have its sources in node-llhttp.
llhttp = dependency('libllhttp', required: false)
if not llhttp.found()
  llhttp_sources = '/usr/share/llhttp'
  if not import('fs').exists(llhttp_sources / 'llhttp.c')
    error('llhttp is missing: install libllhttp-dev or, where there is none, node-llhttp')
  endif
  llhttp_include = include_directories('/usr/share/include/llhttp', is_system: true)
  llhttp = declare_dependency(
    include_directories: llhttp_include,
    link_with: static_library(
      'llhttp',
      llhttp_sources / 'api.c',
      llhttp_sources / 'http.c',
      llhttp_sources / 'llhttp.c',
      include_directories: llhttp_include,
      c_args: '-w',
    ),
  )
endif

wslay = cc.find_library('wslay', has_headers: 'wslay/wslay.h')

openssl = dependency('openssl')

http_dep = declare_dependency(
  dependencies: [base_dep, openssl],
  link_with: static_library(
    'http',
    'certificate.c',
    'dial.c',
    'forward.c',
    'listener.c',
    'multipart.c',
    'parser.c',
    'progress.c',
    'public_url.c',
    'relay.c',
    'reply.c',
    'reply_parser.c',
    'request.c',
    'server.c',
    'socket.c',
    'sse.c',
    'tls.c',
    'upgrade.c',
    'url.c',
    'websocket.c',
    'websocket_server.c',
    dependencies: [base_dep, openssl, llhttp, wslay, dependency('libcrypto')],
  ),
)
