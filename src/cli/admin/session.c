#include "cli/admin/session.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "auth/directory.h"
#include "cli/commands.h"
#include "cli/credentials.h"
#include "cli/sandbox/table.h"
#include "cli/terminal.h"
#include "cli/unseen_input.h"

static json_t *call(Client *client, const char *method, const char *path, json_t *body, Error **err)
{
    AUTO_JSON json_t *owned = body;
    AUTO_REPLY Reply reply = { 0 };
    bool succeeded = client_send(client, (Transfer){ method, path, .body = owned }, &reply, err);
    AUTO_JSON json_t *document = json_loadb(buffer_text(&reply.body), reply.body.len, 0, NULL);

    if (!succeeded && json_get_text(document, "error"))
        error_fill(err, ERR_PRECONDITION, "%s", json_get_text(document, "error"));
    else if (succeeded && reply.body.len && !document)
        error_fill(err, ERR_PRECONDITION, "the reply is not JSON");
    else if (succeeded)
        return document ? TAKE(document) : json_null();
    return NULL;
}

json_t *admin_call(Client *client, const char *method, json_t *body, Error **err, const char *path,
                   ...)
{
    AUTO_FREE char *rest = NULL;
    va_list arguments;

    va_start(arguments, path);
    if (vasprintf(&rest, path, arguments) < 0)
        abort();
    va_end(arguments);
    AUTO_FREE char *whole = xasprintf("/admin/api/v1%s", rest);
    return call(client, method, whole, body, err);
}

static bool log_in(Client *client, const char *email, json_t *password, Error **err)
{
    json_t *body = json_pack("{so so}", "email", json_text(email), "password", password);
    AUTO_JSON json_t *session = call(client, "POST", "/auth/v1/sessions", body, err);
    const char *token = json_get_text(session, "token");

    if (!session)
        return error_wrap(err, "log in as %s", email);
    if (!token || token[strspn(token, "abcdefghijklmnopqrstuvwxyz0123456789_")])
        return error_set(err, ERR_PRECONDITION, "the reply has no login token");
    free(client->endpoint.token);
    client->endpoint.token = xstrdup(token);
    return true;
}

/* The password goes to the state directory's own server, and never to one that a variable names. */
static bool log_in_as_first_admin(Client *client, const Settings *settings, Error **err)
{
    AUTO_STATE State state = STATE_AT(settings->state_dir);
    Credentials credentials;

    if (endpoint_from_state(&state, &client->endpoint, err) &&
        credentials_read(&state, &credentials, err)) {
        if (!endpoint_is_in_environment() ||
            text_equal(getenv("SPACE_API_TOKEN"), credentials.api_key))
            return log_in(client, credentials.email, json_text(credentials.password), err);
        error_fill(err, ERR_PRECONDITION, "SPACE_API_TOKEN is not the key of %s", state.path);
    }
    return error_set(err, ERR_PRECONDITION,
                     "%s; name the server's --state-dir, or see `berth admin login --help`",
                     (*err)->text);
}

int admin_run(const Settings *settings, AdminWork *work, Error **err)
{
    Client client = { 0 };
    bool has_login = endpoint_is_in_environment() && text_after(getenv("SPACE_API_TOKEN"), "lgn_");
    bool is_in = has_login ? endpoint_from_environment(&client.endpoint, err)
                           : log_in_as_first_admin(&client, settings, err);
    bool succeeded = is_in && work(&client, settings, err);

    if (is_in && !has_login)
        json_decref(call(&client, "DELETE", "/auth/v1/session", NULL, NULL));
    endpoint_free(&client.endpoint);
    return exit_status(succeeded);
}

json_t *admin_read_password(Error **err)
{
    AUTO_BUFFER Buffer line = { 0 };

    if (!unseen_input_read("Password: ", AUTH_PASSWORD_MAX, &line, err))
        return NULL;
    json_t *password = json_stringn(buffer_text(&line), line.len);
    if (!password)
        error_fill(err, ERR_INVALID, "the password is not UTF-8");
    return password;
}

static bool print_login(Client *client, const Settings *settings, Error **err)
{
    AUTO_STATE State state = STATE_AT(settings->state_dir);

    setenv("SPACE_API_TOKEN", "none", true);
    if (!(endpoint_is_in_environment() ? endpoint_from_environment(&client->endpoint, err)
                                       : endpoint_from_state(&state, &client->endpoint, err)))
        return false;
    json_t *password = admin_read_password(err);
    if (!password || !log_in(client, settings->operands.items[0], password, err))
        return false;
    AUTO_FREE char *url = shell_quote(client->endpoint.api_url);
    AUTO_FREE char *lines = xasprintf("export SPACE_API_URL=%s\nexport SPACE_API_TOKEN=%s\n", url,
                                      client->endpoint.token);
    return print_text(lines, err);
}

int command_admin_login(const Settings *settings, Error **err)
{
    Client client = { 0 };
    bool succeeded = print_login(&client, settings, err);

    endpoint_free(&client.endpoint);
    return exit_status(succeeded);
}

static json_t *cell_of(json_t *value)
{
    AUTO_BUFFER Buffer list = { 0 };

    if (json_is_integer(value))
        return json_sprintf("%lld", json_integer_value(value));
    if (json_is_true(value))
        return json_string("yes");
    if (!json_is_array(value))
        return value ? json_incref(value) : json_null();
    for (size_t i = 0; i < json_array_size(value); i++)
        buffer_printf(&list, "%s%s", i ? "," : "",
                      json_string_value(json_array_get(value, i)) ?: "");
    return json_text(buffer_text(&list));
}

bool admin_print(const Settings *settings, const json_t *items, const Column *columns, Error **err)
{
    AUTO_JSON json_t *rows = json_array();

    if (!items || settings->json)
        return items && print_json(items, err);
    for (size_t i = 0; i <= json_array_size(items); i++) {
        json_t *row = json_array();
        for (const Column *column = columns; column->title; column++)
            json_array_append_new(
                row, i ? cell_of(json_object_get(json_array_get(items, i - 1), column->key))
                       : json_string(column->title));
        json_array_append_new(rows, row);
    }
    return table_print(rows, err);
}
