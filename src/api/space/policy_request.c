/* The idle policy. */
#include "api/space/requests.h"
#include "base/bytes.h"
#include "sandbox/policy.h"

enum { CONDITION_SETS_MAX = 100, SET_NAME_MAX = 128 };

bool read_whole_seconds(const Fields *in, const char *key, FieldNeed need, int64_t *out,
                        Error **err)
{
    if (!field_duration(in, key, need, out, err))
        return false;
    return (*out % SECOND == 0 && *out / SECOND <= UINT32_MAX) ||
           field_fail(in, key, err, ERR_INVALID, "must be whole seconds, below 2^32");
}

bool read_idle_timeout(const Fields *body, json_t **out, Error **err)
{
    static const char *const actions[] = { "suspend", "delete", NULL };
    int64_t timeout = 0;
    int action = -1;
    Policy policy;

    if (!read_whole_seconds(body, "idle_timeout", FIELD_OPTIONAL, &timeout, err) ||
        !field_enum(body, "idle_action", FIELD_OPTIONAL, actions, &action, err))
        return false;
    if (!timeout)
        return action < 0 ||
               field_fail(body, "idle_action", err, ERR_INVALID, "needs idle_timeout");
    if (field_get(body, "auto_lifecycle"))
        return field_fail(body, "idle_timeout", err, ERR_INVALID, "cannot go with auto_lifecycle");
    policy_of_timeout(timeout, action == 1 ? ACTION_DELETE : ACTION_SUSPEND, &policy);
    policy.rests_by_default = action < 0;
    *out = policy_to_json(&policy);
    return true;
}

static bool read_wake(const Fields *in, Policy *policy, Error **err)
{
    json_t *triggers = NULL;
    Fields wake;

    if (!field_object(in, "wake", FIELD_OPTIONAL, &wake, err) ||
        !field_array(&wake, "on", FIELD_OPTIONAL, 0, 16, &triggers, err))
        return false;
    for (size_t i = 0; i < json_array_size(triggers); i++) {
        const json_t *trigger = json_array_get(triggers, i);
        const char *name = json_is_string(trigger) && !json_string_has_nul(trigger)
                               ? json_string_value(trigger)
                               : NULL;
        if (text_equal(name, "access"))
            policy->wakes_on_access = true;
        else if (text_equal(name, "command"))
            policy->wakes_on_command = true;
        else
            return field_fail(&wake, "on", err, ERR_MALFORMED, "takes only access and command");
    }
    return true;
}

/* Fills the stage's activity and extension. */
static bool read_condition_set(const Fields *sets, const char *name, Stage *stage, Error **err)
{
    static const char *const kinds[] = { "inactivity", "guest_activity", NULL };
    static const char *const sources[] = { "access", "command", NULL };
    const char *extension = "max_guest_idle_extension";
    int kind = 0;
    int source = 0;
    Fields set;

    if (!field_object(sets, name, FIELD_REQUIRED, &set, err) ||
        !field_enum(&set, "kind", FIELD_REQUIRED, kinds, &kind, err))
        return false;
    const char *misplaced = kind == 0 ? extension : "activity_source";
    if (field_get(&set, misplaced))
        return field_fail(&set, misplaced, err, ERR_INVALID, "does not go with this kind");
    if (kind == 1) {
        stage->activity = ACTIVITY_GUEST;
        return field_duration(&set, extension, FIELD_OPTIONAL, &stage->extension, err);
    }
    if (!field_enum(&set, "activity_source", FIELD_REQUIRED, sources, &source, err))
        return false;
    stage->activity = source == 0 ? ACTIVITY_ACCESS : ACTIVITY_COMMAND;
    return true;
}

static bool read_condition_sets(const Fields *in, Fields *sets, Error **err)
{
    const char *name;
    json_t *set;

    if (!field_object(in, "condition_sets", FIELD_OPTIONAL, sets, err))
        return false;
    if (json_object_size(sets->object) > CONDITION_SETS_MAX)
        return field_fail(in, "condition_sets", err, ERR_INVALID, "has more than %d entries",
                          CONDITION_SETS_MAX);
    json_object_foreach (sets->object, name, set) {
        Stage unused;
        if (!read_condition_set(sets, name, &unused, err))
            return false;
    }
    return true;
}

static bool read_stage(const Fields *in, const Fields *sets, Stage *stage, const char **set_name,
                       Error **err)
{
    static const char *const actions[] = { "pause", "suspend", "stop", "delete", NULL };
    int action = 0;

    *stage = (Stage){ 0 };
    if (!field_text(in, "condition_set", FIELD_REQUIRED, 1, SET_NAME_MAX, set_name, err) ||
        !field_duration(in, "at", FIELD_REQUIRED, &stage->after, err) ||
        !field_enum(in, "action", FIELD_REQUIRED, actions, &action, err))
        return false;
    stage->action = (Action)name_index(action_names, actions[action]);
    if (!field_get(sets, *set_name))
        return field_fail(in, "condition_set", err, ERR_INVALID, "names no declared set");
    return read_condition_set(sets, *set_name, stage, err);
}

static bool check_order(const Fields *in, const Stage *earlier, const Stage *stage, Error **err)
{
    if (stage->after <= earlier->after)
        return field_fail(in, "at", err, ERR_INVALID, "must be later than in the set's last stage");
    return policy_strength(stage->action) >= policy_strength(earlier->action) ||
           field_fail(in, "action", err, ERR_INVALID, "is weaker than in the set's last stage");
}

bool read_lifecycle(const Fields *policy, json_t **out, Error **err)
{
    const char *set_names[POLICY_STAGES_MAX] = { 0 };
    json_t *stages = NULL;
    Policy read = { 0 };
    Fields sets;

    if (!policy->object)
        return true;
    if (!read_wake(policy, &read, err) || !read_condition_sets(policy, &sets, err) ||
        !field_array(policy, "stages", FIELD_OPTIONAL, 0, POLICY_STAGES_MAX, &stages, err))
        return false;
    read.stage_count = json_array_size(stages);
    for (size_t i = 0; i < read.stage_count; i++) {
        Fields stage;
        if (!field_item(policy, "stages", i, &stage, err) ||
            !read_stage(&stage, &sets, &read.stages[i], &set_names[i], err))
            return false;
        for (size_t j = 0; j < i; j++) {
            if (text_equal(set_names[j], set_names[i]) &&
                !check_order(&stage, &read.stages[j], &read.stages[i], err))
                return false;
        }
    }
    *out = policy_to_json(&read);
    return true;
}
