#include "gateway/gateway.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>

#include "base/file.h"
#include "base/log.h"
#include "base/thread.h"
#include "gateway/control.h"
#include "http/certificate.h"

#define PATIENCE (15 * SECOND)
#define TICK SECOND
#define HOST_FILE_MAX MIB

struct Gateway {
    Launcher *launcher;
    json_t *configuration;
    GatewayEventSink *on_events;
    void *context;
    pthread_mutex_t sink_lock; /* before the other */

    pthread_mutex_t lock;
    bool is_closed;
    int control; /* -1 while there is no process */
    int pidfd;
    json_t *host_files; /* as last told */
    /* For each sandbox {"machine", "policy", "is_served", "has_complained"}. */
    json_t *attached;
};

/* Everything here but gateway_* and `keep` needs the lock. */

/* On return, no connection that it carried is left. */
static void end_process(Gateway *gateway)
{
    const char *id;
    json_t *entry;

    if (gateway->control < 0)
        return;
    fd_close(&gateway->control);
    launcher_end_gateway(gateway->launcher);
    fd_wait(gateway->pidfd, POLLIN, deadline_in(PATIENCE));
    fd_close(&gateway->pidfd);
    json_decref(TAKE(gateway->host_files));
    json_object_foreach (gateway->attached, id, entry)
        json_object_del(entry, "is_served");
}

static void give_up_on_process(Gateway *gateway, const Error *failure)
{
    log_warning("the gateway is being replaced, and until then nothing leaves a sandbox: %s",
                failure->text);
    end_process(gateway);
}

/* Takes `request`. */
static bool tell(Gateway *gateway, json_t *request, const FdList *fds)
{
    AUTO_JSON json_t *owned = request;
    AUTO_ERROR Error *failure = NULL;

    if (gateway->control >= 0 &&
        !control_send(gateway->control, owned, fds, deadline_in(PATIENCE), &failure))
        give_up_on_process(gateway, failure);
    return gateway->control >= 0;
}

/* Takes `request`. NULL where there is no process, or none any more. */
static json_t *ask(Gateway *gateway, json_t *request)
{
    AUTO_ERROR Error *failure = NULL;

    if (!tell(gateway, request, NULL))
        return NULL;
    AUTO_JSON json_t *answer =
        control_receive(gateway->control, NULL, deadline_in(PATIENCE), &failure);
    if (json_get_text(answer, "error"))
        error_fill(&failure, ERR_INTERNAL, "%s", json_get_text(answer, "error"));
    if (!failure)
        return TAKE(answer);
    give_up_on_process(gateway, failure);
    return NULL;
}

static json_t *request_about(const char *action, Id sandbox)
{
    return json_pack("{ss ss}", "do", action, "sandbox_id", sandbox.text);
}

static json_t *text_of_file(const char *path)
{
    AUTO_BUFFER Buffer text = { 0 };

    file_read(AT_FDCWD, path, HOST_FILE_MAX, &text, NULL);
    return json_text(buffer_text(&text));
}

/* They change when the host joins another network. */
static void pass_on_host_files(Gateway *gateway)
{
    if (json_array_size(json_object_get(gateway->configuration, "resolvers")))
        return;
    AUTO_JSON json_t *files =
        json_pack("{ss so so}", "do", "resolve", "resolv_conf", text_of_file("/etc/resolv.conf"),
                  "hosts", text_of_file("/etc/hosts"));
    if (json_equal(files, gateway->host_files) || !tell(gateway, json_incref(files), NULL))
        return;
    json_decref(gateway->host_files);
    gateway->host_files = TAKE(files);
}

static bool start_process(Gateway *gateway, Error **err)
{
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return error_errno(err, "make the gateway's socket");
    AUTO_CLOSE int ours = ends[0];
    gateway->pidfd = launcher_start_gateway(gateway->launcher, ends[1], err);
    close(ends[1]);
    if (gateway->pidfd < 0)
        return error_wrap(err, "start the gateway");
    gateway->control = fd_take(&ours);

    AUTO_JSON json_t *answer = ask(gateway, json_incref(gateway->configuration));
    pass_on_host_files(gateway);
    return answer || error_set(err, ERR_UNAVAILABLE, "the gateway does not start");
}

static void serve(Gateway *gateway, Id sandbox, json_t *entry, FdList *sockets)
{
    AUTO_ERROR Error *failure = NULL;

    if (gateway->control < 0)
        return;
    if (!sockets->count && !launcher_open_network(gateway->launcher, json_get_id(entry, "machine"),
                                                  sockets, &failure)) {
        if (!json_get_bool(entry, "has_complained"))
            log_warning("sandbox %s has no network: %s", sandbox.text, failure->text);
        json_object_set_new(entry, "has_complained", json_true());
        return;
    }
    json_t *request = request_about("attach", sandbox);
    json_object_set(request, "policy", json_object_get(entry, "policy"));
    if (tell(gateway, request, sockets))
        json_object_set_new(entry, "is_served", json_true());
}

