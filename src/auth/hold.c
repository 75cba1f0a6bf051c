#include "auth/hold.h"

#include <stdatomic.h>

#include "auth/internal.h"
#include "base/thread.h"

/* Expiry is in wall time, which can jump. */
#define LOOK_INTERVAL (10 * SECOND)

struct Holds {
    atomic_uint_fast64_t revocations;
    pthread_t timer;

    pthread_mutex_t mutex; /* guards what follows */
    pthread_cond_t changed;
    LIST_HEAD(, Hold) all;
    int64_t looks_at;
    bool is_closing;
};

static void cut(Hold *hold)
{
    if (!hold->is_cut)
        hold->cut(hold->context);
    hold->is_cut = true;
}

static void *cut_expired(void *argument)
{
    Holds *holds = argument;
    Hold *hold;

    LOCK_SCOPE(&holds->mutex);
    while (!holds->is_closing) {
        int64_t now = clock_wall();
        holds->looks_at = now + LOOK_INTERVAL;
        LIST_FOREACH(hold, &holds->all, link)
        {
            int64_t end = hold->caller.expires_at ?: NO_DEADLINE;
            if (end <= now)
                cut(hold);
            else
                holds->looks_at = MIN_OF(holds->looks_at, end);
        }
        cond_wait_until(&holds->changed, &holds->mutex, deadline_in(holds->looks_at - now));
    }
    return NULL;
}

Holds *holds_open(Error **err)
{
    AUTO_FREE Holds *holds = xcalloc(1, sizeof *holds);

    pthread_mutex_init(&holds->mutex, NULL);
    pthread_cond_init(&holds->changed, NULL);
    return thread_start("expiry", cut_expired, holds, &holds->timer, err) ? TAKE(holds) : NULL;
}

void holds_close(Holds *holds)
{
    pthread_mutex_lock(&holds->mutex);
    holds->is_closing = true;
    pthread_cond_signal(&holds->changed);
    pthread_mutex_unlock(&holds->mutex);
    pthread_join(holds->timer, NULL);
    free(holds);
}

void holds_cut(Holds *holds, Id subject)
{
    Hold *hold;

    LOCK_SCOPE(&holds->mutex);
    holds->revocations++;
    LIST_FOREACH(hold, &holds->all, link)
    {
        const Caller *caller = &hold->caller;
        if ((id_equal(subject, caller->credential_id) || id_equal(subject, caller->user_id) ||
             id_equal(subject, caller->org_id)) &&
            !pthread_equal(hold->thread, pthread_self()))
            cut(hold);
    }
}

void holds_cut_all(Holds *holds)
{
    Hold *hold;

    LOCK_SCOPE(&holds->mutex);
    holds->revocations++;
    LIST_FOREACH(hold, &holds->all, link)
    {
        cut(hold);
    }
}

uint64_t auth_revocations(Auth *auth)
{
    return auth->holds->revocations;
}

static void add(Holds *holds, Hold *hold, const Caller *caller)
{
    hold->caller = *caller;
    hold->thread = pthread_self();
    hold->is_taken = true;

    LOCK_SCOPE(&holds->mutex);
    LIST_INSERT_HEAD(&holds->all, hold, link);
    if (caller->expires_at && caller->expires_at < holds->looks_at)
        pthread_cond_signal(&holds->changed);
}

static bool org_is_enabled(Db *db, Id org_id, Error **err)
{
    AUTO_JSON json_t *row =
        db_row(db, err, "SELECT disabled FROM orgs WHERE id = ?", DB_ID(org_id));
    return row && org_check_enabled(row, ERR_FORBIDDEN, err);
}

/* The ids that holds rest on, each with whether it is a credential's or an organization's. */
static json_t *list_grounds(Holds *holds)
{
    json_t *grounds = json_object();
    Hold *hold;

    LOCK_SCOPE(&holds->mutex);
    holds->revocations++;
    LIST_FOREACH(hold, &holds->all, link)
    {
        bool has_credential = id_is_set(hold->caller.credential_id);
        json_object_set_new(
            grounds, has_credential ? hold->caller.credential_id.text : hold->caller.org_id.text,
            json_boolean(has_credential));
    }
    return grounds;
}

bool holds_check_again(Auth *auth)
{
    AUTO_JSON json_t *grounds = list_grounds(auth->holds);
    const json_t *is_credential;
    const char *text;

    json_object_foreach (grounds, text, is_credential) {
        AUTO_ERROR Error *failure = NULL;
        Id id = id_of(text);
        Caller again;
        if (json_is_true(is_credential) ? auth_recall(auth, id, &again, &failure)
                                        : org_is_enabled(auth->db, id, &failure))
            continue;
        if (failure->kind == ERR_UNAVAILABLE)
            return false;
        holds_cut(auth->holds, id);
    }
    return true;
}

bool auth_hold(Auth *auth, Hold *hold, const Caller *caller, Error **err)
{
    Caller again;

    auth_release(auth, hold);
    add(auth->holds, hold, caller);
    bool stands = id_is_set(caller->credential_id)
                      ? hold->revocations == auth_revocations(auth) ||
                            auth_recall(auth, caller->credential_id, &again, err)
                      : org_is_enabled(auth->db, caller->org_id, err);
    if (!stands)
        auth_release(auth, hold);
    return stands;
}

void auth_release(Auth *auth, Hold *hold)
{
    if (!hold->is_taken)
        return;
    LOCK_SCOPE(&auth->holds->mutex);
    LIST_REMOVE(hold, link);
    hold->is_taken = false;
}
