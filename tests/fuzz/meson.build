foreach name : ['dns', 'dockerfile', 'hello', 'multipart', 'reply', 'request']
  if get_option('fuzzers')
    executable(
      name,
      name + '.c',
      'libfuzzer.c',
      dependencies: [gateway_dep, template_dep],
      link_args: '-fsanitize=fuzzer',
    )
  else
    # The other driver is only there to be compiled, and so linted.
    program = executable(name, name + '.c', 'seeded.c', 'libfuzzer.c', dependencies: [cmocka, gateway_dep, template_dep])
    test('fuzz' / name, program, timeout: 120)
  endif
endforeach
