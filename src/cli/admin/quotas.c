/* Quotas and usage. */
#include <ctype.h>
#include <string.h>

#include "cli/admin/session.h"
#include "cli/commands.h"
#include "cli/sandbox/table.h"
#include "cli/terminal.h"

/* Such as "users/ID", for the caller to free. Only an email has an @. */
static char *account_path(Client *client, const char *typed, Error **err)
{
    bool is_user = typed && strchr(typed, '@');
    AUTO_JSON json_t *org = is_user ? NULL : admin_find_org(client, typed, err);
    AUTO_JSON json_t *user = is_user ? admin_find_user(client, typed, err) : NULL;

    return org || user
               ? xasprintf("%s/%s", org ? "orgs" : "users", json_get_text(org ?: user, "id"))
               : NULL;
}

static bool assign(json_t *quota, const char *assignment, Error **err)
{
    static const char units[] = "KMGT";
    AUTO_FREE char *key = xstrndup(assignment, strcspn(assignment, "="));
    const char *value = assignment + strlen(key) + (assignment[strlen(key)] == '=');
    AUTO_FREE char *digits = xstrndup(value, strspn(value, "0123456789"));
    const char *suffix = value + strlen(digits);
    const char *unit =
        *suffix && text_equal(key, "stored_bytes") ? strchr(units, toupper(*suffix)) : NULL;
    int shift = unit ? 10 * (int)(unit - units + 1) : 0;
    uint64_t number;

    if (!json_object_get(quota, key))
        return error_set(err, ERR_INVALID,
                         "\"%s\" is not sandboxes, vcpus, memory_mib, stored_bytes, "
                         "requests_per_second or share",
                         key);
    if (text_equal(value, "none"))
        return json_object_set_new(quota, key, json_null()) == 0;
    if ((unit ? suffix[1] && !text_equal(suffix + 1, "iB") : *suffix) ||
        !parse_decimal(digits, INT64_MAX >> shift, &number))
        return error_set(
            err, ERR_INVALID,
            "%s: expected a whole number or none; stored_bytes also takes K, M, G and T",
            assignment);
    return json_object_set_new(quota, key, json_integer((json_int_t)number << shift)) == 0;
}

static json_t *amount_cell(const json_t *amounts, const char *key)
{
    const json_t *amount = json_object_get(amounts, key);
    AUTO_FREE char *size = size_format((uint64_t)json_integer_value(amount));

    return !json_is_integer(amount)          ? json_null()
           : text_equal(key, "stored_bytes") ? json_string(size)
                                             : json_sprintf("%lld", json_integer_value(amount));
}

static bool change_quota(Client *client, const char *path, const TextList *operands, Error **err)
{
    AUTO_JSON json_t *quota = admin_call(client, "GET", NULL, err, "/%s/quota", path);

    for (size_t i = 1; quota && i < operands->count; i++) {
        if (!assign(quota, operands->items[i], err))
            return false;
    }
    AUTO_JSON json_t *reply =
        quota ? admin_call(client, "PUT", TAKE(quota), err, "/%s/quota", path) : NULL;
    return reply != NULL;
}

static bool show_quota(Client *client, const Settings *settings, Error **err)
{
    AUTO_FREE char *path = account_path(client, OPERAND(settings, 0), err);

    if (!path ||
        (settings->operands.count > 1 && !change_quota(client, path, &settings->operands, err)))
        return false;
    AUTO_JSON json_t *account = admin_call(client, "GET", NULL, err, "/%s/usage", path);
    AUTO_JSON json_t *rows = json_pack("[[sss]]", "QUOTA", "LIMIT", "IN USE");
    json_t *quota = json_object_get(account, "quota");

    if (!account || settings->json)
        return account && print_json(account, err);
    for (void *at = json_object_iter(quota); at; at = json_object_iter_next(quota, at)) {
        const char *key = json_object_iter_key(at);
        json_array_append_new(rows, json_pack("[soo]", key, amount_cell(quota, key),
                                              amount_cell(json_object_get(account, "used"), key)));
    }
    return table_print(rows, err);
}

static json_t *usage_row(const char *name, const json_t *account)
{
    const json_t *used = json_object_get(account, "used");
    const json_t *totals = json_object_get(account, "totals");

    return json_pack("[oooooooo]", json_text(name), amount_cell(used, "sandboxes"),
                     amount_cell(used, "vcpus"), amount_cell(used, "memory_mib"),
                     amount_cell(used, "stored_bytes"), amount_cell(totals, "sandboxes_created"),
                     amount_cell(totals, "vcpu_seconds"),
                     amount_cell(totals, "memory_mib_seconds"));
}

static bool show_usage(Client *client, const Settings *settings, Error **err)
{
    const char *org = settings->admin.org;
    AUTO_JSON json_t *holders = org ? admin_gather(client, org, "users", err)
                                    : admin_call(client, "GET", NULL, err, "/orgs");
    AUTO_JSON json_t *accounts = json_object();
    AUTO_JSON json_t *rows = json_pack("[[ssssssss]]", org ? "USER" : "ORG", "SANDBOXES", "VCPUS",
                                       "MIB", "STORED", "CREATED", "VCPU SECONDS", "MIB SECONDS");

    for (size_t i = 0; i < json_array_size(holders); i++) {
        const json_t *holder = json_array_get(holders, i);
        const char *name = json_get_text(holder, org ? "email" : "slug") ?: "";
        json_t *account = admin_call(client, "GET", NULL, err, "/%s/%s/usage",
                                     org ? "users" : "orgs", json_get_id(holder, "id").text);
        if (!account)
            return false;
        json_array_append_new(rows, usage_row(name, account));
        json_object_set_new(accounts, name, account);
    }
    return holders && (settings->json ? print_json(accounts, err) : table_print(rows, err));
}

int command_admin_quota(const Settings *settings, Error **err)
{
    return admin_run(settings, show_quota, err);
}

int command_admin_usage(const Settings *settings, Error **err)
{
    return admin_run(settings, show_usage, err);
}
