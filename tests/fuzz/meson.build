# For each target, what it links and the functions for which it has a STAND_IN.
fuzz_targets = {
  'link': [sandbox_dep, ['capacity_disk_is_short', 'egress_environment', 'fd_wait', 'random_fill', 'template_by_digest']],
  'opening': [gateway_dep, []],
  'request': [api_dep, []],
  'reply': [api_dep, ['random_fill']],
  'stream': [cli_dep, ['body_read', 'client_send', 'say']],
  'tar': [[cli_dep, agent_unpack_dep], ['body_read', 'fchown', 'mknodat', 'say', 'volume_balance']],
  'document': [cli_dep, ['credentials_lend', 'e2b_find_template']],
  'dockerfile': [template_dep, []],
  'text': [cli_dep, ['api_admit_derived', 'file_read', 'proxy_is_secure', 'sessions_get']],
  'stored': [sandbox_dep, ['thread_start']],
  'fields': [
    cli_dep,
    [
      'api_admit_attach', 'api_admit_derived', 'auth_key_list_in_use', 'custody_locate_session', 'db_query_values',
      'http_header', 'http_method', 'leg_read', 'leg_write_all', 'sandboxes_find_owner', 'tenant_begin_task',
      'tenant_end_task', 'tenant_look_up', 'tenant_may_ask',
    ],
  ],
  'system': [
    cli_dep,
    [
      'file_exists', 'file_read', 'pidfd_send_signal', 'program_run', 'root_open_process', 'tunnel_read',
      'unpack_module_depends', 'unpack_stream',
    ],
  ],
  'agent': [[agent_logic_dep, agent_watcher_dep], ['inotify_add_watch', 'inotify_init1']],
}

# With the seeded driver the other one is only there to be compiled, and so linted.
driver = static_library(
  'fuzz_driver',
  ['target.c', 'libfuzzer.c'] + (get_option('fuzzers') ? [] : ['seeded.c']),
  dependencies: [base_dep, cmocka],
)

foreach name, needs : fuzz_targets
  link_args = get_option('fuzzers') ? ['-fsanitize=fuzzer'] : []
  foreach function : needs[1]
    link_args += '-Wl,--wrap=' + function
  endforeach
  program = executable(
    name,
    name + '.c',
    dependencies: [cmocka, needs[0]],
    link_whole: driver,
    link_args: link_args,
  )
  if not get_option('fuzzers')
    test('fuzz' / name, program, timeout: 120)
  endif
endforeach
