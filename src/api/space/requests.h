/* Request bodies to typed records, before any default is applied. The records own their members,
 * and need freeing after a failure too. */
#pragma once

#include "api/fields.h"
#include "sandbox/records.h"
#include "sandbox/service.h"

/* sandbox_request.c */
bool read_create(const Fields *body, const ServiceSettings *settings, SandboxRecord *sandbox,
                 OperationRecord *how, Error **err);
/* Two parts of that: `runtime`; and the resources, the idle policy and the network policy. */
bool read_runtime(const Fields *body, char **out, Error **err);
bool read_sandbox_options(const Fields *body, const ServiceSettings *settings,
                          SandboxRecord *sandbox, Error **err);
bool read_update(const Fields *body, const ServiceSettings *settings, OperationRecord *out,
                 Error **err);
bool read_checkpoint(const Fields *body, OperationRecord *out, Error **err);
bool read_rollback(const Fields *body, OperationRecord *out, Error **err);
bool read_fork(const Fields *body, OperationRecord *out, int64_t *count, Error **err);

/* command_request.c */
bool read_command(const Fields *body, CommandRecord *out, Error **err);
bool read_terminal(const Fields *body, CommandRecord *out, Error **err);
/* These two borrow, and *out starts as NULL. */
bool read_guest_path(const Fields *in, const char *key, FieldNeed need, const char **out,
                     Error **err);
bool read_guest_user(const Fields *in, const char **out, Error **err);

/* map_request.c. An omitted map leaves *out as it was. */
typedef enum { ENV_ANY_NAME, ENV_SHELL_NAMES } EnvNames;
bool read_env(const Fields *body, EnvNames names, json_t **out, Error **err);
/* Another map with the limits of `env`. */
bool read_variables(const Fields *body, const char *key, json_t **out, Error **err);
bool read_metadata(const Fields *body, json_t **out, Error **err);

/* policy_request.c. An omitted policy leaves *out as it was. */
bool read_whole_seconds(const Fields *in, const char *key, FieldNeed need, int64_t *out,
                        Error **err);
/* From `idle_timeout` and `idle_action`. */
bool read_idle_timeout(const Fields *body, json_t **out, Error **err);
bool read_lifecycle(const Fields *policy, json_t **out, Error **err);
