/* Where the cgroups are. */
#include <fcntl.h>
#include <string.h>

#include "base/file.h"
#include "base/json.h"
#include "launcher/cgroup.h"

enum { RECORD_FORMAT = 1 };

const char *const cgroup_controller_names[] = { "pids", "memory", "cpu", "cpuacct" };

void cgroup_free(Cgroup *cgroup)
{
    for (int i = 0; i < CGROUP_CONTROLLER_COUNT; i++)
        free(TAKE(cgroup->path[i]));
    free(TAKE(cgroup->tree));
}

static bool list_has(const char *comma_separated, const char *item)
{
    AUTO_FREE char *list = xasprintf(",%s,", comma_separated);
    AUTO_FREE char *wanted = xasprintf(",%s,", item);
    return strstr(list, wanted) != NULL;
}

/* Lines are ID:CONTROLLERS:PATH, with no controllers for v2. */
static char *find_membership(const char *membership, const char *controller)
{
    AUTO_FREE char *copy = xstrdup(membership);

    for (char *rest = copy, *line; (line = strsep(&rest, "\n"));) {
        strsep(&line, ":");
        const char *controllers = strsep(&line, ":");
        if (line && list_has(controllers, controller))
            return xstrdup(line);
    }
    return NULL;
}

/* The directory that shows `member`; the last such mount wins, as it may cover an earlier one. */
static char *find_directory(const char *mounts, const char *controller, const char *member)
{
    enum { ROOT_COLUMN = 3 };
    AUTO_FREE char *copy = xstrdup(mounts);
    char *found = NULL;

    for (char *rest = copy, *line; (line = strsep(&rest, "\n"));) {
        char *tail = strstr(line, " - ");
        if (!tail)
            continue;
        tail += strlen(" - ");
        const char *type = strsep(&tail, " ");
        strsep(&tail, " ");
        if (!tail || !text_equal(type, *controller ? "cgroup" : "cgroup2") ||
            (*controller && !list_has(tail, controller)))
            continue;

        for (int column = 0; column < ROOT_COLUMN; column++)
            strsep(&line, " ");
        const char *root = strsep(&line, " ");
        const char *point = strsep(&line, " ");
        const char *below = point ? text_after(member, text_equal(root, "/") ? "" : root) : NULL;
        if (below && (*below == '/' || !*below)) {
            free(found);
            found = xasprintf("%s%s", point, text_equal(below, "/") ? "" : below);
        }
    }
    return found;
}

static void leave_host_leaf(char *path)
{
    char *last = strrchr(path, '/');
    if (last && text_equal(last + 1, CGROUP_HOST_LEAF))
        *last = '\0';
}

bool cgroup_parse_home(const char *membership, const char *mounts, Cgroup *home, Error **err)
{
    for (int i = 0; i < CGROUP_CONTROLLER_COUNT; i++) {
        const char *name = cgroup_controller_names[i];
        AUTO_FREE char *member = find_membership(membership, name);
        home->unified[i] = !member;
        if (!member)
            member = find_membership(membership, "");
        if (member)
            home->path[i] = find_directory(mounts, home->unified[i] ? "" : name, member);
        if (!home->path[i])
            return error_set(err, ERR_PRECONDITION,
                             "no cgroup file system with the %s controller is mounted", name);
        leave_host_leaf(home->path[i]);
    }
    return true;
}

/* The same hierarchies, with `parent` as the path in each. */
static void move_membership(Buffer *membership, const char *parent)
{
    AUTO_FREE char *own = buffer_take_text(membership);

    for (char *rest = own, *line; (line = strsep(&rest, "\n"));) {
        const char *number = strsep(&line, ":");
        const char *controllers = strsep(&line, ":");
        if (line)
            buffer_printf(membership, "%s:%s:%s\n", number, controllers, parent);
    }
}

static bool read_tables(const char *parent, Buffer *membership, Buffer *mounts, Error **err)
{
    if (parent && (*parent != '/' || strstr(parent, "/..") || strchr(parent, '\n')))
        return error_set(err, ERR_INVALID,
                         "--cgroup-parent must be a path from the root cgroup, such as /berth");
    if (!file_read(AT_FDCWD, "/proc/self/cgroup", MIB, membership, err))
        return false;
    if (parent)
        move_membership(membership, parent);
    return file_read(AT_FDCWD, "/proc/self/mountinfo", 64 * MIB, mounts, err);
}

