/* The rules that reach beyond one sandbox: ceilings and profiles. */
#include "sandbox/egress/inside.h"

bool egress_load_ceilings(Service *service, Error **err)
{
    AUTO_JSON json_t *rows = db_query(service->db, err, "SELECT org_id, doc FROM egress_ceilings");
    const json_t *row;
    size_t index;

    json_array_foreach (rows, index, row)
        json_object_set(service->egress->ceilings, json_get_text(row, "org_id"),
                        json_object_get(row, "doc"));
    return rows != NULL;
}

json_t *egress_ceiling_get(Service *service, Id org_id, Error **err)
{
    LOCK_SCOPE(&service->egress->lock);
    json_t *rules = json_object_get(service->egress->ceilings, org_id.text);

    if (!rules)
        error_fill(err, ERR_NOT_FOUND, "the organization has no egress ceiling");
    return json_incref(rules);
}

static void remember_ceiling(Egress *egress, Id org_id, json_t *rules)
{
    LOCK_SCOPE(&egress->lock);

    if (rules)
        json_object_set(egress->ceilings, org_id.text, rules);
    else
        json_object_del(egress->ceilings, org_id.text);
}

bool egress_ceiling_set(Service *service, Id org_id, json_t *rules, Error **err)
{
    LOCK_SCOPE(&service->egress->change_lock);

    if (!(rules ? db_run(service->db, err,
                         "INSERT INTO egress_ceilings (org_id, doc) VALUES (?1, ?2) "
                         "ON CONFLICT (org_id) DO UPDATE SET doc = ?2",
                         DB_ID(org_id), DB_JSON(rules))
                : db_run(service->db, err, "DELETE FROM egress_ceilings WHERE org_id = ?",
                         DB_ID(org_id))))
        return false;
    remember_ceiling(service->egress, org_id, rules);
    FOR_EACH_SANDBOX (service, sandbox) {
        LOCK_SCOPE(&sandbox->lock);
        if (id_equal(sandbox_record_owner(&sandbox->record), org_id))
            egress_refresh(sandbox);
    }
    return true;
}

json_t *egress_profiles(Service *service)
{
    LOCK_SCOPE(&service->egress->lock);
    return json_incref(service->egress->profiles);
}

static bool refuse_profile(json_t *known, const char *wanted, Error **err)
{
    AUTO_BUFFER Buffer names = { 0 };
    const char *name;
    json_t *profile;

    json_object_foreach (known, name, profile)
        buffer_printf(&names, "%s%s", names.len ? ", " : "", name);
    return error_set(err, ERR_INVALID, "no egress profile is named \"%s\"; this server has %s",
                     wanted, names.len ? buffer_text(&names) : "none");
}

bool egress_furnish(Service *service, SandboxRecord *record, json_t *choice, Error **err)
{
    AUTO_JSON json_t *known = egress_profiles(service);
    AUTO_JSON json_t *chosen = json_object();
    const char *name;
    json_t *value;

    json_object_foreach (choice, name, value) {
        if (!json_object_get(known, name))
            return refuse_profile(known, name, err);
    }
    json_object_foreach (known, name, value) {
        const json_t *wish = json_object_get(choice, name);
        if (wish ? json_is_true(wish) : json_get_bool(value, "default"))
            json_object_set(chosen, name, value);
    }
    record->egress_profiles = json_object_size(chosen) ? TAKE(chosen) : NULL;
    record->is_public_by_default = service->egress->config->is_public_by_default;
    return true;
}

static bool reload_profiles(Egress *egress, Error **err)
{
    json_t *profiles = egress->config->read_profiles(egress->config->context, err);
    if (!profiles)
        return false;

    LOCK_SCOPE(&egress->lock);
    json_decref(egress->profiles);
    egress->profiles = profiles;
    return true;
}

/* With the lock. A NULL `profile` takes it away. */
static bool replace_profile(Sandbox *sandbox, const char *name, json_t *profile, Error **err)
{
    AUTO_SANDBOX_RECORD SandboxRecord draft = sandbox_draft(sandbox);
    json_t *profiles = json_copy(draft.egress_profiles);

    if (profile)
        json_object_set(profiles, name, profile);
    else
        json_object_del(profiles, name);
    json_decref(draft.egress_profiles);
    draft.egress_profiles = profiles;
    draft.updated_at = clock_wall();
    if (!sandbox_save(sandbox, &draft, DB_DURABLE, err))
        return false;
    egress_refresh(sandbox);
    return true;
}

int64_t egress_profile_apply(Service *service, const char *name, Error **err)
{
    LOCK_SCOPE(&service->egress->change_lock);
    int64_t count = 0;

    if (!reload_profiles(service->egress, err))
        return -1;
    AUTO_JSON json_t *known = egress_profiles(service);
    json_t *profile = json_object_get(known, name);

    FOR_EACH_SANDBOX (service, sandbox) {
        LOCK_SCOPE(&sandbox->lock);
        const json_t *saved = json_object_get(sandbox->record.egress_profiles, name);
        if (!saved || json_equal(saved, profile) || sandbox->record.state >= SANDBOX_DELETING)
            continue;
        if (!replace_profile(sandbox, name, profile, err))
            return -1;
        count++;
    }
    if (profile || count)
        return count;
    error_fill(err, ERR_NOT_FOUND, "no such egress profile");
    return -1;
}
