#include "cli/template/names.h"

#include <ctype.h>
#include <string.h>

#include "template/digest.h"

#define TEMPLATES "/v1/templates/"

static bool parse(const char *typed, TemplateReference *out, Error **err)
{
    return template_reference_parse(typed, out, err) || error_wrap(err, "\"%s\"", typed);
}

char *template_path(const char *typed, Error **err)
{
    TemplateReference reference;

    if (!parse(typed, &reference, err))
        return NULL;
    return *reference.digest
               ? xasprintf(TEMPLATES "%s/releases/%s", reference.name, reference.digest)
               : xasprintf(TEMPLATES "%s/tags/%s", reference.name, reference.tag);
}

json_t *template_variant(Client *client, const char *typed, Error **err)
{
    TemplateReference reference;
    json_t *variant;
    size_t index;

    if (!parse(typed, &reference, err))
        return NULL;
    AUTO_FREE char *path = xasprintf(TEMPLATES "%s", reference.name);
    AUTO_FREE char *digest = xasprintf("%s:%s", reference.algorithm, reference.digest);
    AUTO_JSON json_t *template = client_call(client, (Transfer){ "GET", .url = path }, err);
    json_array_foreach (json_object_get(template, "variants"), index, variant) {
        if (*reference.digest
                ? text_after(json_get_text(variant, "content_hash") ?: "", digest) != NULL
                : text_equal(json_get_text(variant, "tag"), reference.tag))
            return json_incref(variant);
    }
    if (template)
        error_fill(err, ERR_NOT_FOUND, "there is no template %s", typed);
    return NULL;
}

bool template_set_pool(Client *client, const char *typed, int64_t size, Error **err)
{
    if (strchr(typed, '@'))
        return error_set(err, ERR_INVALID, "a pool belongs to a tag, and not to a digest");
    AUTO_FREE char *tag = template_path(typed, err);
    AUTO_FREE char *path = tag ? xasprintf("%s/pool", tag) : NULL;
    AUTO_JSON json_t *body = json_pack("{sI}", "size", (json_int_t)size);
    AUTO_JSON json_t *view =
        path ? client_call(client, (Transfer){ "PUT", path, .body = body }, err) : NULL;
    return view != NULL;
}

/* The hash keeps two registries' images of one name apart, and from a template of that name. */
char *template_name_for_image(const char *image)
{
    const char *last_part = text_after(strrchr(image, '/') ?: "", "/") ?: image;
    size_t len = strcspn(last_part, ":@");
    AUTO_FREE char *repository = xstrndup(image, (size_t)(last_part - image) + len);
    const char *digest = strchr(last_part, '@');
    const char *tag = digest ? digest + 1 : last_part[len] ? last_part + len + 1 : "latest";
    char *name = xasprintf("%.*s-%.8s:%.128s", (int)MIN_OF(len, 200), last_part,
                           digest_of(bytes_of_text(repository)).hex, tag);
    char *separator = strchr(name, ':');

    for (char *letter = name; *letter; letter++) {
        if (!isalnum((uint8_t)*letter) && !strchr("._-", *letter) && letter != separator)
            *letter = '-';
    }
    return name;
}
