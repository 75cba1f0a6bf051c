/* What a template decides for the sandboxes that do not say otherwise. */
#include "runtime/disk.h"
#include "sandbox/pool.h"
#include "sandbox/templates/inside.h"

static json_t *defaults_of(const Template *template)
{
    return json_object_get(template->manifest, "defaults");
}

int64_t defaults_disk_mib(const Template *template)
{
    int64_t mib = json_get_int(defaults_of(template), "disk_mib");
    return mib ? MAX_OF(mib, DISK_MIB_MIN) : DEFAULT_DISK_MIB;
}

Shape defaults_shape(const Service *service, const Template *template, const Engine *engine)
{
    const json_t *defaults = defaults_of(template);
    int64_t memory_mib = json_get_int(defaults, "memory_mib") ?: DEFAULT_MEMORY_MIB;

    return (Shape){ engine, template, json_get_int(defaults, "vcpus") ?: DEFAULT_VCPUS,
                    MIN_OF(memory_mib, service->settings.max_memory_mib),
                    .is_warm = template_has_start(template) };
}

void defaults_apply(const Service *service, const Template *template, SandboxRecord *record)
{
    Shape usual = defaults_shape(service, template, NULL);

    free(record->template_digest);
    record->template_digest = xstrdup(template->digest);
    record->vcpus = record->asked_vcpus ?: usual.vcpus;
    record->memory_mib = record->asked_memory_mib ?: usual.memory_mib;
    if (!record->asked_disk_mib)
        record->disk_mib = defaults_disk_mib(template);
    if (id_is_set(record->builds_for))
        return;
    if (!record->network_policy)
        record->network_policy =
            json_incref(json_object_get(defaults_of(template), "network_policy"));
    if (!record->policy)
        record->policy = json_incref(json_object_get(defaults_of(template), "policy"));
}
