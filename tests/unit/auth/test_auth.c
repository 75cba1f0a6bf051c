#include <string.h>

#include "auth/credential.h"
#include "opened.h"

static void age(const char *table, int64_t duration)
{
    AUTO_FREE char *sql = xasprintf("UPDATE %s SET expires_at = expires_at - ?", table);
    assert_true(db_run(scratch.db, NULL, sql, DB_INT(duration)));
}

static void credentials_survive_their_document(void **state)
{
    AUTO_JSON json_t *document = auth_credentials_to_json(&first);
    Credentials read;

    (void)state;
    assert_true(auth_credentials_from_json(document, &read, NULL));
    assert_memory_equal(&read, &first, sizeof read);
    json_object_set_new(document, "format", json_integer(2));
    assert_fails(auth_credentials_from_json(document, &read, err), ERR_PRECONDITION);
    json_object_set_new(document, "format", json_integer(1));
    json_object_set_new(document, "api_key", json_string("weak"));
    assert_fails(auth_credentials_from_json(document, &read, err), ERR_PRECONDITION);
}

static void new_credentials_reset_root_and_old_ones_change_nothing(void **state)
{
    Credentials second = auth_credentials_generate();
    Token token = log_in(&first);
    Caller caller;

    (void)state;
    assert_true(root.is_operator && opens(first.api_key, SURFACE_ECW));
    assert_true(auth_key_revoke(auth, root.org_id, (Id){ 0 }, root.key_id, NULL));
    assert_true(auth_bootstrap(auth, &first, NULL));
    assert_false(opens(first.api_key, SURFACE_NATIVE));
    assert_true(opens(token.text, SURFACE_NATIVE));

    assert_true(auth_bootstrap(auth, &second, NULL));
    assert_false(opens(token.text, SURFACE_NATIVE) || opens(first.api_key, SURFACE_NATIVE));
    assert_fails(try_login(first.email, first.password, &token, &caller, err), ERR_UNAUTHORIZED);
    log_in(&second);
    assert_true(auth_identify(auth, second.api_key, SURFACE_NATIVE, &caller, NULL));
    assert_true(id_equal(caller.user_id, root.user_id));
    assert_int_equal(scratch_count("orgs") + scratch_count("users") + scratch_count("cluster"), 3);
}

static void a_login_lasts_a_week_or_until_logout(void **state)
{
    Token kept = log_in(&first);
    Token ended = log_in(&first);
    Caller caller;

    (void)state;
    assert_true(auth_identify(auth, ended.text, SURFACE_NATIVE, &caller, NULL));
    assert_true(auth_logout(auth, &caller, NULL));
    assert_false(opens(ended.text, SURFACE_NATIVE) || opens(kept.text, SURFACE_ECW));
    age("login_tokens", 7 * DAY - HOUR);
    assert_true(auth_prune(auth, clock_wall(), NULL) && opens(kept.text, SURFACE_NATIVE));
    age("login_tokens", HOUR);
    assert_false(opens(kept.text, SURFACE_NATIVE));
    assert_true(auth_prune(auth, clock_wall(), NULL));
    assert_int_equal(scratch_count("login_tokens"), 0);
}

static void attach_tokens_open_one_session_for_five_minutes(void **state)
{
    Id session = id_new();
    Token tokens[2];
    AttachGrant grant;

    (void)state;
    for (size_t i = 0; i < COUNT_OF(tokens); i++) {
        assert_true(auth_attach_issue(auth, root.org_id, session, &tokens[i], NULL));
        assert_true(auth_attach_bind(auth, &tokens[i], root.credential_id, NULL));
    }
    auth_close(auth);
    scratch_reopen();
    auth = auth_open(scratch.db, NULL);

    age("attach_tokens", 3 * MINUTE);
    for (size_t i = 0; i < COUNT_OF(tokens); i++) {
        assert_true(auth_attach_find(auth, tokens[i].text, &grant, NULL));
        assert_true(id_equal(grant.org_id, root.org_id) && id_equal(grant.session_id, session));
        assert_true(id_equal(grant.credential_id, root.key_id));
    }
    age("attach_tokens", 2 * MINUTE);
    assert_fails(auth_attach_find(auth, tokens[0].text, &grant, err), ERR_UNAUTHORIZED);
    assert_true(auth_prune(auth, clock_wall(), NULL));
    assert_int_equal(scratch_count("attach_tokens"), 0);
}

static void read_all_records(Buffer *out)
{
    if (!db_is_shared(scratch.db)) {
        assert_true(file_read(scratch.dir, "records.db-wal", 64 * MIB, out, NULL));
        return;
    }
    AUTO_JSON json_t *row =
        db_row(scratch.db, NULL, "SELECT schema_to_xml('public', false, false, '') AS dump");
    assert_non_null(row);
    buffer_add_text(out, json_get_text(row, "dump"));
}

static void no_token_stands_in_for_another_or_is_stored(void **state)
{
    AUTO_FREE char *dressed_key = xasprintf("dpt_%s", first.api_key);
    AUTO_BUFFER Buffer stored = { 0 };
    Token login = log_in(&first);
    Id session = id_new();
    Token attach;
    AttachGrant grant;

    (void)state;
    assert_true(auth_attach_issue(auth, root.org_id, session, &attach, NULL));
    assert_false(opens(attach.text, SURFACE_NATIVE) || opens(attach.text + 4, SURFACE_NATIVE));
    assert_fails(auth_attach_find(auth, first.api_key, &grant, err), ERR_INVALID);
    assert_fails(auth_attach_find(auth, login.text, &grant, err), ERR_INVALID);
    assert_fails(auth_attach_find(auth, dressed_key, &grant, err), ERR_UNAUTHORIZED);

    const char *secrets[] = { first.api_key, first.password, login.text + 4, attach.text + 4 };
    read_all_records(&stored);
    assert_non_null(memmem(stored.data, stored.len, session.text, strlen(session.text)));
    for (size_t i = 0; i < COUNT_OF(secrets); i++)
        assert_null(memmem(stored.data, stored.len, secrets[i], strlen(secrets[i])));
}

