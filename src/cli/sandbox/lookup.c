#include "cli/sandbox/lookup.h"

#include <string.h>

#include "cli/suggest.h"

enum { CANDIDATES_SHOWN = 5 };

const ItemKind sandbox_kind = { "sandbox", "sbx_", "id", "name" };
const ItemKind snapshot_kind = { "snapshot", "snap_", "id", "label" };
const ItemKind command_kind = { "command", "proc_", "session_id", NULL };

const char *lookup_short_id(const char *id)
{
    size_t len = strlen(id);
    return id + len - MIN_OF(len, (size_t)SHORT_ID_LEN);
}

json_t *lookup_list(Client *client, const ItemKind *kind, const char *path, Error **err)
{
    AUTO_JSON json_t *items = json_array();
    AUTO_FREE char *cursor = NULL;

    do {
        AUTO_FREE char *url =
            xasprintf("%s?limit=1000%s%s", path, cursor ? "&cursor=" : "", cursor ? cursor : "");
        AUTO_JSON json_t *page = client_call(client, (Transfer){ "GET", .url = url }, err);
        json_t *item;
        size_t index;

        if (!page)
            return NULL;
        json_array_foreach (json_object_get(page, "data"), index, item) {
            if (!client_get_id(item, kind->id_key, kind->prefix, err))
                return NULL;
            json_array_append(items, item);
        }
        const char *next = json_get_text(page, "next_cursor");
        free(cursor);
        cursor = next ? transfer_escape(next) : NULL;
    } while (cursor);
    return TAKE(items);
}

char *lookup_whole_id(const ItemKind *kind, const char *typed)
{
    const char *uuid = text_after(typed, kind->prefix);
    Id id;

    return id_parse(uuid ? uuid : typed, &id) ? xasprintf("%s%s", kind->prefix, id.text) : NULL;
}

static const char *name_of(const ItemKind *kind, const json_t *item)
{
    return kind->name_key ? json_get_text(item, kind->name_key) : NULL;
}

static const char *digits_of(const ItemKind *kind, const char *typed)
{
    const char *digits = text_after(typed, kind->prefix);
    return digits ? digits : typed;
}

static bool id_starts_with(const ItemKind *kind, const json_t *item, const char *digits)
{
    const char *uuid = digits_of(kind, json_get_text(item, kind->id_key));
    size_t len = strlen(digits);

    return len && (strncasecmp(uuid, digits, len) == 0 ||
                   strncasecmp(lookup_short_id(uuid), digits, len) == 0);
}

static void refuse_none(const ItemKind *kind, const json_t *items, const char *typed, Error **err)
{
    Suggestion suggestion = { .typed = typed };

    for (size_t i = 0; i < json_array_size(items); i++) {
        const char *name = name_of(kind, json_array_get(items, i));
        if (name)
            suggestion_offer(&suggestion, name);
    }
    AUTO_FREE char *hint = suggestion_text(&suggestion, "");
    error_fill(err, ERR_NOT_FOUND, "there is no %s \"%s\"%s", kind->noun, typed, hint);
}

static void refuse_several(const ItemKind *kind, const json_t *found, const char *typed,
                           Error **err)
{
    size_t count = json_array_size(found);
    AUTO_BUFFER Buffer ids = { 0 };

    for (size_t i = 0; i < MIN_OF(count, (size_t)CANDIDATES_SHOWN); i++)
        buffer_printf(&ids, "%s%s", i ? ", " : "",
                      lookup_short_id(json_get_text(json_array_get(found, i), kind->id_key)));
    error_fill(err, ERR_CONFLICT, "\"%s\" is ambiguous: %zu match; name one %s of %s%s", typed,
               count, kind->noun, buffer_text(&ids), count > CANDIDATES_SHOWN ? ", ..." : "");
}

json_t *lookup_match(const ItemKind *kind, const json_t *items, const char *typed, Error **err)
{
    AUTO_FREE char *whole = lookup_whole_id(kind, typed);
    AUTO_JSON json_t *by_name = json_array();
    AUTO_JSON json_t *by_prefix = json_array();
    const char *digits = digits_of(kind, typed);
    json_t *item;
    size_t index;

    json_array_foreach (items, index, item) {
        if (text_equal(json_get_text(item, kind->id_key), whole))
            return item;
        if (text_equal(name_of(kind, item), typed))
            json_array_append(by_name, item);
        else if (id_starts_with(kind, item, digits))
            json_array_append(by_prefix, item);
    }
    const json_t *found = json_array_size(by_name) ? by_name : by_prefix;
    if (!json_array_size(found))
        refuse_none(kind, items, typed, err);
    else if (json_array_size(found) > 1)
        refuse_several(kind, found, typed, err);
    /* Or `rm db`, with that name gone, could hit another. */
    else if (found == by_prefix && strlen(digits) < ID_PREFIX_MIN)
        error_fill(err, ERR_NOT_FOUND, "no %s is named \"%s\", and an id needs %d digits or more",
                   kind->noun, typed, ID_PREFIX_MIN);
    else
        return json_array_get(found, 0);
    return NULL;
}

json_t *lookup_sandbox(Client *client, const char *typed, Error **err)
{
    AUTO_FREE char *id = lookup_whole_id(&sandbox_kind, typed);

    if (id) {
        AUTO_FREE char *path = xasprintf("/v1/sandboxes/%s", id);
        AUTO_ERROR Error *failure = NULL;
        AUTO_JSON json_t *view = client_call(client, (Transfer){ "GET", .url = path }, &failure);
        if (view)
            return client_get_id(view, "id", sandbox_kind.prefix, err) ? TAKE(view) : NULL;
        /* A name may be a UUID too. */
        if (failure->kind != ERR_NOT_FOUND) {
            error_move(err, &failure);
            return NULL;
        }
    }
    AUTO_JSON json_t *all = lookup_list(client, &sandbox_kind, "/v1/sandboxes", err);
    return all ? json_incref(lookup_match(&sandbox_kind, all, typed, err)) : NULL;
}

char *lookup_sandbox_id(Client *client, const char *typed, Error **err)
{
    AUTO_FREE char *id = lookup_whole_id(&sandbox_kind, typed);
    AUTO_ERROR Error *failure = NULL;

    if (id && text_after(typed, sandbox_kind.prefix))
        return TAKE(id);
    AUTO_JSON json_t *view = lookup_sandbox(client, typed, &failure);
    if (view)
        return xstrdup(json_get_text(view, "id"));
    if (id && failure->kind == ERR_NOT_FOUND)
        return TAKE(id);
    error_move(err, &failure);
    return NULL;
}

char *lookup_snapshot_id(Client *client, const char *sandbox_id, const char *typed, Error **err)
{
    AUTO_FREE char *path =
        sandbox_id ? xasprintf("/v1/sandboxes/%s/snapshots", sandbox_id) : xstrdup("/v1/snapshots");
    AUTO_JSON json_t *all = lookup_list(client, &snapshot_kind, path, err);
    const json_t *snapshot;
    size_t index;

    if (!all)
        return NULL;
    json_array_foreach (all, index, snapshot) {
        if (text_equal(json_get_text(snapshot, "label"), typed))
            return xstrdup(json_get_text(snapshot, "id"));
    }
    return xstrdup(json_get_text(lookup_match(&snapshot_kind, all, typed, err), "id"));
}
