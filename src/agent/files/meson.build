files_logic_sources = files('change_log.c')
files_unpack_sources = files('draft.c', 'exact.c', 'job.c', 'paths.c', 'unpack.c')

files_sources = files_unpack_sources + files(
  'describe.c',
  'entries.c',
  'pack.c',
  'read.c',
  'tracker.c',
  'watch.c',
  'watcher.c',
  'worker.c',
  'write.c',
)
