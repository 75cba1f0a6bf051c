/* Reading the records from another process, while a server may be writing them. */
#pragma once

#include "store/db.h"

/* For db_query and db_close. Migrates nothing and starts no thread. */
Db *db_open_reader(int dir, const char *name, Error **err);
/* Until the next call, queries see the records as they are now. */
bool db_fix_instant(Db *reader, Error **err);

typedef struct sqlite3 DbCopy;

/* Opens an empty file, which needs no name afterwards. `dir` must stay open. */
DbCopy *db_copy_open(int dir, const char *name, Error **err);
/* Fills it with the records of the reader's instant. */
bool db_copy_fill(DbCopy *copy, Db *reader, Error **err);
void db_copy_close(DbCopy *copy);
