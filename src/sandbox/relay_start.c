/* How a command is to run, as the guest is told. */
#include "sandbox/egress/inside.h"
#include "sandbox/relay.h"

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

    if (!workdir || !asked || *asked == '/')
        return xstrdup(asked ?: workdir ?: "");
    return xasprintf("%s/%s", text_equal(workdir, "/") ? "" : workdir, asked);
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
    AUTO_JSON json_t *for_egress = egress_environment(sandbox->service, &sandbox->record);

    relay_add_words(&argv, record->argv);
    relay_add_variables(&env, template ? template->env : NULL);
    relay_add_variables(&env, for_egress);
    relay_add_variables(&env, sandbox->record.env);
    relay_add_variables(&env, record->env);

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
