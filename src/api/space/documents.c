#include "api/space/documents.h"

#include <assert.h>
#include <pthread.h>
#include <string.h>

#include "base/embed.h"
#include "base/json.h"

extern const EmbeddedFile space_files[];

static Document first_document_of(const char *tier)
{
    return text_equal(tier, "supported")    ? DOCUMENT_SUPPORTED
           : text_equal(tier, "incubating") ? DOCUMENT_INCUBATING
                                            : DOCUMENT_FULL;
}

/* Whether the path has an operation left. */
static bool drop_operations(json_t *path, Document document)
{
    bool has_any = false;
    const char *method;
    json_t *member;
    void *next;

    json_object_foreach_safe (path, next, method, member) {
        const char *tier = json_get_text(member, "x-tier");
        if (tier && first_document_of(tier) > document)
            json_object_del(path, method);
        else if (tier)
            has_any = true;
    }
    return has_any;
}

/* Moves from `unused` to `used` each component that `value` refers to, directly or not. */
static void claim_components(json_t *value, json_t *unused, json_t *used)
{
    const char *reference = json_get_text(value, "$ref");
    const char *key;
    json_t *member;

    for (size_t i = 0; i < json_array_size(value); i++)
        claim_components(json_array_get(value, i), unused, used);
    json_object_foreach (value, key, member)
        claim_components(member, unused, used);
    if (!reference)
        return;

    AUTO_FREE char *parts = xstrdup(text_after(reference, "#/components/"));
    char *name = parts;
    const char *kind = strsep(&name, "/");
    json_t *component = json_object_get(json_object_get(unused, kind), name);
    if (!component)
        return;
    json_object_set(json_object_get(used, kind), name, component);
    json_object_del(json_object_get(unused, kind), name);
    claim_components(component, unused, used);
}

json_t *document_build(Document document)
{
    Bytes source = embedded_find(space_files, "openapi.json")->content;
    json_t *root = json_loadb((const char *)source.data, source.len, JSON_REJECT_DUPLICATES, NULL);
    json_t *paths = json_object_get(root, "paths");
    const char *key;
    json_t *path;
    void *next;

    assert(paths);
    if (document == DOCUMENT_FULL)
        return root;
    json_object_foreach_safe (paths, next, key, path) {
        if (!drop_operations(path, document))
            json_object_del(paths, key);
    }

    json_t *all = json_object_get(root, "components");
    json_t *used =
        json_pack("{sO s{} s{} s{}}", "securitySchemes", json_object_get(all, "securitySchemes"),
                  "parameters", "responses", "schemas");
    claim_components(paths, all, used);
    json_object_set_new(root, "components", used);
    return root;
}

/* Kept for the life of the process. */
static char *texts[DOCUMENT_COUNT];

static void build_texts(void)
{
    for (Document document = 0; document < DOCUMENT_COUNT; document++) {
        AUTO_JSON json_t *built = document_build(document);
        texts[document] = json_compact(built);
    }
}

static bool get_document(ApiCall *call, Error **err)
{
    (void)err;
    http_reply(call->http, 200, "application/json", bytes_of_text(call->context));
    return true;
}

static bool get_guide(ApiCall *call, Error **err)
{
    (void)err;
    http_reply(call->http, 200, "text/plain; charset=utf-8",
               embedded_find(space_files, "llms.txt")->content);
    return true;
}

void documents_add_routes(Api *api)
{
    static const ApiRoute guide = { "GET", "/llms.txt", API_PUBLIC, API_FLAT, get_guide };
    static const ApiRoute routes[DOCUMENT_COUNT] = {
        [DOCUMENT_SUPPORTED] = { "GET", "/openapi-m1.json", API_PUBLIC, API_FLAT, get_document },
        [DOCUMENT_INCUBATING] = { "GET", "/openapi.json", API_PUBLIC, API_FLAT, get_document },
        [DOCUMENT_FULL] = { "GET", "/openapi-full.json", API_MANAGEMENT, API_FLAT, get_document },
    };
    static const char *const prefixes[] = { "", "/api" };
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, build_texts);
    for (size_t i = 0; i < COUNT_OF(prefixes); i++) {
        api_add_routes(api, prefixes[i], &guide, 1, NULL);
        for (Document document = 0; document < DOCUMENT_COUNT; document++)
            api_add_routes(api, prefixes[i], &routes[document], 1, texts[document]);
    }
}
