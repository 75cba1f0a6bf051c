sodium = dependency('libsodium')
libpq = dependency('libpq', version: '>=14')
store_needs = [base_dep, sodium, dependency('sqlite3', version: '>=3.37'), libpq]

store_dep = declare_dependency(
  dependencies: store_needs,
  link_with: static_library(
    'store',
    'copy.c',
    'db.c',
    'dialect.c',
    'digest.c',
    'idempotency.c',
    'migrate.c',
    'postgres/connect.c',
    'postgres/engine.c',
    'postgres/exchange.c',
    'postgres/listeners.c',
    'postgres/pool.c',
    'postgres/watch.c',
    'reader.c',
    'seal.c',
    'secret.c',
    'shared.c',
    'sqlite.c',
    'sqlite_engine.c',
    'statement.c',
    'wal.c',
    dependencies: store_needs,
  ),
)
