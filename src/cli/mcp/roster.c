#include "cli/mcp/roster.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>

#include "base/bytes.h"
#include "base/thread.h"

typedef char PrefixedId[sizeof "snap_" + sizeof(Id)];

typedef struct {
    PrefixedId id;
    PrefixedId snapshots[ROSTER_SNAPSHOTS_MAX];
    size_t snapshot_count;
    struct {
        int guest;
        int local;
    } ports[ROSTER_PORTS_MAX];
    size_t port_count;
} Entry;

struct Roster {
    pthread_mutex_t mutex;
    size_t capacity;
    size_t reserved;
    size_t count;
    Entry entries[ROSTER_SANDBOXES_MAX];
};

/* A worker that was killed while it held the lock must not stop the others. */
static pthread_mutex_t *acquire(Roster *roster)
{
    if (pthread_mutex_lock(&roster->mutex) == EOWNERDEAD)
        pthread_mutex_consistent(&roster->mutex);
    return &roster->mutex;
}
#define ROSTER_SCOPE(roster)                                                                       \
    __attribute__((cleanup(mutex_release), unused)) pthread_mutex_t *held_ = acquire(roster)

Roster *roster_new(size_t capacity, Error **err)
{
    Roster *roster =
        mmap(NULL, sizeof *roster, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pthread_mutexattr_t attributes;

    if (roster == MAP_FAILED) {
        error_fill_errno(err, "map shared memory");
        return NULL;
    }
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&roster->mutex, &attributes);
    pthread_mutexattr_destroy(&attributes);
    roster->capacity = MIN_OF(capacity, ROSTER_SANDBOXES_MAX);
    return roster;
}

static Entry *find(Roster *roster, const char *sandbox_id)
{
    for (size_t i = 0; i < roster->count; i++) {
        if (text_equal(roster->entries[i].id, sandbox_id))
            return &roster->entries[i];
    }
    return NULL;
}

bool roster_reserve(Roster *roster, size_t count)
{
    ROSTER_SCOPE(roster);
    bool fits = count <= roster->capacity - roster->count - roster->reserved;

    roster->reserved += fits ? count : 0;
    return fits;
}

void roster_settle(Roster *roster, const char *sandbox_id)
{
    ROSTER_SCOPE(roster);
    Entry entry = { 0 };

    roster->reserved--;
    if (!sandbox_id)
        return;
    text_copy(entry.id, sizeof entry.id, sandbox_id);
    roster->entries[roster->count++] = entry;
}

bool roster_has(Roster *roster, const char *sandbox_id)
{
    ROSTER_SCOPE(roster);
    return find(roster, sandbox_id) != NULL;
}

void roster_forget(Roster *roster, const char *sandbox_id)
{
    ROSTER_SCOPE(roster);
    Entry *entry = find(roster, sandbox_id);

    if (entry)
        memmove(entry, entry + 1,
                (size_t)(&roster->entries[--roster->count] - entry) * sizeof *entry);
}

json_t *roster_list(Roster *roster)
{
    ROSTER_SCOPE(roster);
    json_t *all = json_array();

    for (const Entry *entry = roster->entries; entry < roster->entries + roster->count; entry++) {
        json_t *snapshots = json_array();
        json_t *ports = json_array();
        for (size_t i = 0; i < entry->snapshot_count; i++)
            json_array_append_new(snapshots, json_string(entry->snapshots[i]));
        for (size_t i = 0; i < entry->port_count; i++)
            json_array_append_new(ports, json_pack("{si si}", "port", entry->ports[i].guest,
                                                   "local_port", entry->ports[i].local));
        json_array_append_new(all, json_pack("{ss so so}", "sandbox_id", entry->id, "snapshots",
                                             snapshots, "ports", ports));
    }
    return all;
}

bool roster_add_snapshot(Roster *roster, const char *sandbox_id, const char *snapshot_id)
{
    ROSTER_SCOPE(roster);
    Entry *entry = find(roster, sandbox_id);

    if (!entry || entry->snapshot_count == ROSTER_SNAPSHOTS_MAX)
        return false;
    text_copy(entry->snapshots[entry->snapshot_count++], sizeof(PrefixedId), snapshot_id);
    return true;
}

static Entry *find_snapshot(Roster *roster, const char *snapshot_id, size_t *index)
{
    for (Entry *entry = roster->entries; entry < roster->entries + roster->count; entry++) {
        for (*index = 0; *index < entry->snapshot_count; ++*index) {
            if (text_equal(entry->snapshots[*index], snapshot_id))
                return entry;
        }
    }
    return NULL;
}

char *roster_snapshot_owner(Roster *roster, const char *snapshot_id)
{
    ROSTER_SCOPE(roster);
    size_t index;
    const Entry *entry = find_snapshot(roster, snapshot_id, &index);

    return entry ? xstrdup(entry->id) : NULL;
}

void roster_forget_snapshot(Roster *roster, const char *snapshot_id)
{
    ROSTER_SCOPE(roster);
    size_t index;
    Entry *entry = find_snapshot(roster, snapshot_id, &index);

    if (entry)
        memmove(entry->snapshots + index, entry->snapshots + index + 1,
                (--entry->snapshot_count - index) * sizeof(PrefixedId));
}

int roster_add_port(Roster *roster, const char *sandbox_id, int port, int local_port)
{
    ROSTER_SCOPE(roster);
    Entry *entry = find(roster, sandbox_id);

    for (size_t i = 0; entry && i < entry->port_count; i++) {
        if (entry->ports[i].guest == port)
            return entry->ports[i].local;
    }
    if (!entry || entry->port_count == ROSTER_PORTS_MAX)
        return 0;
    entry->ports[entry->port_count].guest = port;
    entry->ports[entry->port_count++].local = local_port;
    return local_port;
}

void roster_forget_port(Roster *roster, const char *sandbox_id, int local_port)
{
    ROSTER_SCOPE(roster);
    Entry *entry = find(roster, sandbox_id);

    for (size_t i = 0; entry && i < entry->port_count; i++) {
        if (entry->ports[i].local == local_port)
            entry->ports[i] = entry->ports[--entry->port_count];
    }
}
