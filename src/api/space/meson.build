space_sources = files(
  'client_frame.c',
  'command_request.c',
  'command_routes.c',
  'documents.c',
  'handlers.c',
  'inspect_routes.c',
  'map_request.c',
  'policy_request.c',
  'process_events.c',
  'record_route.c',
  'runtime_routes.c',
  'sandbox_request.c',
  'sandbox_routes.c',
  'session_attach.c',
  'session_routes.c',
  'session_socket.c',
  'session_views.c',
  'snapshot_routes.c',
  'space.c',
  'views.c',
)

space_sources += custom_target(
  input: files('llms.txt', 'openapi.json'),
  output: 'space_files.c',
  command: [embed, 'space_files', meson.current_source_dir(), '@OUTPUT@', '@INPUT@'],
)
