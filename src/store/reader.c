#include "store/reader.h"

#include <fcntl.h>

#include "store/connection.h"

Db *db_open_reader(int dir, const char *name, Error **err)
{
    Db *db = db_new(&sqlite_engine);

    db->dir = fcntl(dir, F_DUPFD_CLOEXEC, 0);
    db->sqlite = sqlite_open_at(db->dir, name, err);
    /* The last to close would otherwise write the log into the records. */
    if (db->sqlite)
        sqlite3_db_config(db->sqlite, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL);
    if (db->sqlite && sqlite_script(db->sqlite, "PRAGMA query_only = ON", err))
        return db;
    db_close(db);
    error_prefix(err, "open %s", name);
    return NULL;
}

bool db_fix_instant(Db *reader, Error **err)
{
    return (sqlite3_get_autocommit(reader->sqlite) ||
            sqlite_script(reader->sqlite, "ROLLBACK", err)) &&
           sqlite_script(reader->sqlite, "BEGIN; SELECT count(*) FROM sqlite_master", err);
}

DbCopy *db_copy_open(int dir, const char *name, Error **err)
{
    return sqlite_open_with(dir, name, "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF", err);
}

bool db_copy_fill(DbCopy *copy, Db *reader, Error **err)
{
    sqlite3_backup *backup = sqlite3_backup_init(copy, "main", reader->sqlite, "main");
    int code = backup ? sqlite3_backup_step(backup, -1) : sqlite3_extended_errcode(copy);

    sqlite3_backup_finish(backup);
    return code == SQLITE_DONE || sqlite_fail(copy, code, err);
}

void db_copy_close(DbCopy *copy)
{
    sqlite3_close(copy);
}
