backup_sources = files(
  'backup.c',
  'format.c',
  'output.c',
  'pack.c',
  'pins.c',
  'restore.c',
  'root_files.c',
  'still_copies.c',
  'summary.c',
  'survey.c',
  'unpack.c',
)
