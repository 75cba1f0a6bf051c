unit_tests += [['manifest', [blob_dep]]]

# Each of these gets an S3 server of its own, and has its index in PostgreSQL.
foreach name : ['bundles', 'collect', 'vault']
  test(
    'blob' / name,
    find_program('env'),
    args: [
      meson.project_source_root() / '.venv/bin/python',
      '-m',
      'harness.s3',
      executable('test_blob_' + name, 'test_@0@.c'.format(name), dependencies: [cmocka, sandbox_dep]),
    ],
    env: { 'PYTHONPATH': meson.project_source_root() / 'tests', 'BERTH_TEST_SHARED': '1' },
    timeout: 300,
  )
endforeach
