#include "cli/backup/format.h"

#include <endian.h>
#include <fnmatch.h>
#include <string.h>

enum { PATH_LEN_MAX = 255 };

/* The first that fits counts. */
static const FileRule rules[] = {
    { STATE_MARKER, .mode = 0644 },
    { STATE_CREDENTIALS, .mode = 0600 },
    { STATE_SEAL_KEY, .mode = 0600 },
    { STATE_RUNTIME, .mode = 0644 },
    { STATE_TLS "/authority.pem", .mode = 0600 },
    { STATE_TLS "/*", .mode = 0644 },
    { STATE_TEMPLATES "/*", .mode = 0444 },
    { VMMS_DIR "/*/program", .mode = 0555 },
    { VMMS_DIR "/*/vmm.json", .mode = 0644 },
    { VMMS_DIR "/*/*", .mode = 0444 },
    { BACKUP_RECORDS, 0600, .is_servers = true },
    { STATE_DATA "/builds/*", 0600, .is_servers = true },
    { STATE_DATA "/images/*.erofs", 0444, .is_servers = true },
    { STATE_DATA "/journals/*/*", 0600, .is_servers = true },
    { STATE_DATA "/snapshots/*/manifest.json", 0600, .is_servers = true },
    { STATE_DATA "/snapshots/*/memory", 0440, .is_servers = true, .may_be_linked = true },
    { STATE_DATA "/snapshots/*/*", 0600, .is_servers = true, .may_be_linked = true },
    { "disks/*", 0600, .is_servers = true },
};

static bool is_plain(const char *path)
{
    static const char allowed[] = "abcdefghijklmnopqrstuvwxyz0123456789._-/";
    size_t len = strlen(path);

    return len > 0 && len <= PATH_LEN_MAX && strspn(path, allowed) == len && !strstr(path, "/.") &&
           !strstr(path, "//") && path[len - 1] != '/';
}

const FileRule *backup_rule(const char *path)
{
    for (size_t i = 0; path && is_plain(path) && i < COUNT_OF(rules); i++) {
        if (fnmatch(rules[i].pattern, path, FNM_PATHNAME) == 0)
            return &rules[i];
    }
    return NULL;
}

static void tally_number(Tally *tally, int64_t number)
{
    uint64_t encoded = htobe64((uint64_t)number);
    hasher_add(tally->hasher, (Bytes){ (const uint8_t *)&encoded, sizeof encoded });
}

static void tally_text(Tally *tally, const char *text)
{
    hasher_add(tally->hasher, (Bytes){ (const uint8_t *)text, strlen(text) + 1 });
}

void tally_member(Tally *tally, const char *path, const char *link, int64_t size)
{
    tally_text(tally, path);
    tally_text(tally, link ? link : "");
    tally_number(tally, size);
    tally->offset = 0;
}

void tally_data(Tally *tally, int64_t offset, Bytes data)
{
    if (!data.len)
        return;
    if (offset != tally->offset)
        tally_number(tally, offset);
    hasher_add(tally->hasher, data);
    tally->offset = offset + (int64_t)data.len;
}
