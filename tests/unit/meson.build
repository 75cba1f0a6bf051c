# Each folder adds [name, dependencies] pairs; NAME is built from FOLDER/test_NAME.c.
unit_folders = [
  'base',
  'link',
  'agent',
  'http',
  'store',
  'blob',
  'volume',
  'launcher',
  'template',
  'catalog',
  'runtime',
  'gateway',
  'auth',
  'sandbox',
  'cluster',
  'api',
  'cli',
]

# These also run with store/scratch.h's database in PostgreSQL.
on_both_databases = [
  'store/db',
  'store/idempotency',
  'store/shared',
  'auth/accounts',
  'auth/auth',
  'sandbox/search',
  'api/core_routes',
  'api/plumbing',
]

foreach folder : unit_folders
  unit_tests = []
  subdir(folder)
  foreach unit : unit_tests
    program = executable(
      'test_@0@_@1@'.format(folder, unit[0]),
      folder / 'test_@0@.c'.format(unit[0]),
      dependencies: [cmocka, base_dep, unit[1]],
    )
    name = folder / unit[0]
    # That one crashes the server which the others share.
    test(name, program, timeout: 120, is_parallel: name != 'store/crash')
    if name in on_both_databases
      test(name + ' on PostgreSQL', program, timeout: 120, env: { 'BERTH_TEST_SHARED': '1' })
    endif
  endforeach
endforeach
