sodium = dependency('libsodium')
store_needs = [base_dep, sodium, dependency('sqlite3', version: '>=3.37')]

store_dep = declare_dependency(
  dependencies: store_needs,
  link_with: static_library(
    'store',
    'db.c',
    'digest.c',
    'idempotency.c',
    'migrate.c',
    'reader.c',
    'seal.c',
    'secret.c',
    'sqlite.c',
    'statement.c',
    'wal.c',
    dependencies: store_needs,
  ),
)
