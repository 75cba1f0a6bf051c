/* E2B's names of templates and snapshots, in Berth's terms. */
#include <string.h>

#include "api/e2b/inside.h"
#include "sandbox/build/builds.h"
#include "sandbox/templates/templates.h"

const char *e2b_tag_in(const char *tag)
{
    return text_equal(tag, "default") ? "latest" : tag;
}

const char *e2b_tag_out(const char *tag)
{
    return text_equal(tag, "latest") ? "default" : tag;
}

static const char *without_namespace(const char *text)
{
    return text_after(strrchr(text, '/') ?: "", "/") ?: text;
}

bool e2b_parse_template(const char *text, TemplateReference *out, Error **err)
{
    if (!template_reference_parse(without_namespace(text), out, err))
        return false;
    if (text_equal(out->tag, "default"))
        text_copy(out->tag, sizeof out->tag, "latest");
    return true;
}

char *e2b_spell_reference(const TemplateReference *reference)
{
    return *reference->digest
               ? xasprintf("%s@%s:%s", reference->name, reference->algorithm, reference->digest)
               : xasprintf("%s:%s", reference->name, reference->tag);
}

static void follow_build(const ApiCall *call, TemplateReference *reference)
{
    Id id = id_of(reference->tag);
    AUTO_JSON json_t *build =
        id_is_set(id) ? builds_get(call->context, call->caller.org_id, id, 0, NULL) : NULL;
    const char *digest = json_get_text(build, "digest");

    if (!digest)
        return;
    reference->tag[0] = '\0';
    text_copy(reference->algorithm, sizeof reference->algorithm, "sha256");
    text_copy(reference->digest, sizeof reference->digest, digest);
}

json_t *e2b_find_template(const ApiCall *call, const char *text, Error **err)
{
    TemplateReference reference;

    if (!e2b_parse_template(text, &reference, err))
        return NULL;
    if (text_equal(reference.name, "mcp-gateway")) {
        e2b_lacks("the MCP gateway", err);
        return NULL;
    }
    follow_build(call, &reference);
    json_t *found = templates_look_up(call->context, call->caller.org_id, &reference, err);
    AUTO_FREE char *spelled = e2b_spell_reference(&reference);
    if (found)
        json_object_set_new(found, "reference", json_string(spelled));
    else if (err && (*err)->kind == ERR_PRECONDITION)
        (*err)->kind = ERR_NOT_FOUND;
    return found;
}

char *e2b_snapshot_label(const char *id)
{
    const char *label = without_namespace(id);
    const char *tag = strrchr(label, ':');

    return text_equal(tag, ":default") ? xstrndup(label, (size_t)(tag - label)) : xstrdup(label);
}
