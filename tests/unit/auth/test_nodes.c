/* Two nodes on one database. `auth` is near it, and `far` behind a faulty network. */
#include "../store/relay.h"
#include "auth/hold.h"
#include "auth/internal.h"
#include "opened.h"

static Db *far_db;
static Auth *far;

typedef struct {
    Hold hold;
    atomic_bool is_cut;
    Caller caller;
} Stream;

static int open_nodes(void **state)
{
    scratch_open_shared(state);
    relay_start();
    auth = auth_open(scratch.db, NULL);
    far_db = db_connect(relay.url, NULL);
    far = auth_open(far_db, NULL);
    first = auth_credentials_generate();
    return 0;
}

static int open_cluster(void **state)
{
    open_nodes(state);
    return !auth_bootstrap(auth, &first, NULL) ||
           !auth_identify(auth, first.api_key, SURFACE_NATIVE, &root, NULL);
}

static int close_nodes(void **state)
{
    auth_close(far);
    db_close(far_db);
    relay_stop();
    return tear_down(state);
}

static void cut(void *stream)
{
    ((Stream *)stream)->is_cut = true;
}

/* With no token, it is a stranger's in `stream->caller.org_id`. */
static void open_far(Stream *stream, const char *token)
{
    stream->hold = (Hold){ .cut = cut, .context = stream, .revocations = auth_revocations(far) };
    assert_works(!token || auth_identify(far, token, SURFACE_NATIVE, &stream->caller, err));
    assert_works(auth_hold(far, &stream->hold, &stream->caller, err));
}

static Id new_admin(const char *email, const char *password)
{
    NewUser user = { .email = email, .password = password, .role = ROLE_ADMIN };
    AUTO_JSON json_t *made = auth_user_create(auth, root.org_id, &user, NULL);

    assert_non_null(made);
    return json_get_id(made, "id");
}

static void open_far_with_new_key(Stream *stream, Id user_id)
{
    NewKey key = { .name = "key", .surfaces = SURFACE_NATIVE, .user_id = user_id };
    Token token;
    AUTO_JSON json_t *made = auth_key_create(auth, root.org_id, &key, &token, NULL);

    assert_non_null(made);
    open_far(stream, token.text);
}

enum { BY_KEY, BY_USER, BY_LOGOUT, BY_PASSWORD, BY_ORG, KEPT, STREAMS };

static void open_streams(Stream streams[STREAMS])
{
    AUTO_JSON json_t *org = auth_org_create(auth, "other", NULL, NULL);

    open_far_with_new_key(&streams[BY_KEY], root.user_id);
    open_far_with_new_key(&streams[BY_USER], new_admin("a@example.com", NULL));
    open_far(&streams[BY_LOGOUT], log_in(&first).text);
    open_far(&streams[BY_PASSWORD], log_in(&first).text);
    streams[BY_ORG].caller.org_id = json_get_id(org, "id");
    open_far(&streams[BY_ORG], NULL);
    open_far(&streams[KEPT], first.api_key);
}

static void revoke_near(const Stream *stream, int way)
{
    const Caller *caller = &stream->caller;
    OrgChange disable = { .sets_disabled = true, .disabled = true };
    UserChange reset = { .password = "another password" };
    AUTO_JSON json_t *changed = NULL;

    if (way == BY_KEY)
        assert_works(auth_key_revoke(auth, root.org_id, root.user_id, caller->key_id, err));
    else if (way == BY_USER)
        assert_works(auth_user_delete(auth, caller->user_id, err));
    else if (way == BY_LOGOUT)
        assert_works(auth_logout(auth, caller, err));
    else if (way == BY_PASSWORD)
        assert_works(changed = auth_user_change(auth, root.user_id, &reset, err));
    else
        assert_works(changed = auth_org_change(auth, caller->org_id, &disable, err));
}

static void close_streams(Stream streams[STREAMS])
{
    assert_false(streams[KEPT].is_cut);
    for (int i = 0; i < STREAMS; i++)
        auth_release(far, &streams[i].hold);
}

