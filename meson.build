project(
  'berth',
  'c',
  version: '0.1.0',
  license: 'Apache-2.0',
  meson_version: '>=1.0.0',
  default_options: [
    'c_std=gnu17',
    'buildtype=debugoptimized',
    'warning_level=2',
    'werror=true',
    'b_pie=true',
  ],
)

cc = meson.get_compiler('c')
add_project_arguments(
  '-D_GNU_SOURCE',
  '-DBERTH_VERSION="@0@"'.format(meson.project_version()),
  '-fstack-protector-strong',
  '-fstack-clash-protection',
  '-Wformat=2',
  '-Wno-format-nonliteral',
  '-Wmissing-prototypes',
  '-Wvla',
  language: 'c',
)
if get_option('optimization') != '0' and get_option('b_sanitize') == 'none'
  add_project_arguments('-U_FORTIFY_SOURCE', '-D_FORTIFY_SOURCE=2', language: 'c')
endif
add_project_link_arguments('-Wl,-z,relro,-z,now', language: 'c')

threads = dependency('threads')
jansson = dependency('jansson')
src_include = include_directories('src')
embed = find_program('scripts/embed')

# Each folder depends only on those above it.
subdir('src/base')

# In a file of its own, so that a new commit compiles nothing else.
revision = vcs_tag(
  command: [find_program('scripts/revision')],
  input: 'src/base/revision.c.in',
  output: 'revision.c',
)
base_dep = declare_dependency(
  dependencies: base_dep,
  link_with: static_library('revision', revision, include_directories: src_include),
)

subdir('src/link')
subdir('src/agent')
subdir('src/http')
subdir('src/store')
subdir('src/blob')
subdir('src/volume')
subdir('src/launcher')
subdir('src/template')
subdir('src/catalog')
subdir('src/runtime')
subdir('src/gateway')
subdir('src/auth')
subdir('src/sandbox')
subdir('src/cluster')
subdir('src/api')
subdir('src/cli')
berth = executable('berth', 'src/cli/main.c', dependencies: cli_dep)
custom_target(
  output: 'berth.1',
  command: executable('man-page', 'src/cli/man_page.c', dependencies: cli_dep, build_by_default: false),
  capture: true,
)

if get_option('b_sanitize') != 'none'
  subdir('tests/sanitized')
endif

cmocka = dependency('cmocka', required: get_option('unit_tests'))
if cmocka.found()
  subdir('tests/unit')
endif
if cmocka.found() or get_option('fuzzers')
  subdir('tests/fuzz')
endif
