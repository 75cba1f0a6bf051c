#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "base/file.h"
#include "store/connection.h"

#define VFS_NAME "berth"

/* Commits are not synced by SQLite but by wal_sync, and wal.c also runs the checkpoints. */
static const char settings[] = "PRAGMA busy_timeout = 5000;"
                               "PRAGMA journal_mode = WAL;"
                               "PRAGMA synchronous = NORMAL;"
                               "PRAGMA wal_autocheckpoint = 0;"
                               "PRAGMA journal_size_limit = 67108864;"
                               "PRAGMA temp_store = MEMORY;"
                               "PRAGMA cache_size = -16384;"
                               "PRAGMA foreign_keys = ON;";

static bool is_out_of_space(sqlite3 *sqlite, int code)
{
    int cause = sqlite3_system_errno(sqlite);
    int primary = code & 0xff;

    if (primary == SQLITE_FULL || code == SQLITE_IOERR_SHMSIZE)
        return true;
    return (primary == SQLITE_IOERR || primary == SQLITE_CANTOPEN) &&
           (cause == ENOSPC || cause == EDQUOT || cause == EFBIG);
}

bool sqlite_fail(sqlite3 *sqlite, int code, Error **err)
{
    if (is_out_of_space(sqlite, code)) {
        error_fill(err, ERR_CAPACITY, "the disk that holds the records is full");
        return error_detail(err, "reason", "node_disk_capacity");
    }
    if (code == SQLITE_CONSTRAINT_UNIQUE || code == SQLITE_CONSTRAINT_PRIMARYKEY)
        return error_set(err, ERR_CONFLICT, "%s", sqlite3_errmsg(sqlite));
    ErrorKind kind = (code & 0xff) == SQLITE_BUSY ? ERR_UNAVAILABLE : ERR_INTERNAL;
    return error_set(err, kind, "records: %s", sqlite3_errmsg(sqlite));
}

bool sqlite_script(sqlite3 *sqlite, const char *script, Error **err)
{
    int code = sqlite3_exec(sqlite, script, NULL, NULL, NULL);
    return code == SQLITE_OK || sqlite_fail(sqlite, code, err);
}

/* The stock one would resolve /proc/self/fd/N to a path that this process may not walk. */
static int keep_path(sqlite3_vfs *vfs, const char *path, int size, char *out)
{
    (void)vfs;
    return snprintf(out, (size_t)size, "%s", path) < size ? SQLITE_OK : SQLITE_CANTOPEN;
}

static void register_vfs(void)
{
    static sqlite3_vfs vfs;

    vfs = *sqlite3_vfs_find("unix");
    vfs.zName = VFS_NAME;
    vfs.xFullPathname = keep_path;
    sqlite3_vfs_register(&vfs, 0);
}

/* SQLite gives the log and its index the mode of the main file. Closing a descriptor drops the
 * process's locks on a file, so one that exists is left alone. */
static bool create_private(int dir, const char *name, Error **err)
{
    if (file_exists(dir, name))
        return true;
    AUTO_CLOSE int fd = file_open(dir, name, O_WRONLY | O_CREAT | O_NOFOLLOW, err);
    return fd >= 0;
}

sqlite3 *sqlite_open_with(int dir, const char *name, const char *script, Error **err)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    sqlite3 *sqlite = NULL;

    pthread_once(&once, register_vfs);
    if (!create_private(dir, name, err))
        return NULL;

    AUTO_FREE char *path = xasprintf("/proc/self/fd/%d/%s", dir, name);
    int flags = SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX | SQLITE_OPEN_EXRESCODE;
    int code = sqlite3_open_v2(path, &sqlite, flags, VFS_NAME);
    if (code != SQLITE_OK)
        sqlite_fail(sqlite, code, err);
    /* The log is only opened by the first read. */
    else if (sqlite_script(sqlite, script, err) &&
             sqlite_script(sqlite, "SELECT count(*) FROM sqlite_master", err))
        return sqlite;
    sqlite3_close(sqlite);
    return NULL;
}

sqlite3 *sqlite_open_at(int dir, const char *name, Error **err)
{
    return sqlite_open_with(dir, name, settings, err);
}
