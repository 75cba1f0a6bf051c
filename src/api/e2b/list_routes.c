#include <string.h>

#include "api/e2b/inside.h"
#include "api/ports/filter.h"

typedef struct {
    HttpQuery metadata;
    unsigned states; /* a bit for each E2bState */
    const char *template;
    int64_t started_after;
    size_t most;
    json_t *items;
} Search;

static void search_free(Search *search)
{
    http_query_free(&search->metadata);
    json_decref(search->items);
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
    const SandboxView *view = visited;
    Search *search = context;

    if (fits(search, &view->record))
        json_array_append_new(search->items, e2b_listed_view(view));
    return json_array_size(search->items) < search->most;
}

static void narrow(SandboxSearch *records, const Search *search)
{
    for (size_t i = 0; i < search->metadata.count; i++)
        search_add_label(records, search->metadata.pairs[i].key, search->metadata.pairs[i].value);
    /* What e2b_state takes for running, of the states that are stored. */
    if (search->states == 1U << E2B_RUNNING) {
        records->states = 1U << SANDBOX_CREATING | 1U << SANDBOX_RUNNING;
        records->also_evicted = true;
    }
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
    SandboxSearch records = { &AUDIENCE_OF(call->caller), cursor, .is_oldest_first = is_rising };
    narrow(&records, &search);
    search.most = (size_t)limit + 1;
    search.items = json_array();
    return sandboxes_list(call->context, records, collect, &search, err) &&
           e2b_reply_page(call, TAKE(search.items), (size_t)limit, "sandboxID");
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
