#include "cli/sandbox/capture.h"

/* In doubt it does, and the server has the last word. */
static bool saves_memory(Client *client, const char *runtime)
{
    AUTO_JSON json_t *page = client_call(client, (Transfer){ "GET", .url = "/v1/runtimes" }, NULL);
    const json_t *entry;
    size_t index;

    json_array_foreach (json_object_get(page, "data"), index, entry) {
        if (!text_equal(json_get_text(entry, "name"), runtime))
            continue;
        const json_t *capabilities = json_object_get(entry, "capabilities");
        for (size_t i = 0; i < json_array_size(capabilities); i++) {
            if (text_equal(json_string_value(json_array_get(capabilities, i)), "saved_memory"))
                return true;
        }
        return false;
    }
    return true;
}

char *capture_why_no_memory(Client *client, const json_t *sandbox)
{
    const char *runtime = json_get_text(json_object_get(sandbox, "isolation"), "runtime");
    const char *state = json_get_text(sandbox, "state");

    if (text_equal(state, "stopped") || text_equal(state, "failed"))
        return xasprintf("a %s sandbox has no memory", state);
    return saves_memory(client, runtime) ? NULL
                                         : xasprintf("the runtime %s cannot save memory", runtime);
}
