#include "auth/audit.h"
#include "auth/hold.h"
#include "auth/internal.h"
#include "opened.h"

static void count_cut(void *count)
{
    ++*(int *)count;
}

static Caller new_key(Id user_id)
{
    NewKey key = { .name = "a", .surfaces = SURFACE_NATIVE, .user_id = user_id };
    Caller caller;
    Token token;
    AUTO_JSON json_t *created = auth_key_create(auth, root.org_id, &key, &token, NULL);

    assert_true(created && auth_identify(auth, token.text, SURFACE_NATIVE, &caller, NULL));
    return caller;
}

static void *revoke_key(void *caller)
{
    return auth_key_revoke(auth, root.org_id, (Id){ 0 }, ((Caller *)caller)->key_id, NULL) ? caller
                                                                                           : NULL;
}

static void revoke_from_another_thread(Caller *caller)
{
    pthread_t thread;
    void *result = NULL;

    pthread_create(&thread, NULL, revoke_key, caller);
    pthread_join(thread, &result);
    assert_non_null(result);
}

static void a_revocation_before_or_after_the_hold_is_noticed(void **state)
{
    int cuts = 0;
    Hold hold = { .cut = count_cut, .context = &cuts, .revocations = auth_revocations(auth) };
    Caller early = new_key(root.user_id);
    Caller late = new_key(root.user_id);

    (void)state;
    revoke_from_another_thread(&early);
    assert_fails(auth_hold(auth, &hold, &early, err), ERR_UNAUTHORIZED);
    assert_true(auth_hold(auth, &hold, &late, NULL));
    revoke_from_another_thread(&early);
    assert_int_equal(cuts, 0);
    revoke_from_another_thread(&late);
    assert_int_equal(cuts, 1);
    auth_release(auth, &hold);
}

static void a_user_has_only_so_many_keys_and_old_ones_are_forgotten(void **state)
{
    AUTO_JSON json_t *user =
        auth_user_create(auth, root.org_id, &(NewUser){ .email = "a@b" }, NULL);
    NewKey key = { .name = "a", .surfaces = SURFACE_NATIVE, .user_id = json_get_id(user, "id") };
    DbTransaction *one_sync = db_begin(scratch.db, DB_LAZY, NULL);
    Token token;

    (void)state;
    for (int round = 0; round < 3; round++) {
        assert_true(db_run(scratch.db, NULL, "UPDATE api_keys SET expires_at = 1"));
        for (int i = 0; i < AUTH_KEYS_MAX; i++)
            new_key(key.user_id);
        assert_fails(auth_key_create(auth, root.org_id, &key, &token, err), ERR_CONFLICT);
    }
    assert_true(db_commit(&one_sync, NULL));
    assert_int_equal(scratch_count("api_keys"), 2 * AUTH_KEYS_MAX + 1);
}

static void the_oldest_of_too_many_logins_ends(void **state)
{
    Token oldest = log_in(&first);

    (void)state;
    assert_true(db_run(scratch.db, NULL,
                       "WITH RECURSIVE n (i) AS (SELECT 2 UNION SELECT i + 1 FROM n WHERE i < ?)"
                       " INSERT INTO login_tokens (id, hash, user_id, expires_at)"
                       " SELECT i, i, user_id, expires_at + i FROM n, login_tokens",
                       DB_INT(AUTH_LOGINS_MAX)));
    assert_true(opens(oldest.text, SURFACE_NATIVE));
    Token newest = log_in(&first);
    assert_true(opens(newest.text, SURFACE_NATIVE) && !opens(oldest.text, SURFACE_NATIVE));
    assert_int_equal(scratch_count("login_tokens"), AUTH_LOGINS_MAX);
}

static bool logs_in_from(const char *place, Error **err)
{
    Token token;
    Caller caller;

    return auth_login(auth, &(LoginAttempt){ first.email, first.password, place }, &token, &caller,
                      err);
}

/* As so many wrong guesses would, without their hashes. */
static void use_up(const char *name)
{
    Charge charge = throttle_charge(auth->guesses, (Pace){ 1, DAY }, "%s", name);
    assert_int_equal(throttle_take(auth->guesses, &charge, 1, clock_monotonic()), 0);
}

static void outsiders_lock_nobody_out_of_a_familiar_place_or_the_host(void **state)
{
    (void)state;
    assert_true(logs_in_from("192.0.2.1", NULL));
    use_up("place 192.0.2.1");
    use_up("place 192.0.2.2");
    assert_fails(logs_in_from("192.0.2.2", err), ERR_RATE_LIMITED);
    use_up("account root@local");
    assert_fails(logs_in_from("192.0.2.3", err), ERR_RATE_LIMITED);
    assert_true(logs_in_from("192.0.2.1", NULL) && logs_in_from(AUTH_PLACE_HOST, NULL));
    assert_true(auth_prune(auth, clock_wall() + AUTH_PLACE_LIFETIME, NULL));
    assert_fails(logs_in_from("192.0.2.1", err), ERR_RATE_LIMITED);
}

static void anonymous_failures_are_bounded_and_events_are_pruned(void **state)
{
    AuditEvent event = { .action = "login", .outcome = AUDIT_DENIED, .address = "192.0.2.1" };

    (void)state;
    for (int i = 0; i < 10 * AUDIT_FAILURES_BURST; i++)
        assert_true(audit_record(auth, &event, DB_LAZY, NULL));
    assert_in_range(scratch_count("audit_events"), AUDIT_FAILURES_BURST + 1,
                    AUDIT_FAILURES_BURST + 3);
    assert_true(auth_prune(auth, clock_wall() + AUDIT_RETENTION_DEFAULT - HOUR, NULL));
    assert_true(scratch_count("audit_events") > AUDIT_FAILURES_BURST);
    assert_true(auth_prune(auth, clock_wall() + AUDIT_RETENTION_DEFAULT, NULL));
    assert_int_equal(scratch_count("audit_events"), 0);
}

static void an_owner_is_one_organizations(void **state)
{
    Id owner = auth_owner_id(root.org_id, "a", "b");

    (void)state;
    assert_true(id_is_set(owner) && id_equal(owner, auth_owner_id(root.org_id, "a", "b")));
    assert_false(id_equal(owner, auth_owner_id(id_new(), "a", "b")));
    assert_false(id_equal(owner, auth_owner_id(root.org_id, "b", "a")));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_revocation_before_or_after_the_hold_is_noticed),
        TEST(a_user_has_only_so_many_keys_and_old_ones_are_forgotten),
        TEST(the_oldest_of_too_many_logins_ends),
        TEST(outsiders_lock_nobody_out_of_a_familiar_place_or_the_host),
        TEST(anonymous_failures_are_bounded_and_events_are_pruned),
        TEST(an_owner_is_one_organizations),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
