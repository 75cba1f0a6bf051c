/* Takes a revocation to the other nodes. One that may have missed some checks its holds again. */
#include "auth/internal.h"
#include "base/thread.h"

#define PROBE_INTERVAL SECOND

struct Follower {
    Auth *auth;
    int64_t blind_limit;
    pthread_t thread;

    pthread_mutex_t mutex; /* guards what follows */
    pthread_cond_t changed;
    bool has_missed;
    bool is_stopping;
};

bool commit_ending_each(Auth *auth, DbTransaction **transaction, const json_t *rows, Error **err)
{
    const json_t *row;
    size_t i;

    json_array_foreach (rows, i, row) {
        if (!db_notify(auth->db, REVOKED_CHANNEL, json_get_text(row, "id"), err))
            return false;
    }
    if (!db_commit(transaction, err))
        return false;
    json_array_foreach (rows, i, row)
        holds_cut(auth->holds, json_get_id(row, "id"));
    return true;
}

bool commit_ending(Auth *auth, DbTransaction **transaction, Id subject, Error **err)
{
    AUTO_JSON json_t *rows = json_pack("[{ss}]", "id", subject.text);
    return commit_ending_each(auth, transaction, rows, err);
}

static void hear(const char *payload, void *context)
{
    Follower *follower = context;

    if (payload) {
        Id subject = id_of(payload);
        if (id_is_set(subject))
            holds_cut(follower->auth->holds, subject);
        return;
    }
    LOCK_SCOPE(&follower->mutex);
    follower->has_missed = true;
    pthread_cond_signal(&follower->changed);
}

/* False when it is to stop. */
static bool await_turn(Follower *follower, bool *must_check)
{
    int64_t deadline = deadline_in(PROBE_INTERVAL);

    LOCK_SCOPE(&follower->mutex);
    while (!follower->is_stopping && !follower->has_missed &&
           cond_wait_until(&follower->changed, &follower->mutex, deadline))
        continue;
    *must_check = *must_check || follower->has_missed;
    follower->has_missed = false;
    return !follower->is_stopping;
}

static void *follow(void *argument)
{
    Follower *follower = argument;
    Auth *auth = follower->auth;
    int64_t seen_at = clock_monotonic();
    int64_t unused;

    for (bool must_check = false; await_turn(follower, &must_check);) {
        if (db_clock(auth->db, &unused, NULL) && (!must_check || holds_check_again(auth))) {
            must_check = false;
            seen_at = clock_monotonic();
        } else if (clock_monotonic() - seen_at >= follower->blind_limit) {
            holds_cut_all(auth->holds);
        }
    }
    return NULL;
}

Follower *follower_start(Auth *auth, int64_t blind_limit, Error **err)
{
    AUTO_FREE Follower *follower = xcalloc(1, sizeof *follower);

    *follower = (Follower){
        .auth = auth,
        .blind_limit = blind_limit,
        .mutex = PTHREAD_MUTEX_INITIALIZER,
        .changed = PTHREAD_COND_INITIALIZER,
    };
    if (!thread_start("revocations", follow, follower, &follower->thread, err))
        return NULL;
    db_listen(auth->db, REVOKED_CHANNEL, hear, follower);
    return TAKE(follower);
}

void follower_stop(Follower *follower)
{
    if (!follower)
        return;
    db_unlisten(follower->auth->db, follower);
    pthread_mutex_lock(&follower->mutex);
    follower->is_stopping = true;
    pthread_cond_signal(&follower->changed);
    pthread_mutex_unlock(&follower->mutex);
    pthread_join(follower->thread, NULL);
    free(follower);
}
