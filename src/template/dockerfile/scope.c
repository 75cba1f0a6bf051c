#include "template/dockerfile/scope.h"

#include <string.h>

#include "base/buffer.h"
#include "template/dockerfile/parse.h"

#define BLANKS " \t"

/* The link carries a command in one message. */
enum { CONFIG_MAX = 256 << 10, PORT_WORK = 32 };

void scope_free(Scope *scope)
{
    json_decref(TAKE(scope->arguments));
    json_decref(TAKE(scope->config));
}

json_t *scope_variables(const Scope *scope)
{
    json_t *variables = json_copy(scope->arguments);

    json_object_update(variables, json_object_get(scope->config, "env"));
    return variables;
}

static char *expand(Scope *scope, char escape, bool keeps_quotes, const char *text, Error **err)
{
    const Lexicon lexicon = { json_object_get(scope->config, "env"), escape, keeps_quotes,
                              scope->arguments, &scope->work };
    return words_expand(&lexicon, text, err);
}

char *scope_expand(Scope *scope, const char *text, Error **err)
{
    return expand(scope, scope->escape, false, text ? text : "", err);
}

char *scope_expand_heredoc(Scope *scope, const char *text, Error **err)
{
    return expand(scope, '\\', true, text, err);
}

char *path_clean(const char *path)
{
    AUTO_FREE char *copy = xstrdup(path);
    AUTO_BUFFER Buffer clean = { 0 };

    for (char *rest = copy, *part; (part = strsep(&rest, "/"));) {
        if (text_equal(part, "..")) {
            const char *slash = strrchr(buffer_text(&clean), '/');
            buffer_truncate(&clean, slash ? (size_t)(slash - buffer_text(&clean)) : 0);
        } else if (*part && !text_equal(part, ".")) {
            buffer_printf(&clean, "%s%s", clean.len ? "/" : "", part);
        }
    }
    return xstrdup(buffer_text(&clean));
}

char *scope_path(const Scope *scope, const char *path)
{
    const char *workdir = *path == '/' ? NULL : json_get_text(scope->config, "workdir");
    const char *user = scope->starts_at_home && *path != '/' ? scope_user(scope) : NULL;
    AUTO_FREE char *home =
        user ? xasprintf("%s/%s", text_equal(user, "root") ? "" : "/home", user) : NULL;
    AUTO_FREE char *joined = xasprintf("%s/%s", workdir ?: home ?: "", path);
    AUTO_FREE char *clean = path_clean(joined);

    return xasprintf("/%s", clean);
}

const char *scope_user(const Scope *scope)
{
    return json_get_bool(scope->config, "builds_as_root") ? "root"
                                                          : json_get_text(scope->config, "user");
}

json_t *scope_command(const Scope *scope, const json_t *list, const char *text)
{
    json_t *shell = json_object_get(scope->config, "shell");

    if (list)
        return json_deep_copy(list);
    json_t *argv = shell ? json_copy(shell) : json_pack("[ss]", "/bin/sh", "-c");
    json_array_append_new(argv, json_string(text));
    return argv;
}

static json_t *table_of(Scope *scope, const char *key)
{
    if (!json_object_get(scope->config, key))
        json_object_set_new(scope->config, key, json_object());
    return json_object_get(scope->config, key);
}

static bool add_pair(Scope *scope, const char *key, const char *value, json_t *pairs, Error **err)
{
    AUTO_FREE char *name = scope_expand(scope, key, err);
    AUTO_FREE char *text = name ? scope_expand(scope, value, err) : NULL;

    if (text && (!*name || strchr(name, '=')))
        return error_set(err, ERR_INVALID, "\"%s\" is no name", key);
    AUTO_JSON json_t *repaired = json_text(name);
    return text && json_object_set_new(pairs, json_string_value(repaired), json_text(text)) == 0;
}