static void a_revocation_reaches_the_other_node(void **state)
{
    static Stream streams[STREAMS];

    (void)state;
    open_streams(streams);
    for (int way = 0; way < KEPT; way++) {
        assert_false(streams[way].is_cut);
        revoke_near(&streams[way], way);
        assert_eventually(streams[way].is_cut);
    }
    close_streams(streams);
}

static void one_that_was_missed_counts_after_the_outage(void **state)
{
    static Stream streams[STREAMS];

    (void)state;
    open_streams(streams);
    relay.mode = RELAY_REFUSES;
    assert_eventually(!db_run(far_db, NULL, "SELECT 1"));
    for (int way = 0; way < KEPT; way++) {
        revoke_near(&streams[way], way);
        assert_false(streams[way].is_cut);
    }
    relay.mode = RELAY_PASSES;
    for (int way = 0; way < KEPT; way++)
        assert_eventually(streams[way].is_cut);
    follower_stop(TAKE(far->follower));
    close_streams(streams);
}

static void a_long_outage_ends_every_stream(void **state)
{
    static Stream stream;

    (void)state;
    follower_stop(far->follower);
    far->follower = follower_start(far, MILLISECOND, NULL);
    open_far(&stream, first.api_key);
    relay.mode = RELAY_REFUSES;
    assert_eventually(stream.is_cut);
    auth_release(far, &stream.hold);
}

typedef struct {
    Auth *node;
    Id user_id;
    bool succeeded;
} Racer;

/* Both wait at the lock, with all that they do before it behind them. Gives how many succeeded. */
static int race(void *(*run)(void *), Id near_user, Id far_user)
{
    Racer racers[] = { { auth, near_user, false }, { far, far_user, false } };
    Db *gate = scratch_connect();
    DbTransaction *closed = directory_begin(gate, NULL);
    pthread_t threads[COUNT_OF(racers)];

    for (size_t i = 0; i < COUNT_OF(racers); i++)
        assert_true(thread_start("racer", run, &racers[i], &threads[i], NULL));
    assert_eventually(db_run(gate, NULL, "SELECT 1") &&
                      scratch_count("pg_stat_activity WHERE datname = current_database()"
                                    " AND wait_event = 'advisory'") == COUNT_OF(racers));
    db_rollback(&closed);
    for (size_t i = 0; i < COUNT_OF(racers); i++)
        pthread_join(threads[i], NULL);
    db_close(gate);
    return racers[0].succeeded + racers[1].succeeded;
}

static void *bootstrap(void *argument)
{
    Racer *racer = argument;

    racer->succeeded = auth_bootstrap(racer->node, &first, NULL);
    return NULL;
}

static void nodes_that_start_together_make_one_cluster(void **state)
{
    (void)state;
    assert_int_equal(race(bootstrap, (Id){ 0 }, (Id){ 0 }), 2);
    assert_int_equal(scratch_count("cluster"), 1);
    assert_int_equal(scratch_count("api_keys"), 1);
}

static void *delete_user(void *argument)
{
    Racer *racer = argument;

    racer->succeeded = auth_user_delete(racer->node, racer->user_id, NULL);
    return NULL;
}

static void two_operators_cannot_remove_each_other(void **state)
{
    (void)state;
    assert_int_equal(race(delete_user, root.user_id, new_admin("a@example.com", "a password")), 1);
    assert_int_equal(scratch_count("users WHERE deleted_at IS NULL"), 1);
}

int main(void)
{
#define NODES_TEST(name) cmocka_unit_test_setup_teardown(name, open_cluster, close_nodes)
    const struct CMUnitTest tests[] = {
        NODES_TEST(a_revocation_reaches_the_other_node),
        NODES_TEST(one_that_was_missed_counts_after_the_outage),
        NODES_TEST(a_long_outage_ends_every_stream),
        NODES_TEST(two_operators_cannot_remove_each_other),
        cmocka_unit_test_setup_teardown(nodes_that_start_together_make_one_cluster, open_nodes,
                                        close_nodes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
