files_logic_sources = files('change_log.c')

files_sources = files(
  'describe.c',
  'draft.c',
  'entries.c',
  'exact.c',
  'job.c',
  'pack.c',
  'paths.c',
  'read.c',
  'tracker.c',
  'unpack.c',
  'watch.c',
  'watcher.c',
  'worker.c',
  'write.c',
)
