/* The project's SQL is what SQLite and PostgreSQL both accept, with keywords in capitals. For
 * PostgreSQL these are rewritten:
 *
 *     ? and ?N                               $N, typed as its value; NULL where that is none
 *     INTEGER, REAL                          their 64-bit types
 *     INTEGER PRIMARY KEY [AUTOINCREMENT]    an identity
 *     TEXT, and text values                  compared and ordered by their bytes
 *
 * These are not, so do not depend on them: a number or a text as a truth value or in each other's
 * place, where NULL sorts, the order of rows without ORDER BY, and case and backslashes in LIKE. In
 * ON CONFLICT DO UPDATE, name the table of a column that is read. */
#pragma once

#include "base/buffer.h"
#include "store/db.h"

enum { SQL_PARAMETERS_MAX = 32766 };

/* False only for a query. */
bool sql_is_write(const char *sql);
/* The length of the first statement, without its semicolon. */
size_t sql_statement_len(const char *script);

/* 'i' for an integer, 't' for text or JSON, 'n' for NULL. */
char sql_value_kind(const DbValue *value);
/* Appends one statement as PostgreSQL wants it. `kinds` has a letter for each value. */
bool sql_for_postgres(const char *sql, const char *kinds, Buffer *out, Error **err);
