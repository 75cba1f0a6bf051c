#include "agent/files/describe.h"

#include <grp.h>
#include <limits.h>
#include <pwd.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>

enum { NAME_SIZE = 64, LABELS_MAX = 16 << 10 };

/* The entries of one directory mostly have one owner. */
typedef struct {
    uint64_t id;
    char text[NAME_SIZE];
} Name;

static const char *name_of(Name *last, uint64_t id, bool is_group)
{
    if (*last->text && last->id == id)
        return last->text;
    FILE *file = fopen(is_group ? "/etc/group" : "/etc/passwd", "re");
    const char *found = NULL;

    for (const struct group *each; file && is_group && !found && (each = fgetgrent(file));)
        found = each->gr_gid == id ? each->gr_name : NULL;
    for (const struct passwd *each; file && !is_group && !found && (each = fgetpwent(file));)
        found = each->pw_uid == id ? each->pw_name : NULL;
    last->id = id;
    if (found)
        text_copy(last->text, sizeof last->text, found);
    else
        snprintf(last->text, sizeof last->text, "%llu", (unsigned long long)id);
    if (file)
        fclose(file);
    return last->text;
}

static char names[XATTR_LIST_MAX];

static Bytes listed(ssize_t len)
{
    return (Bytes){ (const uint8_t *)names, (size_t)MAX_OF(len, 0) };
}

static void add_labels(const char *path, Buffer *out)
{
    static char value[LABELS_MAX];
    Bytes list = listed(listxattr(path, names, sizeof names));

    for (const char *name; out->len < LABELS_MAX && (name = file_take_text(&list));) {
        const char *label = text_after(name, FILE_LABEL_PREFIX);
        ssize_t len = label ? getxattr(path, name, value, sizeof value) : -1;
        if (len >= 0)
            buffer_printf(out, "%s%c%.*s%c", label, 0, (int)len, value, 0);
    }
}

void describe_entry(FileEntry *entry, Buffer *room)
{
    static char resolved[PATH_MAX];
    static Name owner;
    static Name group;
    struct stat status;

    entry->owner = name_of(&owner, entry->uid, false);
    entry->group = name_of(&group, entry->gid, true);
    entry->resolved_mode = S_ISLNK(entry->mode) ? 0 : entry->mode;
    if (S_ISLNK(entry->mode) && realpath(entry->path, resolved) && stat(resolved, &status) == 0) {
        entry->resolved = resolved;
        entry->resolved_mode = status.st_mode;
    }
    add_labels(entry->path, room);
    entry->labels = buffer_bytes(room);
}

bool labels_set(int fd, Bytes labels)
{
    Bytes list = listed(flistxattr(fd, names, sizeof names));

    for (const char *name; (name = file_take_text(&list));) {
        if (text_after(name, FILE_LABEL_PREFIX) && fremovexattr(fd, name) < 0)
            return false;
    }
    for (const char *label, *value;
         (label = file_take_text(&labels)) && (value = file_take_text(&labels));) {
        AUTO_FREE char *name = xasprintf(FILE_LABEL_PREFIX "%s", label);
        if (fsetxattr(fd, name, value, strlen(value), 0) < 0)
            return false;
    }
    return true;
}