/* All of a line's values see the variables as they were before it. */
static bool set_pairs(Scope *scope, const char *key, const char *text, Error **err)
{
    AUTO_JSON json_t *words = words_split(text, scope->escape);
    AUTO_JSON json_t *pairs = json_object();
    const char *first = json_string_value(json_array_get(words, 0));

    if (!strchr(first, '=')) {
        const char *rest = text + strlen(first);
        if (!*rest)
            return error_set(err, ERR_INVALID, "%s has no value", first);
        if (!add_pair(scope, first, rest + strspn(rest, BLANKS), pairs, err))
            return false;
        json_array_clear(words);
    }
    for (size_t i = 0; i < json_array_size(words); i++) {
        AUTO_FREE char *name = xstrdup(json_string_value(json_array_get(words, i)));
        char *sign = strchr(name, '=');
        if (!sign)
            return error_set(err, ERR_INVALID, "%s is not NAME=VALUE", name);
        *sign = '\0';
        if (!add_pair(scope, name, sign + 1, pairs, err))
            return false;
    }
    return json_object_update(table_of(scope, key), pairs) == 0;
}

static bool declare_arguments(Scope *scope, const char *text, Error **err)
{
    AUTO_JSON json_t *words = words_split(text, scope->escape);

    for (size_t i = 0; i < json_array_size(words); i++) {
        AUTO_FREE char *name = xstrdup(json_string_value(json_array_get(words, i)));
        char *preset = name;
        strsep(&preset, "=");
        json_t *value = json_object_get(scope->given, name);
        if (!value && !preset)
            value = json_object_get(scope->globals, name);
        if (value)
            json_object_set(scope->arguments, name, value);
        else if (preset && !add_pair(scope, name, preset, scope->arguments, err))
            return false;
    }
    return true;
}

static bool expose(Scope *scope, const char *word, Error **err)
{
    AUTO_FREE char *copy = xstrdup(word);
    char *protocol = copy;
    char *end = strsep(&protocol, "/");
    const char *start = strsep(&end, "-");
    uint64_t first;
    uint64_t last;

    const char *known = !protocol || strcasecmp(protocol, "tcp") == 0 ? "tcp"
                        : strcasecmp(protocol, "udp") == 0            ? "udp"
                        : strcasecmp(protocol, "sctp") == 0           ? "sctp"
                                                                      : NULL;
    if (!known || !parse_decimal(start, UINT16_MAX, &first) ||
        !parse_decimal(end ? end : start, UINT16_MAX, &last) || last < first)
        return error_set(err, ERR_INVALID, "%s is not PORT[-PORT][/PROTOCOL]", word);
    if (!words_spend(&scope->work, (last - first + 1) * PORT_WORK, err))
        return false;
    for (json_t *ports = table_of(scope, "exposed_ports"); first <= last; first++) {
        AUTO_FREE char *name = xasprintf("%d/%s", (int)first, known);
        json_object_set_new(ports, name, json_object());
    }
    return true;
}

static bool expose_all(Scope *scope, const char *text, Error **err)
{
    AUTO_FREE char *expanded = scope_expand(scope, text, err);
    AUTO_JSON json_t *words = expanded ? words_fields(expanded) : NULL;

    for (size_t i = 0; i < json_array_size(words); i++) {
        if (!expose(scope, json_string_value(json_array_get(words, i)), err))
            return false;
    }
    return words != NULL;
}

static bool add_volumes(Scope *scope, json_t *list, const char *text, Error **err)
{
    AUTO_JSON json_t *words = list ? json_incref(list) : words_fields(text);

    for (size_t i = 0; i < json_array_size(words); i++) {
        AUTO_FREE char *path =
            scope_expand(scope, json_string_value(json_array_get(words, i)), err);
        if (!path)
            return false;
        json_object_set_new(table_of(scope, "volumes"), path, json_object());
    }
    return true;
}

