/* How a command is to run, as the guest is told. */
#include "sandbox/egress/inside.h"
#include "sandbox/relay.h"

#define USUAL_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

void relay_add_variables(Buffer *out, json_t *variables)
{
    const char *key;
    json_t *value;

    json_object_foreach (variables, key, value) {
        buffer_printf(out, "%s=%s", key, json_string_value(value));
        buffer_add(out, "", 1);
    }
}

void relay_add_words(Buffer *out, const json_t *words)
{
    for (size_t i = 0; i < json_array_size(words); i++) {
        const json_t *word = json_array_get(words, i);
        buffer_add(out, json_string_value(word), json_string_length(word) + 1);
    }
}

/* The guest starts a relative one at the user's home. */
static char *working_directory(const Template *template, const char *asked)
{
    const char *workdir = template ? template->workdir : NULL;

    if (asked && text_after(asked, "~/"))
        return xasprintf(".%s", asked + 1);
    if (!workdir || !asked || *asked == '/')
        return xstrdup(asked ?: workdir ?: "");
    return xasprintf("%s/%s", text_equal(workdir, "/") ? "" : workdir, asked);
}

json_t *relay_environment(Service *service, const Template *template, const SandboxRecord *record)
{
    json_t *variables = json_object();

    json_object_update(variables, template ? template->env : NULL);
    json_object_update_new(variables, egress_environment(service, record));
    json_object_update(variables, record->env);
    return variables;
}

/* Debian's profile replaces the PATH. It ends up after the given one. */
static json_t *keeping_path(const json_t *argv, json_t *variables)
{
    json_t *path = json_object_get(variables, "PATH");
    json_t *words = json_copy((json_t *)argv);
    size_t last = json_array_size(words) - 1;

    if (!path || text_equal(json_string_value(path), USUAL_PATH))
        return words;
    json_object_set(variables, "BERTH_PATH", path);
    json_array_set_new(words, last,
                       json_sprintf("PATH=$BERTH_PATH:$PATH; unset BERTH_PATH; %s",
                                    json_string_value(json_array_get(argv, last))));
    return words;
}

void relay_start(Sandbox *sandbox, Command *command)
{
    const CommandRecord *record = &command->record;
    const Template *template = template_by_digest(sandbox->service->runtime->config.catalog,
                                                  sandbox->record.template_digest, NULL);
    const char *user = record->user ? record->user : template ? template->user : "";
    AUTO_FREE char *cwd = working_directory(template, record->cwd);
    AUTO_BUFFER Buffer argv = { 0 };
    AUTO_BUFFER Buffer env = { 0 };
    AUTO_JSON json_t *variables = relay_environment(sandbox->service, template, &sandbox->record);

    json_object_update(variables, record->env);
    AUTO_JSON json_t *words =
        record->keeps_path ? keeping_path(record->argv, variables) : json_incref(record->argv);
    relay_add_words(&argv, words);
    relay_add_variables(&env, variables);

    guest_link_send(sandbox->link, &(LinkMessage){
                                       .type = LINK_START,
                                       .process = (uint64_t)record->process,
                                       .offset = command->acknowledged,
                                       .time = (uint64_t)record->timeout,
                                       .user = bytes_of_text(user),
                                       .cwd = bytes_of_text(cwd),
                                       .argv = buffer_bytes(&argv),
                                       .env = buffer_bytes(&env),
                                       .number = record->pty           ? LINK_INPUT_TERMINAL
                                                 : record->takes_input ? LINK_INPUT_PIPE
                                                                       : LINK_INPUT_NONE,
                                       .size = LINK_SIZE(json_get_int(record->pty, "cols"),
                                                         json_get_int(record->pty, "rows")),
                                   });
}

void relay_terminal(const Sandbox *sandbox, const Command *command)
{
    const CommandRecord *record = &command->record;

    if (sandbox->link && record->pty && (record->is_revoked || command->resized_to))
        guest_link_send(sandbox->link,
                        &(LinkMessage){ .type = LINK_TERMINAL,
                                        .process = (uint64_t)record->process,
                                        .size = record->is_revoked ? 0 : command->resized_to });
}
