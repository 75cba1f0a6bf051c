/* `berth template ls`, `inspect`, `tag`, `pool`, `rm` and `prune`. */
#include <string.h>

#include "cli/commands.h"
#include "cli/connection.h"
#include "cli/interrupt.h"
#include "cli/invoker.h"
#include "cli/sandbox/table.h"
#include "cli/template/names.h"
#include "cli/terminal.h"
#include "sandbox/templates/templates.h"

enum { PAGES_MAX = 10000 };

typedef struct {
    Client *client;
    const Settings *settings;
    ClientWork *work;
} Errand;

static bool run_errand(void *context, Error **err)
{
    const Errand *errand = context;
    return errand->work(errand->client, errand->settings, err);
}

int template_command(const Settings *settings, ClientWork *work, Error **err)
{
    Connection connection;

    if (!interrupt_watch(err))
        return EXIT_FAILURE;
    bool is_done =
        connection_open(&connection, settings, true, err) &&
        invoker_run(settings, run_errand, &(Errand){ &connection.client, settings, work }, err);
    connection_close(&connection);
    interrupt_pass_on();
    return exit_status(is_done);
}

static json_t *all_variants(Client *client, Error **err)
{
    AUTO_JSON json_t *variants = json_array();
    AUTO_FREE char *path = xstrdup("/v1/templates");

    for (int pages = 0; path && pages < PAGES_MAX; pages++) {
        AUTO_JSON json_t *page = client_call(client, (Transfer){ "GET", .url = path }, err);
        const json_t *data = json_object_get(page, "data");
        const char *next = json_get_text(page, "next_cursor");
        AUTO_FREE char *cursor = next ? transfer_escape(next) : NULL;
        if (!page)
            return NULL;
        for (size_t i = 0; i < json_array_size(data); i++)
            json_array_extend(variants, json_object_get(json_array_get(data, i), "variants"));
        free(path);
        path = cursor ? xasprintf("/v1/templates?cursor=%s", cursor) : NULL;
    }
    return TAKE(variants);
}

static json_t *row_of(const json_t *variant)
{
    const json_t *pool = json_object_get(variant, "pool");
    const char *reference = json_get_text(variant, "reference") ?: "";
    const char *digest = text_after(json_get_text(variant, "content_hash") ?: "", "sha256:") ?: "";
    AUTO_FREE char *size = size_format((uint64_t)json_get_int(variant, "artifact_size_bytes"));

    return json_pack("[s% O? o s o? o]", reference, strcspn(reference, ":@"),
                     json_object_get(variant, "tag"), json_sprintf("%.12s", digest), size,
                     json_get_int(pool, "size")
                         ? json_sprintf("%d/%d", (int)json_get_int(pool, "ready"),
                                        (int)json_get_int(pool, "size"))
                         : NULL,
                     table_age(json_get_text(variant, "built_at")));
}

static bool list(Client *client, const Settings *settings, Error **err)
{
    AUTO_JSON json_t *variants = all_variants(client, err);
    AUTO_JSON json_t *rows =
        json_pack("[[ssssss]]", "NAME", "TAG", "DIGEST", "SIZE", "POOL", "BUILT");

    if (!variants || settings->json)
        return variants && print_json(variants, err);
    for (size_t i = 0; i < json_array_size(variants); i++) {
        const json_t *variant = json_array_get(variants, i);
        json_array_append_new(rows, row_of(variant));
        if (settings->quiet && !print_line(json_get_text(variant, "reference") ?: "", err))
            return false;
    }
    return settings->quiet || table_print(rows, err);
}

int command_template_ls(const Settings *settings, Error **err)
{
    return template_command(settings, list, err);
}

static bool inspect(Client *client, const Settings *settings, Error **err)
{
    AUTO_JSON json_t *variants = json_array();

    for (size_t i = 0; i < settings->operands.count; i++) {
        if (json_array_append_new(variants,
                                  template_variant(client, settings->operands.items[i], err)) < 0)
            return false;
    }
    return print_json(variants, err);
}

int command_template_inspect(const Settings *settings, Error **err)
{
    return template_command(settings, inspect, err);
}

static bool tag(Client *client, const Settings *settings, Error **err)
{
    const char *target = settings->operands.items[1];

    if (strchr(target, '@'))
        return error_set(err, ERR_INVALID, "a tag is NAME or NAME:TAG, without a digest");
    AUTO_FREE char *path = template_path(target, err);
    AUTO_JSON json_t *body = json_pack("{so}", "source", json_text(settings->operands.items[0]));
    AUTO_JSON json_t *view =
        path ? client_call(client, (Transfer){ "PUT", path, .body = body }, err) : NULL;
    return view != NULL;
}

int command_template_tag(const Settings *settings, Error **err)
{
    return template_command(settings, tag, err);
}

static bool set_pool(Client *client, const Settings *settings, Error **err)
{
    uint64_t size;

    if (!parse_decimal(settings->operands.items[1], POOLED_PER_ORG_MAX, &size))
        return error_set(err, ERR_INVALID, "the size must be a whole number from 0 to %d",
                         POOLED_PER_ORG_MAX);
    return template_set_pool(client, settings->operands.items[0], (int64_t)size, err);
}

int command_template_pool(const Settings *settings, Error **err)
{
    return template_command(settings, set_pool, err);
}

static bool remove_each(Client *client, const Settings *settings, Error **err)
{
    bool all_gone = true;

    for (size_t i = 0; i < settings->operands.count; i++) {
        const char *typed = settings->operands.items[i];
        AUTO_ERROR Error *failure = NULL;
        AUTO_REPLY Reply reply = { 0 };
        AUTO_FREE char *path = template_path(typed, &failure);
        if (!path || !client_send(client, (Transfer){ "DELETE", .url = path }, &reply, &failure))
            say("remove %s: %s", typed, failure->text);
        else if (!print_line(typed, err))
            return false;
        all_gone &= !failure;
    }
    return all_gone;
}

int command_template_rm(const Settings *settings, Error **err)
{
    return template_command(settings, remove_each, err);
}

static bool prune(Client *client, const Settings *settings, Error **err)
{
    AUTO_JSON json_t *result =
        client_call(client, (Transfer){ "POST", .url = "/v1/templates:prune" }, err);
    AUTO_FREE char *size = size_format((uint64_t)json_get_int(result, "freed_bytes"));
    AUTO_FREE char *line = xasprintf("Untagged releases: %d. Cached steps: %d. Images: %s.",
                                     (int)json_get_int(result, "releases"),
                                     (int)json_get_int(result, "cached_steps"), size);

    return result && (settings->json ? print_json(result, err) : print_line(line, err));
}

int command_template_prune(const Settings *settings, Error **err)
{
    return template_command(settings, prune, err);
}
