#include <string.h>

#include "api/e2b/inside.h"
#include "api/ports/filter.h"

typedef struct {
    HttpQuery metadata;
    unsigned states; /* a bit for each E2bState */
    const char *template;
    int64_t started_after;
    Id after; /* for the oldest first */
    size_t most;
    Buffer ids;
} Search;

static void search_free(Search *search)
{
    http_query_free(&search->metadata);
    buffer_free(&search->ids);
}

/* The SDKs escape each key and value once more than a query needs, and other clients do not. */
static bool is_spelled(const char *asked, const char *text)
{
    AUTO_FREE char *decoded = url_decode(bytes_of_text(asked), false, NULL);
    return text_equal(decoded ?: asked, text);
}

static bool has_entry(json_t *metadata, HttpPair asked)
{
    const char *key;
    const json_t *value;

    json_object_foreach (metadata, key, value) {
        AUTO_JSON json_t *text = is_spelled(asked.key, key) ? e2b_metadata_text(value) : NULL;
        if (text && is_spelled(asked.value, json_string_value(text)))
            return true;
    }
    return false;
}

static bool fits(const Search *search, const SandboxRecord *record)
{
    const char *rest = text_after(record->template ?: "", search->template ?: "");

    for (size_t i = 0; i < search->metadata.count; i++) {
        if (!has_entry(record->metadata, search->metadata.pairs[i]))
            return false;
    }
    return search->states & 1U << e2b_state(record) &&
           record->created_at >= search->started_after &&
           (!search->template || (rest && strchr(":@", *rest)));
}

static bool collect(const void *visited, void *context)
{
    const SandboxRecord *record = &((const SandboxView *)visited)->record;
    Search *search = context;

    if (strcmp(record->id.text, search->after.text) <= 0)
        return false;
    if (fits(search, record))
        buffer_add(&search->ids, &record->id, sizeof(Id));
    return search->ids.len / sizeof(Id) < search->most;
}

static bool read_states(const ApiCall *call, unsigned *out, Error **err)
{
    const HttpQuery *query = http_query(call->http);

    for (const HttpPair *pair = query->pairs; pair < query->pairs + query->count; pair++) {
        for (const char *list = text_equal(pair->key, "state") ? pair->value : NULL; list;) {
            AUTO_FREE char *state = list_take(&list, ',');
            if (*state && !text_equal(state, "running") && !text_equal(state, "paused"))
                return error_set(err, ERR_INVALID, "state takes running and paused");
            *out |= *state ? 1U << (*state == 'r' ? E2B_RUNNING : E2B_PAUSED) : 0;
        }
    }
    *out = *out ?: 1U << E2B_RUNNING | 1U << E2B_PAUSED;
    return true;
}

static bool list(ApiCall *call, unsigned states, int64_t limit, Error **err)
{
    __attribute__((cleanup(search_free))) Search search = { .states = states };
    const char *since = api_query(call, "startedAfter");
    const char *token = api_query(call, "nextToken");
    const char *order = api_query(call, "order") ?: "desc";
    bool is_rising = text_equal(order, "asc");
    AUTO_FREE char *template = NULL;
    TemplateReference reference;
    Id cursor = { 0 };

    if (!http_query_parse(api_query(call, "metadata") ?: "", &search.metadata, err))
        return error_wrap(err, "metadata");
    if (since && !timestamp_parse(since, &search.started_after))
        return error_set(err, ERR_INVALID, "startedAfter must be a time in RFC 3339");
    if (token && *token && !e2b_parse_id(token, &cursor))
        return error_set(err, ERR_INVALID, "nextToken is not from this list");
    if (!is_rising && !text_equal(order, "desc"))
        return error_set(err, ERR_INVALID, "order must be asc or desc");
    if (api_query(call, "template")) {
        if (!e2b_parse_template(api_query(call, "template"), &reference, err))
            return false;
        search.template = template = strpbrk(api_query(call, "template"), ":@")
                                         ? e2b_spell_reference(&reference)
                                         : xstrdup(reference.name);
    }
    search.after = is_rising ? cursor : (Id){ 0 };
    search.most = is_rising ? SIZE_MAX : (size_t)limit + 1;
    if (!sandboxes_list(call->context, &AUDIENCE_OF(call->caller), is_rising ? (Id){ 0 } : cursor,
                        collect, &search, err))
        return false;

    size_t count = search.ids.len / sizeof(Id);
    json_t *items = json_array();
    for (size_t i = 0; i < MIN_OF(count, (size_t)limit + 1); i++) {
        AUTO_SANDBOX_VIEW SandboxView view = { 0 };
        Id id = ((const Id *)search.ids.data)[is_rising ? count - 1 - i : i];
        if (sandboxes_recall(call->context, call->caller.org_id, id, &view, NULL))
            json_array_append_new(items, e2b_listed_view(&view));
    }
    return e2b_reply_page(call, items, (size_t)limit, "sandboxID");
}

bool e2b_list(ApiCall *call, Error **err)
{
    unsigned states = 0;
    size_t limit;

    return read_states(call, &states, err) && e2b_read_limit(call, &limit, err) &&
           list(call, states, (int64_t)limit, err);
}

bool e2b_list_running(ApiCall *call, Error **err)
{
    return list(call, 1U << E2B_RUNNING, INT32_MAX, err);
}
