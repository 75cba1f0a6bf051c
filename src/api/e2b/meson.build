e2b_sources = files(
  'build_order.c',
  'build_routes.c',
  'calls.c',
  'create_route.c',
  'e2b.c',
  'envd/connect.c',
  'envd/envd.c',
  'envd/filesystem.c',
  'envd/inflow.c',
  'envd/process_stream.c',
  'envd/processes.c',
  'envd/transfer.c',
  'envd/watch.c',
  'gate.c',
  'list_routes.c',
  'names.c',
  'network.c',
  'observe_routes.c',
  'sandbox_routes.c',
  'snapshot_routes.c',
  'template_routes.c',
  'tokens.c',
  'views.c',
)

e2b_scripts = meson.project_source_root() / 'guest/e2b'
e2b_sources += custom_target(
  input: files(e2b_scripts / 'add_user.sh', e2b_scripts / 'provision.sh'),
  output: 'e2b_files.c',
  command: [embed, 'e2b_files', e2b_scripts, '@OUTPUT@', '@INPUT@'],
)
