#include "api/space/network_request.h"
#include "api/space/requests.h"
#include "base/utf8.h"
#include "sandbox/sandboxes.h"
#include "sandbox/snapshots.h"

enum { NAME_BYTES_MAX = 256, LABEL_MAX = 128 };

static bool read_text(const Fields *in, const char *key, FieldNeed need, size_t min, size_t max,
                      char **out, Error **err)
{
    const char *text = NULL;
    if (!field_text(in, key, need, min, max, &text, err))
        return false;
    *out = xstrdup(text);
    return true;
}

static bool read_template(const Fields *body, char **out, Error **err)
{
    const json_t *value = field_get(body, "template");
    AUTO_ERROR Error *failure = NULL;
    TemplateReference reference;

    if (!value)
        return field_fail(body, "template", err, ERR_MALFORMED, "is required, or else snapshot");
    if (!json_is_string(value) || json_string_has_nul(value))
        return field_fail(body, "template", err, ERR_MALFORMED, "must be a string with no NUL");
    if (!template_reference_parse(json_string_value(value), &reference, &failure))
        return field_fail(body, "template", err, ERR_MALFORMED, "is no reference: %s",
                          failure->text);
    *out = xstrdup(json_string_value(value));
    return true;
}

static bool read_source(const Fields *body, SandboxRecord *sandbox, OperationRecord *how,
                        Error **err)
{
    if (!field_get(body, "snapshot"))
        return read_template(body, &sandbox->template, err);
    if (field_get(body, "template"))
        return field_fail(body, "snapshot", err, ERR_INVALID, "cannot go with template");
    return read_text(body, "snapshot", FIELD_REQUIRED, 1, LABEL_MAX, &how->snapshot_name, err);
}

bool read_runtime(const Fields *body, char **out, Error **err)
{
    static const char *const spellings[] = { "fc", "firecracker", "ch",   "cloud-hypervisor",
                                             "gv", "gvisor",      "qemu", "container",
                                             NULL };
    static const char *const names[] = { "fc", "fc", "ch", "ch", "gv", "gv", "qemu", "container" };
    int index = -1;

    if (!field_enum(body, "runtime", FIELD_OPTIONAL, spellings, &index, err))
        return false;
    *out = index < 0 ? NULL : xstrdup(names[index]);
    return true;
}

static bool read_machine_size(const Fields *resources, const ServiceSettings *settings,
                              int64_t *vcpus, int64_t *memory_mib, Error **err)
{
    return field_int(resources, "vcpu", FIELD_OPTIONAL, 1, VCPUS_MAX, vcpus, err) &&
           field_int(resources, "memory_mib", FIELD_OPTIONAL, MEMORY_MIB_MIN,
                     settings->max_memory_mib, memory_mib, err);
}

bool read_create(const Fields *body, const ServiceSettings *settings, SandboxRecord *sandbox,
                 OperationRecord *how, Error **err)
{
    how->action = ACTION_CREATE;
    if (!read_source(body, sandbox, how, err) || !read_runtime(body, &how->runtime, err) ||
        !read_text(body, "name", FIELD_OPTIONAL, 0, NAME_BYTES_MAX, &sandbox->name, err) ||
        !read_env(body, ENV_ANY_NAME, &sandbox->env, err) ||
        !read_metadata(body, &sandbox->metadata, err))
        return false;
    if (!json_object_size(sandbox->metadata))
        json_decref(TAKE(sandbox->metadata));

    return read_sandbox_options(body, settings, sandbox, err);
}

bool read_sandbox_options(const Fields *body, const ServiceSettings *settings,
                          SandboxRecord *sandbox, Error **err)
{
    Fields resources;
    Fields lifecycle;
    Fields network;

    return field_object(body, "resources", FIELD_OPTIONAL, &resources, err) &&
           read_machine_size(&resources, settings, &sandbox->asked_vcpus,
                             &sandbox->asked_memory_mib, err) &&
           field_int(&resources, "disk_mib", FIELD_OPTIONAL, 1, DISK_MIB_MAX,
                     &sandbox->asked_disk_mib, err) &&
           read_idle_timeout(body, &sandbox->policy, err) &&
           field_object(body, "auto_lifecycle", FIELD_OPTIONAL, &lifecycle, err) &&
           read_lifecycle(&lifecycle, &sandbox->policy, err) &&
           field_object(body, "network_policy", FIELD_OPTIONAL, &network, err) &&
           read_network_policy(&network, &sandbox->network_policy, err);
}

typedef bool PolicyReader(const Fields *policy, json_t **out, Error **err);

static bool read_policy_change(const Fields *body, const char *key, PolicyReader *read,
                               json_t **out, Error **err)
{
    static const char *const modes[] = { "set", "inherit_template_default", NULL };
    int inherits = 0;
    Fields change;
    Fields policy;

    if (!field_object(body, key, FIELD_OPTIONAL, &change, err))
        return false;
    if (!change.object)
        return true;
    if (!field_enum(&change, "mode", FIELD_REQUIRED, modes, &inherits, err))
        return false;
    if (inherits)
        *out = json_false();
    return inherits || (field_object(&change, "policy", FIELD_REQUIRED, &policy, err) &&
                        read(&policy, out, err));
}

bool read_update(const Fields *body, const ServiceSettings *settings, OperationRecord *out,
                 Error **err)
{
    Fields resources;

    if (!field_object(body, "resources", FIELD_OPTIONAL, &resources, err))
        return false;
    if (field_get(&resources, "disk_mib"))
        return field_fail(&resources, "disk_mib", err, ERR_INVALID, "cannot change");
    return read_machine_size(&resources, settings, &out->vcpus, &out->memory_mib, err) &&
           (!field_get(body, "metadata") || read_metadata(body, &out->metadata, err)) &&
           read_policy_change(body, "auto_lifecycle", read_lifecycle, &out->policy, err) &&
           read_policy_change(body, "network_policy", read_network_policy, &out->network_policy,
                              err);
}

bool read_checkpoint(const Fields *body, OperationRecord *out, Error **err)
{
    out->with_memory = true;
    if (!read_text(body, "label", FIELD_OPTIONAL, 1, LABEL_MAX, &out->label, err))
        return false;
    if (out->label && (utf8_has_control(bytes_of_text(out->label)) ||
                       id_is_set(id_of(text_after(out->label, SNAPSHOT_ID_PREFIX)))))
        return field_fail(body, "label", err, ERR_INVALID,
                          "must have no control characters, and not look like a snapshot's id");
    return field_bool(body, "memory", FIELD_OPTIONAL, &out->with_memory, err);
}

bool read_rollback(const Fields *body, OperationRecord *out, Error **err)
{
    return read_text(body, "snapshot_name", FIELD_REQUIRED, 1, LABEL_MAX, &out->snapshot_name,
                     err) &&
           field_bool(body, "auto_restart", FIELD_OPTIONAL, &out->restarts, err);
}

bool read_fork(const Fields *body, OperationRecord *out, int64_t *count, Error **err)
{
    *count = 1;
    out->with_memory = true;
    return field_int(body, "count", FIELD_OPTIONAL, 1, FORK_CHILDREN_MAX, count, err) &&
           field_bool(body, "memory", FIELD_OPTIONAL, &out->with_memory, err) &&
           (!field_get(body, "metadata") || read_metadata(body, &out->metadata, err)) &&
           read_idle_timeout(body, &out->policy, err);
}