static void another_organization_gets_an_admin_and_keys(void **state)
{
    AUTO_JSON json_t *org = auth_org_create(auth, " Acme, Inc. ", NULL, NULL);
    AUTO_JSON json_t *namesake = auth_org_create(auth, "ACME inc", NULL, NULL);
    Id org_id = json_get_id(org, "id");
    AUTO_JSON json_t *users = auth_user_list(auth, org_id, NULL);
    const json_t *admin = json_array_get(users, 0);
    NewKey key = { .name = "ci", .surfaces = SURFACE_ECW, .user_id = root.user_id };
    Token token;
    Caller caller;

    (void)state;
    assert_string_equal(json_get_text(org, "slug"), "acme-inc");
    assert_non_null(text_after(json_get_text(namesake, "slug"), "acme-inc-"));
    assert_fails(auth_org_create(auth, "x", "acme-inc", err), ERR_CONFLICT);
    assert_fails(auth_org_create(auth, "x", "-x", err), ERR_INVALID);
    assert_fails(try_login(json_get_text(admin, "email"), "", &token, &caller, err),
                 ERR_UNAUTHORIZED);

    assert_fails(auth_key_create(auth, org_id, &key, &token, err), ERR_INVALID);
    key.user_id = json_get_id(admin, "id");
    AUTO_JSON json_t *created = auth_key_create(auth, org_id, &key, &token, NULL);
    assert_true(json_is_null(json_object_get(created, "last_used_at")));
    assert_false(opens(token.text, SURFACE_NATIVE));
    assert_true(auth_identify(auth, token.text, SURFACE_ECW, &caller, NULL));
    assert_true(id_equal(caller.org_id, org_id) && !caller.is_operator);
    assert_fails(auth_key_revoke(auth, root.org_id, (Id){ 0 }, caller.key_id, err), ERR_NOT_FOUND);
}

static void using_a_key_is_noted_once_a_minute(void **state)
{
    AUTO_JSON json_t *before = auth_key_list(auth, root.org_id, (Id){ 0 }, NULL);

    (void)state;
    assert_non_null(json_get_text(json_array_get(before, 0), "last_used_at"));
    assert_true(opens(first.api_key, SURFACE_NATIVE));
    AUTO_JSON json_t *after = auth_key_list(auth, root.org_id, (Id){ 0 }, NULL);
    assert_true(json_equal(before, after));
}

static void users_are_checked_and_members_are_not_operators(void **state)
{
    NewUser user = { .email = "A@example.com", .password = "long enough" };
    AUTO_JSON json_t *created = auth_user_create(auth, root.org_id, &user, NULL);
    Token token;
    Caller caller;

    (void)state;
    assert_true(try_login("a@EXAMPLE.com", user.password, &token, &caller, NULL));
    assert_true(id_equal(caller.user_id, json_get_id(created, "id")) && !caller.is_operator);
    assert_fails(try_login("b@example.com", user.password, &token, &caller, err), ERR_UNAUTHORIZED);
    user.email = "a@example.com";
    assert_fails(auth_user_create(auth, root.org_id, &user, err), ERR_CONFLICT);
    assert_fails(auth_user_create(auth, id_new(), &user, err), ERR_NOT_FOUND);
    user.password = "short";
    assert_fails(auth_user_create(auth, root.org_id, &user, err), ERR_INVALID);
}

static void an_admin_who_was_demoted_meanwhile_changes_no_user(void **state)
{
    NewUser user = { .email = "a@example.com", .password = "long enough", .role = ROLE_ADMIN };
    AUTO_JSON json_t *created = auth_user_create(auth, root.org_id, &user, NULL);
    Caller admin;
    Token token;
    UserChange change = { .sets_role = true, .role = ROLE_MEMBER, .by = &admin };

    (void)state;
    assert_true(try_login(user.email, user.password, &token, &admin, NULL));
    AUTO_JSON json_t *demoted = auth_user_change(auth, admin.user_id, &change, NULL);
    assert_string_equal(json_get_text(demoted, "role"), "member");
    change.role = ROLE_ADMIN;
    assert_fails(auth_user_change(auth, admin.user_id, &change, err), ERR_FORBIDDEN);
}

static void a_stranger_cannot_have_a_long_value_searched_for_keys(void **state)
{
    AUTO_FREE char *quoted = xasprintf("\"%s\"", first.api_key);
    AUTO_FREE char *padded = xasprintf("%1000s", first.api_key);

    (void)state;
    assert_true(auth_may_be_credential(auth, quoted) && auth_finds_credential(auth, padded));
    assert_false(auth_may_be_credential(auth, padded));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(credentials_survive_their_document),
        TEST(new_credentials_reset_root_and_old_ones_change_nothing),
        TEST(a_login_lasts_a_week_or_until_logout),
        TEST(attach_tokens_open_one_session_for_five_minutes),
        TEST(no_token_stands_in_for_another_or_is_stored),
        TEST(another_organization_gets_an_admin_and_keys),
        TEST(using_a_key_is_noted_once_a_minute),
        TEST(an_admin_who_was_demoted_meanwhile_changes_no_user),
        TEST(a_stranger_cannot_have_a_long_value_searched_for_keys),
        TEST(users_are_checked_and_members_are_not_operators),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