/* False once it is closed. *watched is a pidfd of the process, or -1. */
static bool restore(Gateway *gateway, int *watched, bool *has_complained)
{
    LOCK_SCOPE(&gateway->lock);
    AUTO_ERROR Error *failure = NULL;
    const char *id;
    json_t *entry;

    if (gateway->is_closed)
        return false;
    if (gateway->control < 0 && !start_process(gateway, &failure) && !*has_complained)
        log_error("%s", failure->text);
    *has_complained = failure != NULL;
    pass_on_host_files(gateway);
    json_object_foreach (gateway->attached, id, entry) {
        AUTO_FD_LIST FdList sockets = { 0 };
        if (!json_get_bool(entry, "is_served"))
            serve(gateway, id_of(id), entry, &sockets);
    }
    *watched = gateway->control < 0 ? -1 : fcntl(gateway->pidfd, F_DUPFD_CLOEXEC, 0);
    return true;
}

/* Asking for events also shows whether it still answers. */
static void *keep(void *argument)
{
    bool has_complained = false;

    for (int watched; restore(argument, &watched, &has_complained); fd_close(&watched)) {
        /* So that one which ends as soon as it starts is not replaced without a pause. */
        clock_sleep(TICK / 10);
        fd_wait(watched, POLLIN, deadline_in(TICK - TICK / 10));
        gateway_flush_events(argument);
    }
    return NULL;
}

static json_t *text_of(Bytes bytes)
{
    AUTO_FREE char *text = xstrndup(bytes.len ? (const char *)bytes.data : "", bytes.len);
    return json_text(text);
}

static json_t *configuration_of(const GatewayConfig *config)
{
    AUTO_BUFFER Buffer roots = { 0 };

    buffer_add(&roots, config->extra_roots.data, config->extra_roots.len);
    pem_add_host_roots(&roots);
    return json_pack(
        "{ss sI sI sI so? so? so? so so}", "do", "configure", "connections",
        (json_int_t)config->limits.connections, "rate", (json_int_t)config->limits.rate, "mibps",
        (json_int_t)config->limits.mibps, "permits", json_deep_copy(config->permits), "resolvers",
        json_deep_copy(config->resolvers), "own_ports", json_deep_copy(config->own_ports), "roots",
        text_of(buffer_bytes(&roots)), "authority", text_of(config->authority));
}

Gateway *gateway_open(const GatewayConfig *config, Error **err)
{
    Gateway *gateway = xcalloc(1, sizeof *gateway);

    *gateway = (Gateway){
        .launcher = config->launcher,
        .configuration = configuration_of(config),
        .on_events = config->on_events,
        .context = config->context,
        .sink_lock = PTHREAD_MUTEX_INITIALIZER,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .control = -1,
        .pidfd = -1,
        .attached = json_object(),
    };
    if (start_process(gateway, err) && thread_start("gateway", keep, gateway, NULL, err))
        return gateway;
    end_process(gateway);
    json_decref(gateway->configuration);
    json_decref(gateway->attached);
    free(gateway);
    return NULL;
}

void gateway_close(Gateway *gateway)
{
    gateway_flush_events(gateway);

    LOCK_SCOPE(&gateway->lock);
    gateway->is_closed = true;
    end_process(gateway);
}

void gateway_attach(Gateway *gateway, Id sandbox, Id machine, FdList *sockets, json_t *policy)
{
    LOCK_SCOPE(&gateway->lock);
    json_t *entry = json_pack("{ss sO}", "machine", machine.text, "policy", policy);

    json_object_set_new(gateway->attached, sandbox.text, entry);
    serve(gateway, sandbox, entry, sockets);
    fd_list_close(sockets);
}

void gateway_update(Gateway *gateway, Id sandbox, json_t *policy)
{
    LOCK_SCOPE(&gateway->lock);
    json_t *entry = json_object_get(gateway->attached, sandbox.text);

    if (!entry || json_equal(json_object_get(entry, "policy"), policy))
        return;
    json_object_set(entry, "policy", policy);

    json_t *request = request_about("update", sandbox);
    json_object_set(request, "policy", policy);
    json_decref(ask(gateway, request));
}

void gateway_detach(Gateway *gateway, Id sandbox)
{
    LOCK_SCOPE(&gateway->lock);

    if (json_object_del(gateway->attached, sandbox.text) == 0)
        tell(gateway, request_about("detach", sandbox), NULL);
}

GatewayStats gateway_stats(Gateway *gateway, Id sandbox)
{
    LOCK_SCOPE(&gateway->lock);
    AUTO_JSON json_t *answer = ask(gateway, request_about("stats", sandbox));

    return (GatewayStats){
        .is_reachable = json_get_bool(answer, "is_reachable"),
        .active_connections = json_get_int(answer, "active_connections"),
        .total_connections = json_get_int(answer, "total_connections"),
        .denied_connections = json_get_int(answer, "denied_connections"),
        .bytes_forwarded = json_get_int(answer, "bytes_forwarded"),
    };
}

static json_t *collect(Gateway *gateway)
{
    LOCK_SCOPE(&gateway->lock);
    return ask(gateway, json_pack("{ss}", "do", "collect"));
}

void gateway_flush_events(Gateway *gateway)
{
    enum { BATCHES_MAX = 64 };
    LOCK_SCOPE(&gateway->sink_lock);
    bool has_more = true;

    for (int i = 0; has_more && i < BATCHES_MAX; i++) {
        AUTO_JSON json_t *answer = collect(gateway);
        const json_t *events = json_object_get(answer, "events");
        if (json_array_size(events))
            gateway->on_events(events, gateway->context);
        has_more = json_get_bool(answer, "has_more");
    }
}