static bool set_healthcheck(Scope *scope, const json_t *instruction, Error **err)
{
    const char *text = json_get_text(instruction, "text");
    size_t len = strcspn(text, BLANKS);
    const char *command = text + len + strspn(text + len, BLANKS);
    AUTO_JSON json_t *test = dockerfile_list(command);

    if (strcasecmp(text, "NONE") == 0)
        return json_object_set_new(scope->config, "healthcheck",
                                   json_pack("{s[s]}", "test", "NONE")) == 0;
    if (len != strlen("CMD") || strncasecmp(text, "CMD", len) != 0 || !*command)
        return error_set(err, ERR_INVALID, "HEALTHCHECK takes NONE, or CMD and a command");
    if (test)
        json_array_insert_new(test, 0, json_string("CMD"));
    else
        test = json_pack("[ss]", "CMD-SHELL", command);
    json_t *check = json_pack("{sO}", "test", test);
    json_object_update(check, json_object_get(instruction, "flags"));
    return json_object_set_new(scope->config, "healthcheck", check) == 0;
}

static bool set_word(Scope *scope, const char *key, const char *text, Error **err)
{
    AUTO_FREE char *word = scope_expand(scope, text, err);

    if (!word)
        return false;
    if (!text_equal(key, "workdir"))
        return !strpbrk(word, BLANKS)
                   ? json_object_set_new(scope->config, key, json_text(word)) == 0
                   : error_set(err, ERR_INVALID, "\"%s\" is more than one word", word);
    AUTO_FREE char *path = scope_path(scope, word);
    return json_object_set_new(scope->config, key, json_text(path)) == 0;
}

static bool set_command(Scope *scope, const char *key, const json_t *list, const char *text)
{
    scope->has_own_cmd |= text_equal(key, "cmd");
    /* The base's CMD was meant for the base's ENTRYPOINT. */
    if (!scope->has_own_cmd)
        json_object_del(scope->config, "cmd");
    return json_object_set_new(scope->config, key, scope_command(scope, list, text)) == 0;
}

static bool apply(Scope *scope, const json_t *instruction, Error **err)
{
    const char *name = json_get_text(instruction, "name");
    const char *text = json_get_text(instruction, "text");
    json_t *list = json_object_get(instruction, "list");

    if (text_equal(name, "ARG"))
        return declare_arguments(scope, text, err);
    if (text_equal(name, "ENV") || text_equal(name, "LABEL"))
        return set_pairs(scope, *name == 'E' ? "env" : "labels", text, err);
    if (text_equal(name, "CMD") || text_equal(name, "ENTRYPOINT"))
        return set_command(scope, *name == 'C' ? "cmd" : "entrypoint", list, text);
    if (text_equal(name, "EXPOSE"))
        return expose_all(scope, text, err);
    if (text_equal(name, "VOLUME"))
        return add_volumes(scope, list, text, err);
    if (text_equal(name, "HEALTHCHECK"))
        return set_healthcheck(scope, instruction, err);
    if (text_equal(name, "MAINTAINER"))
        return json_object_set_new(table_of(scope, "labels"), "maintainer", json_string(text)) == 0;
    if (text_equal(name, "SHELL"))
        return json_array_size(list)
                   ? json_object_set(scope->config, "shell", list) == 0
                   : error_set(err, ERR_INVALID, "SHELL takes a list, such as [\"bash\", \"-c\"]");
    if (text_equal(name, "USER")) {
        json_object_del(scope->config, "builds_as_root");
        return set_word(scope, "user", text, err);
    }
    return set_word(scope, text_equal(name, "WORKDIR") ? "workdir" : "stop_signal", text, err);
}

bool scope_apply(Scope *scope, const json_t *instruction, Error **err)
{
    if (!apply(scope, instruction, err))
        return false;
    return json_dumpb(scope->config, NULL, 0, JSON_COMPACT) +
                   json_dumpb(scope->arguments, NULL, 0, JSON_COMPACT) <=
               CONFIG_MAX ||
           error_set(err, ERR_INVALID, "the variables, labels and ports come to more than %d KiB",
                     CONFIG_MAX >> 10);
}
