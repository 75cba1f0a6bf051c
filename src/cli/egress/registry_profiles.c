/* From the tools' answers to profiles. */
#include <curl/curl.h>
#include <string.h>

#include "base/buffer.h"
#include "base/log.h"
#include "cli/egress/registries.h"
#include "gateway/destination.h"

static char *url_part(CURLU *url, CURLUPart part, unsigned flags)
{
    char *value = NULL;

    curl_url_get(url, part, &value, flags);
    char *copy = xstrdup(value);
    curl_free(value);
    return copy;
}

/* {"url", "host", "destination"}, or NULL for what no guest could use. A login is left out. */
static json_t *read_url(const char *tool, const char *text)
{
    CURLU *url = curl_url();
    bool is_read = url && (text_after(text, "http://") || text_after(text, "https://")) &&
                   curl_url_set(url, CURLUPART_URL, text, 0) == CURLUE_OK;
    AUTO_FREE char *user = is_read ? url_part(url, CURLUPART_USER, 0) : NULL;
    AUTO_DESTINATION Destination destination = { 0 };

    curl_url_set(url, CURLUPART_USER, NULL, 0);
    curl_url_set(url, CURLUPART_PASSWORD, NULL, 0);
    AUTO_FREE char *bare = is_read ? url_part(url, CURLUPART_URL, 0) : NULL;
    AUTO_FREE char *host = is_read ? url_part(url, CURLUPART_HOST, 0) : NULL;
    AUTO_FREE char *port = is_read ? url_part(url, CURLUPART_PORT, CURLU_DEFAULT_PORT) : NULL;
    AUTO_FREE char *both = host && port ? xasprintf("%s:%s", host, port) : NULL;
    curl_url_cleanup(url);

    if (!bare || !both || !destination_parse(both, &destination, NULL) ||
        strpbrk(bare, "'|&\\") != NULL) {
        if (host)
            log_warning("the egress profile %s leaves out %s, which no rule can name", tool, host);
        return NULL;
    }
    if (user)
        log_warning("the egress profile %s leaves out the login for %s; a credential rule can "
                    "add it",
                    tool, host);
    for (size_t len = strlen(bare); bare[len - 1] == '/';)
        bare[--len] = '\0';
    return json_pack("{ss ss so}", "url", bare, "host", host, "destination",
                     destination_to_json(&destination));
}

/* The tool's lines, each as read_url gives it, with "is_site" and "role". */
static json_t *answers_of(const char *tool, const char *lines)
{
    AUTO_FREE char *copy = xstrdup(lines);
    json_t *answers = json_array();

    for (char *rest = copy, *line; (line = strsep(&rest, "\n"));) {
        const char *name = strsep(&line, " ");
        const char *origin = strsep(&line, " ");
        const char *role = strsep(&line, " ");
        json_t *answer = line && text_equal(name, tool) ? read_url(tool, line) : NULL;
        json_object_set_new(answer, "is_site", json_boolean(text_equal(origin, "site")));
        json_object_set_new(answer, "role", json_text(role));
        json_array_append_new(answers, answer);
    }
    return answers;
}

static const json_t *find_role(const json_t *answers, const char *role)
{
    for (size_t i = 0; i < json_array_size(answers); i++) {
        if (text_equal(json_get_text(json_array_get(answers, i), "role"), role))
            return json_array_get(answers, i);
    }
    return NULL;
}

static void allow(json_t *profile, const json_t *answer)
{
    json_t *allowed = json_object_get(profile, "allow");
    json_t *destination = json_object_get(answer, "destination");

    for (size_t i = 0; i < json_array_size(allowed); i++) {
        if (json_equal(json_array_get(allowed, i), destination))
            return;
    }
    json_array_append(allowed, destination);
}

/* As a list with spaces between. */
static void add_to_variable(json_t *profile, const char *name, const char *word)
{
    json_t *env = json_object_get(profile, "env");
    const char *before = json_get_text(env, name);

    json_object_set_new(env, name,
                        json_sprintf("%s%s%s", before ? before : "", before ? " " : "", word));
}

/* A guest's tool needs to be told only what differs from its default. */
static json_t *profile_by_variables(const char *tool, const char *on_host, const char *in_template)
{
    static const char *const variables[][4] = {
        { "pip", "index", "PIP_INDEX_URL", "url" },
        { "pip", "extra", "PIP_EXTRA_INDEX_URL", "url" },
        { "pip", "trusted", "PIP_TRUSTED_HOST", "host" },
        { "npm", "index", "NPM_CONFIG_REGISTRY", "url" },
    };
    AUTO_JSON json_t *hosts = answers_of(tool, on_host);
    AUTO_JSON json_t *answers =
        json_array_size(hosts) ? json_incref(hosts) : answers_of(tool, in_template);
    json_t *profile = json_pack("{s[] s{}}", "allow", "env");
    const json_t *answer;
    size_t index;

    json_array_foreach (answers, index, answer) {
        const char *role = json_get_text(answer, "role");
        if (!text_equal(role, "trusted"))
            allow(profile, answer);
        for (size_t i = 0; json_get_bool(answer, "is_site") && i < COUNT_OF(variables); i++) {
            if (text_equal(variables[i][0], tool) && text_equal(variables[i][1], role))
                add_to_variable(profile, variables[i][2], json_get_text(answer, variables[i][3]));
        }
    }
    return profile;
}

/* No variable reaches apt through sudo, so its sources are edited. */
static json_t *profile_for_apt(const char *on_host, const char *in_template)
{
    static const char *const roles[] = { "index", "security" };
    AUTO_JSON json_t *mirrors = answers_of("apt", on_host);
    AUTO_JSON json_t *defaults = answers_of("apt", in_template);
    AUTO_BUFFER Buffer edits = { 0 };
    json_t *profile = json_pack("{s[]}", "allow");

    for (size_t i = 0; i < COUNT_OF(roles); i++) {
        const json_t *mirror = find_role(mirrors, roles[i]);
        const json_t *usual = find_role(defaults, roles[i]);
        const char *from = json_get_text(usual, "url");
        const char *to = json_get_text(mirror, "url");
        allow(profile, mirror ? mirror : usual);
        if (from && to && !text_equal(from, to))
            buffer_printf(&edits, " -e 's|%s/\\?\\( \\+\\)|%s\\1|' -e 's|%s/\\?$|%s|'", from, to,
                          from, to);
    }
    if (edits.len)
        json_object_set_new(profile, "setup",
                            json_sprintf("[ ! -d /etc/apt ] || find /etc/apt -path "
                                         "'/etc/apt/sources.list*' -type f -exec sed -i%s {} +",
                                         buffer_text(&edits)));
    return profile;
}

json_t *registries_to_profiles(const char *on_host, const char *in_template)
{
    json_t *profiles = json_pack("{so so so}", "apt", profile_for_apt(on_host, in_template), "npm",
                                 profile_by_variables("npm", on_host, in_template), "pip",
                                 profile_by_variables("pip", on_host, in_template));
    const char *name;
    json_t *profile;
    void *next;

    json_object_foreach_safe (profiles, next, name, profile) {
        if (!json_array_size(json_object_get(profile, "allow")))
            json_object_del(profiles, name);
    }
    return profiles;
}
