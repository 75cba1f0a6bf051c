#include <fcntl.h>
#include <string.h>

#include "base/file.h"
#include "base/utf8.h"
#include "catalog/vmms.h"
#include "cli/commands.h"
#include "cli/connection.h"
#include "cli/default_runtime.h"
#include "cli/host.h"
#include "cli/terminal.h"
#include "runtime/listing.h"

#define ROW "%-12s%-13s%-11s%-13s%s"
#define DETAIL "    %-14s"

enum { SHORT_DIGEST = sizeof "sha256:" - 1 + 12 };

static void mark_unprobed(json_t *entry, bool has_firecracker)
{
    bool is_fc = text_equal(json_get_text(entry, "name"), runtime_names[ENGINE_FIRECRACKER]);

    if (!json_get_bool(entry, "available"))
        return;
    json_object_set_new(entry, "accelerator", json_null());
    if (is_fc && has_firecracker)
        json_object_set_new(entry, "resolves_to", json_null());
    if (!json_get_text(entry, "reason"))
        json_object_set_new(entry, "reason",
                            json_string("not probed yet: a server tries it on KVM when it starts"));
}

static json_t *describe_host(const Settings *settings, Runtime *runtime)
{
    Engine *firecracker = engine_current(runtime, ENGINE_FIRECRACKER);
    bool may_have_kvm = file_exists(AT_FDCWD, "/dev/kvm");
    json_t *data = json_array();

    for (EngineKind kind = 0; kind < ENGINE_CONTAINER && !may_have_kvm; kind++)
        host_deny_kvm(runtime, kind, settings, "this host has no /dev/kvm");
    if (firecracker && may_have_kvm)
        free(TAKE(firecracker->obstacle));
    for (size_t i = 0; i < ENGINE_KIND_COUNT; i++) {
        json_t *entry = listing_entry(runtime, listing_order[i]);
        if (may_have_kvm && listing_order[i] != ENGINE_CONTAINER)
            mark_unprobed(entry, firecracker != NULL);
        json_array_append_new(data, entry);
    }
    return json_pack("{ss so}", "source", "host", "data", data);
}

/* What a server with these settings would start from. */
static json_t *ask_host(const Settings *settings, Error **err)
{
    AUTO_VMMS VmmList vmms = { 0 };
    DefaultRuntime chosen;

    if (!default_runtime_find(settings, &chosen, err))
        return NULL;
    vmms_find(&vmms, settings->cache_dir);
    /* Opening a cache would make it. */
    TemplateCatalog *catalog = access(settings->cache_dir, F_OK) == 0
                                   ? template_catalog_open(settings->cache_dir, -1, NULL)
                                   : NULL;
    Runtime *runtime = xcalloc(1, sizeof *runtime);
    *runtime = (Runtime){
        .config = { .vmms = &vmms,
                    .catalog = catalog,
                    .allows_containers = settings_allow_containers(settings),
                    .default_kind = chosen.kind },
        .machines_dir = -1,
        .snapshots_dir = -1,
    };
    engines_list(runtime);
    json_t *listing = describe_host(settings, runtime);
    runtime_close(runtime);
    template_catalog_free(catalog);
    return listing;
}

static json_t *ask_server(Client *client, Error **err)
{
    AUTO_JSON json_t *page = client_call(client, (Transfer){ "GET", .url = "/v1/runtimes" }, err);
    json_t *data = json_object_get(page, "data");

    if (json_is_array(data))
        return json_pack("{ss sO}", "source", "server", "data", data);
    if (page)
        error_fill(err, ERR_PRECONDITION, "the server's reply is not a page of runtimes");
    return NULL;
}

static json_t *gather(const Settings *settings, Error **err)
{
    AUTO_ERROR Error *failure = NULL;
    Connection connection;
    json_t *listing = NULL;

    if (connection_open(&connection, settings, false, &failure)) {
        listing = ask_server(&connection.client, err);
    } else if (failure->kind == ERR_NOT_FOUND || failure->kind == ERR_FORBIDDEN) {
        say("%s\nThis is what the host and the cache have; no guest was booted to try it.",
            failure->text);
        listing = ask_host(settings, err);
    } else {
        error_move(err, &failure);
    }
    connection_close(&connection);
    return listing;
}

static const char *cell(const json_t *object, const char *key)
{
    const char *text = json_get_text(object, key);
    return text ? text : "-";
}

PRINTF_LIKE(2) static void add_line(Buffer *text, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    AUTO_FREE char *line = xvasprintf(format, args);
    va_end(args);
    utf8_add_printable(text, bytes_of_text(line));
    buffer_add_text(text, "\n");
}

static void add_pair(Buffer *text, const json_t *pair, const char *said_reason)
{
    const char *reason = json_get_text(pair, "reason");

    add_line(text, DETAIL "VMM %.*s (%s), kernel %.*s%s",
             json_get_bool(pair, "current") ? "current pair" : "earlier pair", SHORT_DIGEST,
             cell(pair, "vmm_digest"), cell(pair, "vmm_version"), SHORT_DIGEST,
             cell(pair, "kernel_digest"), json_get_bool(pair, "usable") ? "" : ", unusable");
    if (reason && !text_equal(reason, said_reason))
        add_line(text, DETAIL "%s", "", reason);
}

static void add_runtime(Buffer *text, const json_t *entry)
{
    AUTO_FREE char *name =
        xasprintf("%s%s", cell(entry, "name"), json_get_bool(entry, "default") ? " *" : "");
    const char *reason = json_get_text(entry, "reason");
    AUTO_BUFFER Buffer capabilities = { 0 };
    const json_t *item;
    size_t index;

    add_line(text, ROW, name, json_get_bool(entry, "available") ? "available" : "unavailable",
             cell(entry, "resolves_to"), cell(entry, "accelerator"), cell(entry, "engine"));
    if (reason)
        add_line(text, DETAIL "%s", "reason", reason);
    json_array_foreach (json_object_get(entry, "capabilities"), index, item) {
        if (json_is_string(item))
            buffer_printf(&capabilities, "%s%s", index ? ", " : "", json_string_value(item));
    }
    add_line(text, DETAIL "%s", "capabilities", buffer_text(&capabilities));
    json_array_foreach (json_object_get(entry, "pairs"), index, item)
        add_pair(text, item, reason);
}

static bool print_table(const json_t *listing, Error **err)
{
    AUTO_BUFFER Buffer text = { 0 };
    const json_t *entry;
    size_t index;

    add_line(&text, ROW, "NAME", "STATE", "RUNS AS", "ACCELERATOR", "ENGINE");
    json_array_foreach (json_object_get(listing, "data"), index, entry)
        add_runtime(&text, entry);
    add_line(&text, "* is the default.");
    return print_text(buffer_text(&text), err);
}

int command_runtime_list(const Settings *settings, Error **err)
{
    AUTO_JSON json_t *listing = gather(settings, err);
    return exit_status(listing && (settings->json ? print_json : print_table)(listing, err));
}
