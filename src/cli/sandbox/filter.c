#include "cli/sandbox/filter.h"

#include <string.h>

#include "base/members.h"
#include "cli/sandbox/lookup.h"
#include "sandbox/records.h"

typedef enum { BY_STATE, BY_NAME, BY_TEMPLATE, BY_RUNTIME, BY_LABEL } Key;

static const char *const keys[] = { "state", "name", "template", "runtime", "label", NULL };

/* Docker's word for the state is taken too. */
static int key_of(const char *filter)
{
    AUTO_FREE char *key = xstrndup(filter, strcspn(filter, "="));
    return text_equal(key, "status") ? BY_STATE : name_index(keys, key);
}

static const char *value_of(const char *filter)
{
    return filter + strcspn(filter, "=") + 1;
}

bool filters_check(const TextList *filters, Error **err)
{
    for (size_t i = 0; i < filters->count; i++) {
        const char *filter = filters->items[i];
        int key = key_of(filter);
        EngineKind kind;

        if (key < 0)
            return error_set(err, ERR_INVALID,
                             "--filter %s: the keys are state, name, template, runtime and label",
                             filter);
        if (!*value_of(filter))
            return error_set(err, ERR_INVALID, "--filter %s: the value is empty", filter);
        if (key == BY_STATE && name_index(sandbox_state_names, value_of(filter)) < 0)
            return error_set(err, ERR_INVALID,
                             "--filter %s: not a state, such as running, paused, suspended, "
                             "stopped or failed",
                             filter);
        if (key == BY_RUNTIME && !runtime_parse(value_of(filter), &kind, err))
            return error_wrap(err, "--filter %s", filter);
    }
    return true;
}

bool filters_mention(const TextList *filters, const char *key)
{
    for (size_t i = 0; i < filters->count; i++) {
        if (key_of(filters->items[i]) == key_of(key))
            return true;
    }
    return false;
}

static bool has_label(const json_t *sandbox, const char *label)
{
    AUTO_FREE char *key = xstrndup(label, strcspn(label, "="));
    const json_t *value = json_object_get(json_object_get(sandbox, "metadata"), key);
    AUTO_FREE char *spelled = value && !json_is_string(value) ? json_compact(value) : NULL;

    return value && (!strchr(label, '=') ||
                     text_equal(spelled ? spelled : json_string_value(value), value_of(label)));
}

static bool has_template(const json_t *sandbox, const char *wanted)
{
    const char *template = json_get_text(sandbox, "template");
    const char *rest = template ? text_after(template, wanted) : NULL;

    return rest && (!*rest || strchr(":@", *rest));
}

static bool has_runtime(const json_t *sandbox, const char *wanted)
{
    const char *runtime = json_get_text(json_object_get(sandbox, "isolation"), "runtime");
    EngineKind kind;

    return runtime_parse(wanted, &kind, NULL) && text_equal(runtime, runtime_names[kind]);
}

static bool passes(Key key, const char *value, const json_t *sandbox)
{
    if (key == BY_TEMPLATE)
        return has_template(sandbox, value);
    if (key == BY_RUNTIME)
        return has_runtime(sandbox, value);
    if (key == BY_LABEL)
        return has_label(sandbox, value);
    return text_equal(json_get_text(sandbox, keys[key]), value);
}

static bool filters_match(const TextList *filters, const json_t *sandbox)
{
    unsigned asked = 0;
    unsigned passed = 0;

    for (size_t i = 0; i < filters->count; i++) {
        int key = key_of(filters->items[i]);
        if (key < 0)
            return false;
        bool is_met = passes((Key)key, value_of(filters->items[i]), sandbox);
        if (key == BY_LABEL && !is_met)
            return false;
        asked |= 1U << key;
        passed |= (unsigned)is_met << key;
    }
    return asked == passed;
}

json_t *filters_list(Client *client, const TextList *filters, Error **err)
{
    AUTO_JSON json_t *all = lookup_list(client, &sandbox_kind, "/v1/sandboxes", err);
    json_t *chosen = all ? json_array() : NULL;
    json_t *sandbox;
    size_t index;

    json_array_foreach (all, index, sandbox) {
        if (filters_match(filters, sandbox))
            json_array_append(chosen, sandbox);
    }
    return chosen;
}
