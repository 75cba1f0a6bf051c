/* The limits on a whole account and on a whole place are what an outsider can use up. So they do
 * not hold where that user has logged in before, and the account's does not hold on the host. */
#include "auth/login.h"

#include <ctype.h>
#include <stdio.h>

#include "auth/internal.h"
#include "auth/password.h"

enum { PLACES_MAX = 32, CHARGES_MAX = 3 };

static const Pace account_at_place = { 10, MINUTE };
static const Pace whole_account = { 30, MINUTE };
static const Pace whole_place = { 60, 10 * SECOND };

typedef struct {
    Charge items[CHARGES_MAX]; /* the first is forgiven by a success */
    size_t count;
} Charges;

static Charges charges_of(Auth *auth, const LoginAttempt *attempt, bool is_familiar)
{
    AUTO_FREE char *email = xstrdup(attempt->email);
    Charges charges = { 0 };

    for (char *at = email; *at; at++)
        *at = (char)tolower((unsigned char)*at);
    charges.items[charges.count++] =
        throttle_charge(auth->guesses, account_at_place, "pair %s %s", attempt->place, email);
    if (!is_familiar)
        charges.items[charges.count++] =
            throttle_charge(auth->guesses, whole_place, "place %s", attempt->place);
    if (!is_familiar && !text_equal(attempt->place, AUTH_PLACE_HOST))
        charges.items[charges.count++] =
            throttle_charge(auth->guesses, whole_account, "account %s", email);
    return charges;
}

static bool need_not_wait(int64_t wait, Error **err)
{
    char seconds[24];

    if (!wait)
        return true;
    snprintf(seconds, sizeof seconds, "%lld", (wait + SECOND - 1) / SECOND);
    error_fill(err, ERR_RATE_LIMITED, "too many wrong passwords: try again in %s s", seconds);
    return error_detail(err, "retry_after", seconds);
}

/* It looks again after the hash, so guesses that run side by side learn no more than those that
 * come in turn, and right ones never use anything up. */
static bool guess(Auth *auth, const Charges *charges, const char *hash, const char *password,
                  bool *matches, Error **err)
{
    Throttle *guesses = auth->guesses;

    if (!need_not_wait(throttle_wait(guesses, charges->items, charges->count, clock_monotonic()),
                       err) ||
        !password_verify(hash, password, matches, err) ||
        !need_not_wait((*matches ? throttle_wait : throttle_take)(
                           guesses, charges->items, charges->count, clock_monotonic()),
                       err))
        return false;
    if (*matches)
        throttle_forgive(guesses, charges->items[0]);
    return true;
}

static bool is_wrong(Error **err)
{
    return error_set(err, ERR_UNAUTHORIZED, "wrong email or password");
}

static bool remember_place(Db *db, Id user_id, const char *place, Error **err)
{
    return db_run(db, err,
                  "INSERT INTO login_places (user_id, place, used_at) VALUES (?1, ?2, ?3)"
                  " ON CONFLICT (user_id, place) DO UPDATE SET used_at = ?3",
                  DB_ID(user_id), DB_TEXT(place), DB_INT(clock_wall())) &&
           db_run(db, err,
                  "DELETE FROM login_places WHERE user_id = ?1 AND place NOT IN (SELECT place"
                  " FROM login_places WHERE user_id = ?1 ORDER BY used_at DESC LIMIT ?2)",
                  DB_ID(user_id), DB_INT(PLACES_MAX));
}

static bool record_login(Auth *auth, const Caller *caller, const char *checked_hash,
                         const Token *token, const char *place, Error **err)
{
    Db *db = auth->db;
    AUTO_ROLLBACK DbTransaction *transaction = directory_begin(db, err);
    if (!transaction)
        return false;

    /* The password may have been changed while it was checked. */
    int64_t added =
        db_change(db, err,
                  "INSERT INTO login_tokens (id, hash, user_id, expires_at)"
                  " SELECT ?, ?, id, ? FROM users WHERE id = ? AND password_hash = ?",
                  DB_ID(caller->credential_id), DB_TEXT(token_hash(token->text).text),
                  DB_INT(token->expires_at), DB_ID(caller->user_id), DB_TEXT(checked_hash));
    if (added <= 0)
        return added == 0 && is_wrong(err);
    AUTO_JSON json_t *ended =
        db_query(db, err,
                 "DELETE FROM login_tokens WHERE user_id = ?1 AND id NOT IN (SELECT id FROM"
                 " login_tokens WHERE user_id = ?1 ORDER BY expires_at DESC LIMIT ?2) RETURNING id",
                 DB_ID(caller->user_id), DB_INT(AUTH_LOGINS_MAX));
    return ended && remember_place(db, caller->user_id, place, err) &&
           commit_ending_each(auth, &transaction, ended, err);
}

bool auth_login(Auth *auth, const LoginAttempt *attempt, Token *token, Caller *caller, Error **err)
{
    AUTO_JSON json_t *rows =
        db_query(auth->db, err,
                 "SELECT " CALLER_COLUMNS ", u.password_hash, (SELECT count(*) FROM login_places p"
                 " WHERE p.user_id = u.id AND p.place = ?) AS is_familiar FROM " CALLER_TABLES
                 " WHERE lower(u.email) = lower(?) AND u.deleted_at IS NULL",
                 DB_TEXT(attempt->place), DB_TEXT(attempt->email));
    const json_t *row = json_array_get(rows, 0);
    const char *hash = json_get_text(row, "password_hash");
    Charges charges = charges_of(auth, attempt, json_get_int(row, "is_familiar"));
    bool matches;

    *caller = caller_of(row);
    if (!rows || !guess(auth, &charges, hash, attempt->password, &matches, err))
        return false;
    if (!matches)
        return is_wrong(err);
    if (!org_check_enabled(row, ERR_FORBIDDEN, err))
        return false;

    Token issued = token_new(LOGIN_PREFIX, AUTH_LOGIN_LIFETIME);
    caller->credential_id = id_new();
    caller->expires_at = issued.expires_at;
    if (!record_login(auth, caller, hash, &issued, attempt->place, err))
        return false;
    *token = issued;
    return true;
}

bool auth_logout(Auth *auth, const Caller *caller, Error **err)
{
    if (id_is_set(caller->key_id))
        return true;
    AUTO_ROLLBACK DbTransaction *transaction = directory_begin(auth->db, err);
    return transaction &&
           db_run(auth->db, err, "DELETE FROM login_tokens WHERE id = ?",
                  DB_ID(caller->credential_id)) &&
           commit_ending(auth, &transaction, caller->credential_id, err);
}

bool auth_change_password(Auth *auth, const Caller *caller, const char *current,
                          const char *password, Error **err)
{
    Charges charges = {
        { throttle_charge(auth->guesses, account_at_place, "change %s", caller->user_id.text) }, 1
    };
    AUTO_JSON json_t *row = db_row(auth->db, err, "SELECT password_hash FROM users WHERE id = ?",
                                   DB_ID(caller->user_id));
    bool matches;

    if (!row || !password_check(password, err) ||
        !guess(auth, &charges, json_get_text(row, "password_hash"), current, &matches, err))
        return false;
    if (!matches) {
        error_fill(err, ERR_FORBIDDEN, "current_password is wrong");
        return error_detail(err, "field", "current_password");
    }
    UserChange change = { .password = password,
                          .kept_login_id = caller->credential_id,
                          .by = caller };
    AUTO_JSON json_t *user = auth_user_change(auth, caller->user_id, &change, err);
    return user != NULL;
}
