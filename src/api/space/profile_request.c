#include <string.h>

#include "api/space/network_request.h"
#include "api/space/requests.h"

#define EXEMPTIONS "tls_interception_exemptions"

enum { SETUP_MAX = 16 << 10 };

bool profile_name_is_valid(const char *name)
{
    size_t len = strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789-");
    return len && len <= PROFILE_NAME_MAX && !name[len];
}

static json_t *read_exact_destinations(const Fields *profile, const char *key, Error **err)
{
    AUTO_JSON json_t *destinations = read_destinations(profile, key, err);

    for (size_t i = 0; i < json_array_size(destinations); i++) {
        if (json_object_get(json_array_get(destinations, i), "wildcard_domain")) {
            field_fill_error(profile, key, err, ERR_INVALID, "takes no wildcard in a profile");
            return NULL;
        }
    }
    return TAKE(destinations);
}

static json_t *read_profile(const Fields *in, Error **err)
{
    static const char *const known[] = { "default", "allow", EXEMPTIONS, "env", "setup", NULL };
    AUTO_JSON json_t *env = NULL;
    const char *setup = NULL;
    bool is_default = false;

    if (!fields_strict(in, known, err) ||
        !field_bool(in, "default", FIELD_OPTIONAL, &is_default, err) ||
        !field_text(in, "setup", FIELD_OPTIONAL, 1, SETUP_MAX, &setup, err) ||
        !read_env(in, ENV_ANY_NAME, &env, err))
        return NULL;
    AUTO_JSON json_t *allow = read_exact_destinations(in, "allow", err);
    AUTO_JSON json_t *exempt = allow ? read_exact_destinations(in, EXEMPTIONS, err) : NULL;
    return json_pack("{sb sO sO sO* ss*}", "default", is_default, "allow", allow, EXEMPTIONS,
                     exempt, "env", env, "setup", setup);
}

json_t *read_profiles(const Fields *profiles, Error **err)
{
    AUTO_JSON json_t *checked = json_object();
    const char *name;
    json_t *value;
    Fields profile;

    if (json_object_size(profiles->object) > PROFILES_MAX) {
        error_fill(err, ERR_INVALID, "there are more than %d profiles", PROFILES_MAX);
        return NULL;
    }
    json_object_foreach (profiles->object, name, value) {
        if (!profile_name_is_valid(name)) {
            error_fill(err, ERR_INVALID,
                       "\"%.80s\" is no profile's name: 1 to %d of a-z, 0-9 and the hyphen", name,
                       PROFILE_NAME_MAX);
            return NULL;
        }
        if (!field_object(profiles, name, FIELD_REQUIRED, &profile, err) ||
            json_object_set_new(checked, name, read_profile(&profile, err)) < 0)
            return NULL;
    }
    return TAKE(checked);
}

json_t *read_profile_choice(const char *header, Error **err)
{
    AUTO_FREE char *copy = xstrdup(header);
    AUTO_JSON json_t *choice = json_object();
    bool is_valid = true;
    char *rest = NULL;

    for (char *word = strtok_r(copy, " \t", &rest); word && is_valid;
         word = strtok_r(NULL, " \t", &rest)) {
        is_valid = strchr("+-", *word) && profile_name_is_valid(word + 1) &&
                   !json_object_get(choice, word + 1);
        json_object_set_new(choice, word + 1, json_boolean(*word == '+'));
    }
    if (is_valid && json_object_size(choice))
        return TAKE(choice);
    error_fill(err, ERR_INVALID,
               "X-Space-Egress-Profiles must be names with + or - before each, such as "
               "\"+pip -apt\", and none twice");
    return NULL;
}
