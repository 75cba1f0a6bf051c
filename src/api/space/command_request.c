#include <ctype.h>

#include "api/space/requests.h"
#include "base/utf8.h"

enum { ARGV_ITEMS_MAX = 4096, ARGV_BYTES_MAX = 262144, PATH_BYTES_MAX = 4096, USER_MAX = 64 };

static bool read_argv(const Fields *body, json_t **out, Error **err)
{
    json_t *argv = NULL;
    size_t total = 0;

    if (!field_array(body, "command", FIELD_REQUIRED, 1, ARGV_ITEMS_MAX, &argv, err))
        return false;
    for (size_t i = 0; i < json_array_size(argv); i++) {
        const json_t *word = json_array_get(argv, i);
        if (!json_is_string(word))
            return field_fail(body, "command", err, ERR_MALFORMED, "must hold only strings");
        if (json_string_has_nul(word))
            return field_fail(body, "command", err, ERR_INVALID, "has an item with a NUL");
        total += json_string_length(word);
    }
    if (total > ARGV_BYTES_MAX)
        return field_fail(body, "command", err, ERR_INVALID, "is over %d bytes in all",
                          ARGV_BYTES_MAX);
    *out = json_incref(argv);
    return true;
}

static bool read_plain_text(const Fields *in, const char *key, FieldNeed need, size_t max,
                            const char **out, Error **err)
{
    return field_text(in, key, need, 1, max, out, err) &&
           (!*out || !utf8_has_control(bytes_of_text(*out)) ||
            field_fail(in, key, err, ERR_INVALID, "must have no control characters"));
}

bool read_guest_path(const Fields *in, const char *key, FieldNeed need, const char **out,
                     Error **err)
{
    if (!read_plain_text(in, key, need, PATH_BYTES_MAX, out, err))
        return false;
    const char *path = *out;
    bool is_foreign = path && ((isalpha((unsigned char)path[0]) && path[1] == ':') ||
                               text_after(path, "//") || text_after(path, "\\\\"));
    return !is_foreign ||
           field_fail(in, key, err, ERR_INVALID, "must be a Linux path, with no drive or share");
}

bool read_guest_user(const Fields *in, const char **out, Error **err)
{
    return read_plain_text(in, "user", FIELD_OPTIONAL, USER_MAX, out, err);
}

static bool read_cwd(const Fields *body, char **out, Error **err)
{
    const char *path = NULL;
    bool is_valid = read_guest_path(body, "cwd", FIELD_OPTIONAL, &path, err);

    *out = xstrdup(path);
    return is_valid;
}

static bool read_user(const Fields *body, char **out, Error **err)
{
    const char *user = NULL;
    bool is_valid = read_guest_user(body, &user, err);

    *out = xstrdup(user);
    return is_valid;
}

static bool read_size(const Fields *body, const char *key, json_t **out, Error **err)
{
    int64_t cols = 0;
    int64_t rows = 0;
    Fields pty;

    if (!field_object(body, key, FIELD_OPTIONAL, &pty, err))
        return false;
    if (!pty.object)
        return true;
    if (!field_int(&pty, "cols", FIELD_REQUIRED, 1, UINT16_MAX, &cols, err) ||
        !field_int(&pty, "rows", FIELD_REQUIRED, 1, UINT16_MAX, &rows, err))
        return false;
    *out = json_pack("{si si}", "cols", (int)cols, "rows", (int)rows);
    return true;
}

bool read_command(const Fields *body, CommandRecord *out, Error **err)
{
    return read_argv(body, &out->argv, err) && read_cwd(body, &out->cwd, err) &&
           read_env(body, ENV_SHELL_NAMES, &out->env, err) && read_user(body, &out->user, err) &&
           field_duration(body, "timeout", FIELD_OPTIONAL, &out->timeout, err) &&
           field_bool(body, "stdin", FIELD_OPTIONAL, &out->wants_stdin, err) &&
           read_size(body, "pty", &out->pty, err);
}

bool read_terminal(const Fields *body, CommandRecord *out, Error **err)
{
    const json_t *command = field_get(body, "command");
    bool is_default = !command || (json_is_array(command) && !json_array_size(command));

    if ((!is_default && !read_argv(body, &out->argv, err)) || !read_cwd(body, &out->cwd, err) ||
        !read_env(body, ENV_SHELL_NAMES, &out->env, err) || !read_user(body, &out->user, err) ||
        !read_size(body, "size", &out->pty, err))
        return false;
    out->is_terminal = true;
    out->argv = out->argv ?: json_pack("[s]", "/bin/sh");
    out->pty = out->pty ?: json_pack("{si si}", "cols", 80, "rows", 24);
    return true;
}
