#include "agent/command.h"

#include <limits.h>
#include <string.h>

#define DEFAULT_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

static bool is_string_list(Bytes list)
{
    return !list.len || list.data[list.len - 1] == '\0';
}

/* A NULL-terminated array that points into the list. */
static char **split(const Buffer *list, size_t *count)
{
    char *text = (char *)list->data;

    *count = 0;
    for (size_t at = 0; at < list->len; at += strlen(text + at) + 1)
        ++*count;
    char **strings = xcalloc(*count + 1, sizeof *strings);
    for (size_t at = 0, i = 0; i < *count; at += strlen(text + at) + 1)
        strings[i++] = text + at;
    return strings;
}

static void add_variable(Buffer *env, const char *assignment, const char *value)
{
    buffer_add_text(env, assignment);
    buffer_add(env, value, strlen(value) + 1);
}

static int compare_names(const char *a, const char *b)
{
    size_t a_len = strcspn(a, "=");
    size_t b_len = strcspn(b, "=");
    int order = memcmp(a, b, MIN_OF(a_len, b_len));

    return order ? order : (a_len > b_len) - (a_len < b_len);
}

/* The entries lie in one buffer, so a higher address is a later entry. */
static int compare_entries(const void *left, const void *right)
{
    const char *a = *(char *const *)left;
    const char *b = *(char *const *)right;
    int order = compare_names(a, b);

    return order ? order : (a > b) - (a < b);
}

static void keep_last_of_each_name(char **env, size_t count)
{
    size_t kept = 0;

    qsort(env, count, sizeof *env, compare_entries);
    for (size_t i = 0; i < count; i++) {
        if (i + 1 == count || compare_names(env[i], env[i + 1]) != 0)
            env[kept++] = env[i];
    }
    env[kept] = NULL;
}

static bool prepare_env(Command *command, const LinkMessage *start, const Account *account,
                        Error **err)
{
    size_t count;

    add_variable(&command->env_text, "HOME=", account->home);
    add_variable(&command->env_text, "LANG=", "C.UTF-8");
    add_variable(&command->env_text, "LOGNAME=", account->name);
    add_variable(&command->env_text, "PATH=", DEFAULT_PATH);
    add_variable(&command->env_text, "SHELL=", account->shell);
    add_variable(&command->env_text, "USER=", account->name);
    if (start->number == LINK_INPUT_TERMINAL)
        add_variable(&command->env_text, "TERM=", "xterm-256color");
    buffer_add(&command->env_text, start->env.data, start->env.len);
    command->env = split(&command->env_text, &count);
    keep_last_of_each_name(command->env, count);

    for (char **entry = command->env; *entry; entry++) {
        if (**entry == '=' || !strchr(*entry, '='))
            return error_set(err, ERR_INVALID, "an environment entry is not KEY=VALUE");
        if (text_after(*entry, "PATH="))
            command->path = text_after(*entry, "PATH=");
    }
    return true;
}

bool command_prepare(const LinkMessage *start, const Account *account, Command *out, Error **err)
{
    Command command = { 0 };
    Bytes cwd = start->cwd.len ? start->cwd : bytes_of_text("");
    size_t count;

    if (!is_string_list(start->argv) || !is_string_list(start->env))
        return error_set(err, ERR_INVALID, "the arguments or the environment lack a final NUL");
    if (!start->argv.len || !start->argv.data[0])
        return error_set(err, ERR_INVALID, "the command is empty");
    if (cwd.len > PATH_MAX || memchr(cwd.data, 0, cwd.len))
        return error_set(err, ERR_INVALID, "the working directory is too long or holds a NUL");
    if (!prepare_env(&command, start, account, err)) {
        command_free(&command);
        return false;
    }
    buffer_add(&command.argv_text, start->argv.data, start->argv.len);
    command.argv = split(&command.argv_text, &count);
    command.cwd = xstrndup((const char *)cwd.data, cwd.len);
    *out = command;
    return true;
}

void command_free(Command *command)
{
    free(command->argv);
    free(command->env);
    free(command->cwd);
    buffer_free(&command->argv_text);
    buffer_free(&command->env_text);
    *command = (Command){ 0 };
}
