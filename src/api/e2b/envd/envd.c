#include "api/e2b/envd/envd.h"

#include <string.h>

#include "api/failure.h"
#include "base/utf8.h"

#define PROCESS "/process.Process/"
#define FILES "/filesystem.Filesystem/"

enum { USER_MAX = 64 };

static const struct {
    const char *path;
    EnvdHandler *handler;
    bool streams;
} methods[] = {
    { PROCESS "Start", envd_start, true },
    { PROCESS "Connect", envd_connect, true },
    { PROCESS "StreamInput", envd_stream_input, true },
    { PROCESS "List", envd_list, false },
    { PROCESS "SendInput", envd_send_input, false },
    { PROCESS "CloseStdin", envd_close_stdin, false },
    { PROCESS "SendSignal", envd_signal, false },
    { PROCESS "Update", envd_resize, false },
    { FILES "Stat", envd_stat, false },
    { FILES "ListDir", envd_list_directory, false },
    { FILES "MakeDir", envd_make_directory, false },
    { FILES "Move", envd_move, false },
    { FILES "Remove", envd_remove, false },
    { FILES "WatchDir", envd_watch, true },
    { FILES "CreateWatcher", envd_create_watcher, false },
    { FILES "GetWatcherEvents", envd_read_watcher, false },
    { FILES "RemoveWatcher", envd_remove_watcher, false },
};

static bool is_method(const char *path)
{
    return text_after(path, PROCESS) || text_after(path, FILES);
}

bool envd_has_path(const char *path)
{
    return is_method(path) || text_equal(path, "/files") || text_equal(path, "/health");
}

static bool pass_over(const void *record, void *context)
{
    (void)record;
    (void)context;
    return false;
}

static bool tell_health(const Envd *envd, bool is_trusted, Error **err)
{
    const SandboxRecord *sandbox = envd->sandbox;

    if (e2b_state(sandbox) == E2B_RUNNING)
        return api_reply_empty(envd->call);
    if (!is_trusted)
        return error_set(err, ERR_UNAVAILABLE, "The sandbox was not found running: it is paused");
    return processes_list(envd->service, sandbox->org_id, sandbox->id, (Id){ 0 }, pass_over, NULL,
                          err) &&
           api_reply_empty(envd->call);
}

static bool dispatch(Envd *envd, bool is_trusted, Error **err)
{
    const char *path = http_path(envd->call->http);
    const char *method = http_method(envd->call->http);
    bool is_post = text_equal(method, "POST");
    bool is_get = text_equal(method, "GET") || text_equal(method, "HEAD");

    if (envd->user &&
        (strlen(envd->user) > USER_MAX || utf8_has_control(bytes_of_text(envd->user))))
        return error_set(err, ERR_UNAUTHORIZED, "that is no user's name");
    if (text_equal(path, "/health"))
        return tell_health(envd, is_trusted, err);
    if (text_equal(path, "/files") && (is_get || is_post))
        return (is_post ? envd_upload : envd_download)(envd, err);
    for (size_t i = 0; is_post && i < COUNT_OF(methods); i++) {
        if (text_equal(path, methods[i].path))
            return (methods[i].streams ? connect_stream : connect_unary)(envd, methods[i].handler,
                                                                         err);
    }
    return error_set(err, ERR_METHOD, "Berth does not have envd's %s %.128s", method, path);
}

static char *user_of(const ApiCall *call)
{
    AUTO_FREE char *user = text_equal(http_path(call->http), "/files")
                               ? xstrdup(api_query(call, "username"))
                               : e2b_basic_user(call->http);
    return user && *user ? TAKE(user) : NULL;
}

bool envd_serve(ApiCall *call, const SandboxRecord *sandbox, bool is_trusted, Error **err)
{
    Envd envd = { call, call->context, sandbox, .user = user_of(call) };
    bool is_served = dispatch(&envd, is_trusted, err);

    free(envd.user);
    buffer_free(&envd.received);
    return is_served;
}

bool envd_reply_failure(ApiCall *call, const Error *error)
{
    int status;

    if (is_method(http_path(call->http))) {
        json_t *body = connect_error(error, &status);
        return api_reply(call, status, body);
    }
    status = text_after(error->text, LINK_NO_USER) ? 401
             : error->kind == ERR_PRECONDITION     ? 507
                                                   : api_failure_status(error, API_E2B);
    api_failure_reply(call, status, API_E2B, error);
    return true;
}
