# Each folder adds [name, dependencies] pairs; NAME is built from FOLDER/test_NAME.c.
unit_folders = [
  'base',
  'link',
  'agent',
  'http',
  'store',
  'volume',
  'launcher',
  'template',
  'catalog',
  'runtime',
  'gateway',
  'auth',
  'sandbox',
  'api',
  'cli',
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
    test(folder / unit[0], program, timeout: 120)
  endforeach
endforeach
