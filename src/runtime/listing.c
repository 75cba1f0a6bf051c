#include "runtime/listing.h"

#include "runtime/pairs.h"

const EngineKind listing_order[] = { ENGINE_FIRECRACKER, ENGINE_QEMU, ENGINE_CONTAINER };

static json_t *digest_view(const char *hex)
{
    return hex ? json_sprintf("sha256:%s", hex) : json_null();
}

static json_t *version_view(const Engine *engine)
{
    const Vmm *vmm = engine ? engine->vmm : NULL;
    return vmm && vmm->major ? json_sprintf("%d.%d.%d", vmm->major, vmm->minor, vmm->patch)
                             : json_null();
}

static json_t *pair_view(const char *vmm, const char *kernel, const Engine *engine, bool is_current,
                         const char *reason)
{
    return json_pack("{so so so sb sb so}", "vmm_digest", digest_view(vmm), "vmm_version",
                     version_view(engine), "kernel_digest", digest_view(kernel), "current",
                     is_current, "usable", !reason, "reason", json_text(reason));
}

static json_t *earlier_pair_view(const Runtime *runtime, EngineKind kind, const json_t *pair)
{
    const char *vmm = json_get_text(pair, "vmm");
    const Engine *engine = engine_by_digest(runtime, vmm);
    AUTO_ERROR Error *refusal = NULL;

    if (engine_check_maker(runtime, kind, vmm, json_get_text(pair, "engine"), &refusal) &&
        !runtime->has_kvm && (kind == ENGINE_FIRECRACKER || runtime->config.requires_kvm))
        error_fill(&refusal, ERR_PRECONDITION, "it needs KVM, which does not work on this host");
    return pair_view(vmm, json_get_text(pair, "kernel"), engine, false,
                     refusal ? refusal->text : NULL);
}

static json_t *pairs_view(Runtime *runtime, EngineKind kind)
{
    const TemplateCatalog *catalog = runtime->config.catalog;
    const char *kernel = catalog ? template_kernel(catalog)->digest : NULL;
    const Engine *current = engine_current(runtime, kind);
    const char *vmm = current && current->vmm ? current->vmm->digest : NULL;
    AUTO_JSON json_t *held = pairs_list(runtime->pairs, kind);
    json_t *views = json_array();
    const json_t *pair;
    size_t index;

    if (vmm)
        json_array_append_new(views, pair_view(vmm, kernel, current, true, current->obstacle));
    json_array_foreach (held, index, pair) {
        if (!text_equal(json_get_text(pair, "vmm"), vmm) ||
            !text_equal(json_get_text(pair, "kernel"), kernel))
            json_array_append_new(views, earlier_pair_view(runtime, kind, pair));
    }
    return views;
}

static json_t *capabilities_view(EngineKind kind)
{
    json_t *names = json_array();

    for (unsigned bit = 0; capability_names[bit]; bit++) {
        if (engine_kind_can(kind, 1U << bit))
            json_array_append_new(names, json_string(capability_names[bit]));
    }
    return names;
}

json_t *listing_entry(Runtime *runtime, EngineKind kind)
{
    const Engine *chosen = engine_choose(runtime, kind, NULL);
    const Engine *shown = chosen ? chosen : engine_current(runtime, kind);
    AUTO_FREE char *reason = engine_obstacle(runtime, kind);

    return json_pack("{ss so so sb so sb so so so}", "name", runtime_names[kind], "engine",
                     json_text(shown ? shown->name : NULL), "accelerator",
                     json_text(shown ? accelerator_names[shown->accelerator] : NULL), "available",
                     chosen != NULL, "reason", json_text(reason), "default",
                     kind == runtime->config.default_kind, "resolves_to",
                     json_text(chosen ? runtime_names[chosen->kind] : NULL), "capabilities",
                     capabilities_view(chosen ? chosen->kind : kind), "pairs",
                     pairs_view(runtime, kind));
}
