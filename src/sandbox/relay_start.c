/* How a command is to run, as the guest is told. */
#include "sandbox/egress/inside.h"
#include "sandbox/relay.h"

static void add_variables(Buffer *out, json_t *variables)
{
    const char *key;
    json_t *value;

    json_object_foreach (variables, key, value) {
        buffer_printf(out, "%s=%s", key, json_string_value(value));
        buffer_add(out, "", 1);
    }
}

void relay_start(Sandbox *sandbox, Command *command)
{
    const CommandRecord *record = &command->record;
    const Template *template = template_by_digest(sandbox->service->runtime->config.catalog,
                                                  sandbox->record.template_digest, NULL);
    const char *user = record->user ? record->user : template ? template->user : "";
    AUTO_BUFFER Buffer argv = { 0 };
    AUTO_BUFFER Buffer env = { 0 };
    AUTO_JSON json_t *for_egress = egress_environment(sandbox);

    for (size_t i = 0; i < json_array_size(record->argv); i++) {
        const json_t *word = json_array_get(record->argv, i);
        buffer_add(&argv, json_string_value(word), json_string_length(word) + 1);
    }
    add_variables(&env, template ? template->env : NULL);
    add_variables(&env, for_egress);
    add_variables(&env, sandbox->record.env);
    add_variables(&env, record->env);

    guest_link_send(sandbox->link, &(LinkMessage){
                                       .type = LINK_START,
                                       .process = (uint64_t)record->process,
                                       .offset = command->acknowledged,
                                       .time = (uint64_t)record->timeout,
                                       .user = bytes_of_text(user),
                                       .cwd = bytes_of_text(record->cwd ? record->cwd : ""),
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
