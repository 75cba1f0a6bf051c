#include "sandbox/watchers.h"

#include "sandbox/core.h"

struct KeptWatch {
    Id id;
    Id sandbox_id;
    FileCall *call;
    json_t *note;
    bool is_read; /* by some thread, right now */
    bool is_removed;
    KeptWatch *next;
};

/* Before any sandbox's. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void sweep(Service *service)
{
    for (KeptWatch **place = &service->watches, *each; (each = *place);) {
        if (each->is_read || (!each->is_removed && file_call_is_in_reach(each->call))) {
            place = &each->next;
            continue;
        }
        *place = each->next;
        file_call_close(&each->call);
        json_decref(each->note);
        free(each);
    }
}

void watchers_sweep(Service *service)
{
    LOCK_SCOPE(&lock);
    sweep(service);
}

bool watchers_add(Service *service, Id sandbox_id, FileCall *watch, json_t *note, Id *out,
                  Error **err)
{
    AUTO_FILE_CALL FileCall *call = watch;
    LOCK_SCOPE(&lock);
    size_t count = 0;

    for (const KeptWatch *each = service->watches; each; each = each->next)
        count += id_equal(each->sandbox_id, sandbox_id);
    if (count >= WATCHERS_PER_SANDBOX_MAX)
        return error_set(err, ERR_RATE_LIMITED, "a sandbox has at most %d watchers; stop some",
                         WATCHERS_PER_SANDBOX_MAX);
    file_call_serve(call, NULL);
    KeptWatch *kept = xcalloc(1, sizeof *kept);
    *out = id_new();
    *kept =
        (KeptWatch){ *out, sandbox_id, TAKE(call), json_incref(note), .next = service->watches };
    service->watches = kept;
    return true;
}

/* With the lock. */
static KeptWatch *find(const Service *service, Id sandbox_id, Id id, Error **err)
{
    for (KeptWatch *each = service->watches; each; each = each->next) {
        if (id_equal(each->id, id) && id_equal(each->sandbox_id, sandbox_id) && !each->is_removed)
            return each;
    }
    error_fill(err, ERR_NOT_FOUND,
               "no such watcher: one ends with its path, the sandbox's processes and the server");
    return NULL;
}

static KeptWatch *claim(const Service *service, Id sandbox_id, Id id, Error **err)
{
    LOCK_SCOPE(&lock);
    KeptWatch *kept = find(service, sandbox_id, id, err);

    if (kept && kept->is_read) {
        error_fill(err, ERR_CONFLICT, "another request is reading this watcher");
        return NULL;
    }
    if (kept)
        kept->is_read = true;
    return kept;
}

json_t *watchers_read(const FileAccess *access, Id id, ChangeVisitor *visit, void *context,
                      Error **err)
{
    KeptWatch *kept = claim(access->service, access->sandbox_id, id, err);
    if (!kept)
        return NULL;

    file_call_serve(kept->call, access);
    WatchResult result = watch_catch_up(kept->call, WATCHER_CHANGES_MAX, visit, context, err);
    file_call_serve(kept->call, NULL);
    LOCK_SCOPE(&lock);
    kept->is_read = false;
    kept->is_removed |= result != WATCH_QUIET;
    return result == WATCH_FAILED ? NULL : json_incref(kept->note);
}

bool watchers_remove(Service *service, Id sandbox_id, Id id, Error **err)
{
    LOCK_SCOPE(&lock);
    KeptWatch *kept = find(service, sandbox_id, id, err);

    if (!kept)
        return false;
    kept->is_removed = true;
    sweep(service);
    return true;
}
