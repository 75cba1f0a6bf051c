/* What a stage's instructions mean, apart from their effect on files. No I/O.
 *
 * A configuration is the part of a manifest that a later stage inherits:
 *   {"user", "env": {}, "workdir"?, "entrypoint"?: [], "cmd"?: [], "shell"?: [], "labels"?: {},
 *    "exposed_ports"?: {}, "volumes"?: {}, "healthcheck"?: {}, "stop_signal"?, "builds_as_root"?}
 */
#pragma once

#include "template/dockerfile/words.h"

typedef struct {
    char escape;
    const json_t *given;   /* the build's arguments */
    const json_t *globals; /* those of the ARGs before the first FROM; NULL among these */
    json_t *arguments;     /* declared so far */
    json_t *config;
    bool has_own_cmd;
    bool starts_at_home; /* without a WORKDIR, and not at the root */
    size_t work;         /* see words_spend */
} Scope;

void scope_free(Scope *scope);
#define AUTO_SCOPE __attribute__((cleanup(scope_free)))

/* The arguments, and over them the environment. */
json_t *scope_variables(const Scope *scope);
/* As words_expand. NULL gives "". */
char *scope_expand(Scope *scope, const char *text, Error **err);
char *scope_expand_heredoc(Scope *scope, const char *text, Error **err);
/* Absolute and without dots, by the working directory. The caller frees. */
char *scope_path(const Scope *scope, const char *path);
const char *scope_user(const Scope *scope);
/* Of RUN, CMD or ENTRYPOINT. */
json_t *scope_command(const Scope *scope, const json_t *list, const char *text);
/* Any instruction but FROM, RUN, COPY and ADD. */
bool scope_apply(Scope *scope, const json_t *instruction, Error **err);

/* Without empty and "." parts, with ".." applied, and with no slash at either end. The caller
 * frees. */
char *path_clean(const char *path);
