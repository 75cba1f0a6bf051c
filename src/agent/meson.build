# The parts that do no I/O of their own, for unit tests.
subdir('files')
agent_logic_sources = files('account.c', 'command.c', 'hosts.c', 'output.c') + files_logic_sources
agent_logic_dep = declare_dependency(sources: agent_logic_sources, dependencies: link_dep)
agent_unpack_dep = declare_dependency(sources: files('account.c', 'account_files.c') + files_unpack_sources)
agent_watcher_dep = declare_dependency(sources: files('files/draft.c', 'files/paths.c', 'files/watcher.c'))

# It runs in the guest, where no shared library or sanitizer runtime can be counted on.
agent_program = executable(
  'berth-agent',
  agent_logic_sources,
  base_sources,
  files_sources,
  link_sources,
  'account_files.c',
  'boot.c',
  'capture.c',
  'cgroup.c',
  'channel.c',
  'container.c',
  'counter.c',
  'flush.c',
  'identity.c',
  'input.c',
  'loop.c',
  'main.c',
  'network.c',
  'port.c',
  'pressure.c',
  'primer.c',
  'process.c',
  'root.c',
  'session.c',
  'spawn.c',
  'streams.c',
  'task.c',
  'transport.c',
  'trust.c',
  include_directories: src_include,
  c_args: ['-ffunction-sections', '-fdata-sections', '-fno-sanitize=all'],
  link_args: ['-static', '-s', '-Wl,--gc-sections', '-fno-sanitize=all'],
  override_options: ['b_sanitize=none'],
  pie: false,
)
