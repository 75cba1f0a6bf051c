/* envd, the daemon that E2B has in each sandbox, played on the host: its calls become Berth's own
 * commands and file calls. */
#pragma once

#include "api/e2b/inside.h"
#include "sandbox/commands.h"
#include "sandbox/files.h"

typedef struct {
    ApiCall *call;
    Service *service;
    const SandboxRecord *sandbox;
    char *user; /* NULL takes the template's */
    Fields request;

    /* Of a stream. */
    Buffer received;
    int64_t timeout; /* 0 for none */
    int64_t deadline;
    int64_t keep_alive;
    int64_t quiet_since;
    int64_t looked_at;
} Envd;

typedef bool EnvdHandler(Envd *envd, Error **err);

/* envd.c */

bool envd_has_path(const char *path);
/* A caller who is not trusted has asked only for /health, which then wakes nothing. */
bool envd_serve(ApiCall *call, const SandboxRecord *sandbox, bool is_trusted, Error **err);
/* In the words of that path. */
bool envd_reply_failure(ApiCall *call, const Error *error);

/* connect.c: the Connect protocol, in JSON. */

bool connect_unary(Envd *envd, EnvdHandler *handler, Error **err);
/* It reads the first message. Whatever the handler fails with ends the stream. */
bool connect_stream(Envd *envd, EnvdHandler *handler, Error **err);
/* {"code", "message"} */
json_t *connect_error(const Error *error, int *status);
/* Puts the client's next message into envd->request, whose object is NULL at the end. */
bool connect_receive(Envd *envd, Error **err);
/* These buffer, and are false once the client has gone. The second takes the message. */
bool connect_send_text(Envd *envd, Bytes message);
bool connect_send(Envd *envd, json_t *message);
/* When there is nothing to send: flushes, keeps the stream alive with that text, and fails once it
 * should end. */
bool connect_pause(Envd *envd, const char *keep_alive, Error **err);
/* Whether Connect-Timeout-Ms still leaves time. */
bool connect_is_in_time(const Envd *envd, Error **err);
/* Always false. */
bool connect_time_out(Error **err);

/* processes.c */
EnvdHandler envd_list, envd_send_input, envd_stream_input, envd_close_stdin, envd_signal,
    envd_resize;
/* By the `process` in there. With `or_ended`, also one that has just exited. */
bool envd_find_process(const Envd *envd, const Fields *in, bool or_ended, CommandRecord *out,
                       Error **err);
/* The request's `pty`, as a command has it. */
bool envd_read_size(const Envd *envd, json_t **out, Error **err);

/* process_stream.c */
EnvdHandler envd_start, envd_connect;

/* filesystem.c */
EnvdHandler envd_stat, envd_list_directory, envd_make_directory, envd_move, envd_remove;
/* Makes the path what a file call takes, and gives the access that goes with it. */
FileAccess envd_access(const Envd *envd, const char **path);
bool envd_read_path(const Envd *envd, const char *key, const char **out, Error **err);
/* The entry that a FILE_STAT or a change gives. */
json_t *envd_entry(const Envd *envd, FileRequest request, Error **err);
/* NULL if there are none. */
json_t *envd_labels_view(Bytes labels);

/* watch.c */
EnvdHandler envd_watch, envd_create_watcher, envd_read_watcher, envd_remove_watcher;

/* transfer.c */
EnvdHandler envd_download, envd_upload;
