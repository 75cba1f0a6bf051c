/* `berth secret`. */
#include "cli/egress/secret.h"

#include "cli/commands.h"
#include "cli/connection.h"
#include "cli/sandbox/table.h"
#include "cli/terminal.h"
#include "cli/unseen_input.h"
#include "gateway/injection.h"

#define SECRETS "/v1/credential-references"

const ItemKind secret_kind = { "secret", "", "credential_reference_id", "name" };

char *secret_lookup(Client *client, const char *typed, Error **err)
{
    char *whole = lookup_whole_id(&secret_kind, typed);
    AUTO_JSON json_t *all = whole ? NULL : lookup_list(client, &secret_kind, SECRETS, err);

    return all ? xstrdup(
                     json_get_text(lookup_match(&secret_kind, all, typed, err), secret_kind.id_key))
               : whole;
}

static json_t *read_value(Error **err)
{
    AUTO_BUFFER Buffer text = { 0 };

    if (!unseen_input_read("The header's value, such as \"Bearer TOKEN\": ", INJECTED_VALUE_MAX,
                           &text, err))
        return NULL;
    Bytes value = buffer_bytes(&text);
    json_t *string = injection_value_is_allowed(value)
                         ? json_stringn((const char *)value.data, value.len)
                         : NULL;
    if (!string)
        error_fill(err, ERR_INVALID, "standard input must be one line of UTF-8, of 1 to %d bytes",
                   INJECTED_VALUE_MAX);
    return string;
}

static const json_t *find_named(const json_t *all, const char *name)
{
    for (size_t i = 0; i < json_array_size(all); i++) {
        if (text_equal(json_get_text(json_array_get(all, i), "name"), name))
            return json_array_get(all, i);
    }
    return NULL;
}

static bool set_secret(Client *client, const Settings *settings, Error **err)
{
    const char *name = settings->operands.items[0];
    const char *arn = settings->secret_arn;
    AUTO_JSON json_t *value = arn ? json_text(arn) : read_value(err);
    AUTO_JSON json_t *all = value ? lookup_list(client, &secret_kind, SECRETS, err) : NULL;
    if (!all)
        return false;

    const char *id = arn ? NULL : json_get_text(find_named(all, name), secret_kind.id_key);
    AUTO_FREE char *path = xasprintf(SECRETS "%s%s", id ? "/" : "", id ? id : "");
    AUTO_JSON json_t *body = json_pack("{sO}", arn ? "secret_arn" : "value", value);
    if (!id)
        json_object_update_new(body, json_pack("{ss so so}", "provider",
                                               arn ? "aws_secrets_manager" : "local", "request_id",
                                               json_id("", id_new()), "name", json_text(name)));

    AUTO_JSON json_t *view =
        client_call(client, (Transfer){ id ? "PATCH" : "POST", path, .body = body }, err);
    id = view ? client_get_id(view, secret_kind.id_key, "", err) : NULL;
    return id && (settings->json ? print_json(view, err) : print_line(id, err));
}

int command_secret_set(const Settings *settings, Error **err)
{
    return exit_status(connection_use(settings, set_secret, err));
}

static bool list_secrets(Client *client, const Settings *settings, Error **err)
{
    AUTO_JSON json_t *all = lookup_list(client, &secret_kind, SECRETS, err);
    AUTO_JSON json_t *rows = json_pack("[[ssss]]", "ID", "NAME", "PROVIDER", "CHANGED");
    const json_t *item;
    size_t index;

    if (!all || settings->json)
        return all && print_json(all, err);
    json_array_foreach (all, index, item)
        json_array_append_new(
            rows, json_pack("[O O? O? o]", json_object_get(item, secret_kind.id_key),
                            json_object_get(item, "name"), json_object_get(item, "provider"),
                            table_age(json_get_text(item, "updated_at"))));
    return table_print(rows, err);
}

int command_secret_ls(const Settings *settings, Error **err)
{
    return exit_status(connection_use(settings, list_secrets, err));
}

static bool remove_secret(Client *client, const char *typed, Error **err)
{
    AUTO_FREE char *id = secret_lookup(client, typed, err);
    AUTO_FREE char *path = id ? xasprintf(SECRETS "/%s", id) : NULL;
    AUTO_REPLY Reply reply = { 0 };

    return path && client_send(client, (Transfer){ "DELETE", .url = path }, &reply, err);
}

static bool remove_secrets(Client *client, const Settings *settings, Error **err)
{
    bool all_gone = true;

    for (size_t i = 0; i < settings->operands.count; i++) {
        const char *typed = settings->operands.items[i];
        AUTO_ERROR Error *failure = NULL;
        if (!remove_secret(client, typed, &failure) && failure)
            say("delete %s: %s", typed, failure->text);
        else if (!print_line(typed, err))
            return false;
        all_gone &= !failure;
    }
    return all_gone;
}

int command_secret_rm(const Settings *settings, Error **err)
{
    return exit_status(connection_use(settings, remove_secrets, err));
}
