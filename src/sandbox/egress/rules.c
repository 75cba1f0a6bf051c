/* The rules that reach beyond one sandbox: ceilings and profiles. */
#include <string.h>

#include "sandbox/egress/inside.h"

bool egress_load_ceilings(Service *service, Error **err)
{
    AUTO_JSON json_t *rows = db_query(service->db, err, "SELECT org_id, doc FROM egress_ceilings");
    const json_t *row;
    size_t index;

    if (!rows)
        return false;
    LOCK_SCOPE(&service->egress->lock);
    json_object_clear(service->egress->ceilings);
    json_array_foreach (rows, index, row)
        json_object_set(service->egress->ceilings, json_get_text(row, "org_id"),
                        json_object_get(row, "doc"));
    return true;
}

json_t *egress_ceiling_get(Service *service, Id org_id, Error **err)
{
    LOCK_SCOPE(&service->egress->lock);
    json_t *rules = json_object_get(service->egress->ceilings, org_id.text);

    if (!rules)
        error_fill(err, ERR_NOT_FOUND, "the organization has no egress ceiling");
    return json_incref(rules);
}

/* Of one organization, or with no id of all. */
static bool follow_ceilings(Service *service, Id org_id, Error **err)
{
    LOCK_SCOPE(&service->egress->change_lock);

    if (!egress_load_ceilings(service, err))
        return false;
    FOR_EACH_SANDBOX (service, sandbox) {
        LOCK_SCOPE(&sandbox->lock);
        if (!id_is_set(org_id) || id_equal(sandbox_record_owner(&sandbox->record), org_id))
            egress_refresh(sandbox);
    }
    return true;
}

int64_t egress_tell_all(Service *service, const char *kind, const char *what, Error **err)
{
    const Membership *membership = service->membership;
    AUTO_JSON json_t *change = json_pack("{so}", kind, json_text(what));
    int64_t here = egress_heed(service, change, err);
    int64_t elsewhere =
        here >= 0 && membership ? membership->tell(membership->context, change, err) : 0;

    return here < 0 || elsewhere < 0 ? -1 : here + elsewhere;
}

bool egress_ceiling_set(Service *service, Id org_id, json_t *rules, Error **err)
{
    return (rules ? db_run(service->db, err,
                           "INSERT INTO egress_ceilings (org_id, doc) VALUES (?1, ?2) "
                           "ON CONFLICT (org_id) DO UPDATE SET doc = ?2",
                           DB_ID(org_id), DB_JSON(rules))
                  : db_run(service->db, err, "DELETE FROM egress_ceilings WHERE org_id = ?",
                           DB_ID(org_id))) &&
           egress_tell_all(service, "ceiling", org_id.text, err) >= 0;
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

static int64_t follow_profile(Service *service, const char *name, Error **err)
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
        if (!saved || json_equal(saved, profile) || sandbox->record.state >= SANDBOX_DELETING ||
            sandbox->has_left)
            continue;
        if (!replace_profile(sandbox, name, profile, err))
            return -1;
        count++;
    }
    return count;
}

int64_t egress_profile_apply(Service *service, const char *name, Error **err)
{
    int64_t count =
        strlen(name) < DB_NOTIFICATION_MAX / 8 ? egress_tell_all(service, "profile", name, err) : 0;
    AUTO_JSON json_t *known = egress_profiles(service);

    if (count || json_object_get(known, name))
        return count;
    error_fill(err, ERR_NOT_FOUND, "no such egress profile");
    return -1;
}

int64_t egress_heed(Service *service, const json_t *change, Error **err)
{
    if (json_get_text(change, "profile"))
        return follow_profile(service, json_get_text(change, "profile"), err);
    if (!json_get_text(change, "credential"))
        return follow_ceilings(service, json_get_id(change, "ceiling"), err) ? 0 : -1;
    values_spread(service, json_get_id(change, "credential"));
    return 0;
}