bool cgroup_find_home(const char *parent, Cgroup *home, Error **err)
{
    AUTO_BUFFER Buffer membership = { 0 };
    AUTO_BUFFER Buffer mounts = { 0 };

    if (!read_tables(parent, &membership, &mounts, err) ||
        !cgroup_parse_home(buffer_text(&membership), buffer_text(&mounts), home, err))
        return false;
    for (int i = 0; parent && i < CGROUP_CONTROLLER_COUNT; i++) {
        if (!file_exists(AT_FDCWD, home->path[i]))
            return error_set(err, ERR_PRECONDITION, "--cgroup-parent: there is no cgroup %s",
                             home->path[i]);
    }
    return true;
}

bool cgroup_find_tree(const char *parent, Cgroup *home, Error **err)
{
    AUTO_BUFFER Buffer membership = { 0 };
    AUTO_BUFFER Buffer mounts = { 0 };

    if (!read_tables(parent, &membership, &mounts, err))
        return false;
    AUTO_FREE char *member = find_membership(buffer_text(&membership), "");
    home->tree = member ? find_directory(buffer_text(&mounts), "", member) : NULL;
    if (!home->tree)
        return error_set(err, ERR_PRECONDITION, "no cgroup2 file system is mounted");
    leave_host_leaf(home->tree);
    return true;
}

Cgroup cgroup_child(const Cgroup *home, Id jail)
{
    Cgroup child = *home;
    for (int i = 0; i < CGROUP_CONTROLLER_COUNT; i++)
        child.path[i] = xasprintf("%s/" CGROUP_PREFIX "%s", home->path[i], jail.text);
    if (home->tree)
        child.tree = xasprintf("%s/" CGROUP_PREFIX "%s", home->tree, jail.text);
    return child;
}

bool cgroup_record_write(int dir, Id jail, const Cgroup *cgroup, Error **err)
{
    AUTO_JSON json_t *record = json_pack("{si}", "format", RECORD_FORMAT);
    for (int i = 0; i < CGROUP_CONTROLLER_COUNT; i++) {
        json_object_set_new(
            record, cgroup_controller_names[i],
            json_pack("{sosb}", "path", json_text(cgroup->path[i]), "unified", cgroup->unified[i]));
    }
    if (cgroup->tree)
        json_object_set_new(record, "tree",
                            json_pack("{sosb}", "path", json_text(cgroup->tree), "unified", true));

    /* Not synced: no jail outlives the kernel. */
    AUTO_FREE char *text = json_compact(record);
    AUTO_CLOSE int fd = file_open(dir, jail.text, O_WRONLY | O_CREAT | O_EXCL, err);
    return (fd >= 0 && fd_write_all(fd, text, strlen(text), err)) ||
           error_wrap(err, "record the jail");
}

bool cgroup_record_read(int dir, Id jail, Cgroup *cgroup, Error **err)
{
    AUTO_BUFFER Buffer text = { 0 };
    if (!file_read(dir, jail.text, 64 * KIB, &text, err))
        return false;

    AUTO_JSON json_t *record = json_loads(buffer_text(&text), 0, NULL);
    if (json_get_int(record, "format") > RECORD_FORMAT)
        return error_set(err, ERR_PRECONDITION, "a newer Berth made jail %s", jail.text);
    for (int i = 0; i < CGROUP_CONTROLLER_COUNT; i++) {
        const json_t *entry = json_object_get(record, cgroup_controller_names[i]);
        cgroup->path[i] = xstrdup(json_get_text(entry, "path"));
        cgroup->unified[i] = json_get_bool(entry, "unified");
        if (!cgroup->path[i])
            return error_set(err, ERR_NOT_FOUND, "the record of jail %s is incomplete", jail.text);
    }
    cgroup->tree = xstrdup(json_get_text(json_object_get(record, "tree"), "path"));
    return true;
}
