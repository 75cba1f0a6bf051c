/* The gateway's first thread, which does as the server says. */
#include <openssl/ssl.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "gateway/control.h"
#include "gateway/process/host_addresses.h"
#include "gateway/process/relays.h"
#include "gateway/process/resolver.h"
#include "gateway/process/workers.h"
#include "launcher/gateway_jail.h"

/* Each is a thread, and may have two sockets and two pipes. */
enum { TASKS_MAX = 16384, FDS_PER_TASK = 6 };

typedef struct {
    Site site;
    Tenant **tenants;
    size_t count;
} Process;

typedef struct {
    json_t *message;
    FdList fds;
    json_t *answer; /* NULL for none */
} Request;

static Tenant **find(const Process *process, const Request *request)
{
    Id id = json_get_id(request->message, "sandbox_id");

    for (size_t i = 0; i < process->count; i++) {
        if (id_equal(process->tenants[i]->id, id))
            return &process->tenants[i];
    }
    return NULL;
}

static bool read_permits(const json_t *texts, Permits *out, Error **err)
{
    out->ranges = xcalloc(json_array_size(texts), sizeof *out->ranges);
    for (; out->count < json_array_size(texts); out->count++) {
        if (!range_parse(json_string_value(json_array_get(texts, out->count)),
                         &out->ranges[out->count]))
            return error_set(err, ERR_INTERNAL, "a permit is no range");
    }
    return true;
}

/* The libraries read their configuration first, while there are files. */
static bool configure(Process *process, Request *request, Error **err)
{
    const json_t *message = request->message;
    Site *site = &process->site;
    struct rlimit files = { 0 };

    getrlimit(RLIMIT_NOFILE, &files);
    OPENSSL_init_ssl(OPENSSL_INIT_LOAD_CONFIG, NULL);
    tzset();
    *site = (Site){
        .limits = { json_get_int(message, "connections"), json_get_int(message, "rate"),
                    json_get_int(message, "mibps") },
        .tasks_max = (int64_t)MIN_OF(files.rlim_cur / FDS_PER_TASK, (rlim_t)TASKS_MAX),
        .own_ports = json_incref(json_object_get(message, "own_ports")),
        .events = event_log_new(),
        .interceptor =
            interceptor_new(json_get_text(message, "authority"), json_get_text(message, "roots")),
        .resolver = resolver_new(json_object_get(message, "resolvers")),
        .host_addresses = host_addresses_open(err),
    };
    request->answer = json_object();
    return site->host_addresses &&
           read_permits(json_object_get(message, "permits"), &site->permits, err) &&
           gateway_jail_enter(err) && workers_start(err);
}

static bool resolve(Process *process, Request *request, Error **err)
{
    (void)err;
    resolver_use_files(process->site.resolver, json_get_text(request->message, "resolv_conf"),
                       json_get_text(request->message, "hosts"));
    return true;
}

static bool detach(Process *process, Request *request, Error **err)
{
    Tenant **place = find(process, request);

    (void)err;
    if (!place)
        return true;
    workers_remove(*place);
    connections_obey(*place, NULL);
    tenant_drop(place);
    *place = process->tenants[--process->count];
    return true;
}

static EgressPolicy *read_policy(const Request *request)
{
    return egress_policy_new(json_object_get(request->message, "policy"), NULL);
}

/* The server checks every policy. Should one be unreadable all the same, its guest is closed in,
 * and the others are spared the gateway's replacement. */
static bool attach(Process *process, Request *request, Error **err)
{
    AUTO_EGRESS_POLICY EgressPolicy *policy = read_policy(request);

    detach(process, request, err);
    if (!policy || request->fds.count != NETWORK_FD_COUNT)
        return true;
    Tenant *tenant = tenant_new(&process->site, json_get_id(request->message, "sandbox_id"),
                                &request->fds, TAKE(policy));
    process->tenants = xrealloc(process->tenants, process->count + 1, sizeof(void *));
    process->tenants[process->count++] = tenant;
    workers_add(tenant);
    return true;
}

static bool update(Process *process, Request *request, Error **err)
{
    Tenant **place = find(process, request);
    EgressPolicy *policy = place ? read_policy(request) : NULL;

    request->answer = json_object();
    if (!policy)
        return detach(process, request, err);
    connections_obey(*place, policy);
    return true;
}

static bool stats(Process *process, Request *request, Error **err)
{
    Tenant **place = find(process, request);

    (void)err;
    if (!place) {
        request->answer = json_object();
        return true;
    }
    Tenant *tenant = *place;
    LOCK_SCOPE(&tenant->lock);
    request->answer = json_pack("{sb sI sI sI sI}", "is_reachable", true, "active_connections",
                                (json_int_t)tenant->tasks[TASK_CONNECTION], "total_connections",
                                (json_int_t)tenant->total_connections, "denied_connections",
                                (json_int_t)tenant->denied_connections, "bytes_forwarded",
                                (json_int_t)tenant->bytes_forwarded);
    return true;
}

static bool collect(Process *process, Request *request, Error **err)
{
    (void)err;
    request->answer = event_log_take(process->site.events);
    return true;
}

static bool serve(Process *process, Request *request, Error **err)
{
    static const struct {
        const char *name;
        bool (*serve)(Process *process, Request *request, Error **err);
    } handlers[] = {
        { "resolve", resolve }, { "attach", attach }, { "update", update },
        { "detach", detach },   { "stats", stats },   { "collect", collect },
    };

    if (!process->site.events)
        return configure(process, request, err);
    for (size_t i = 0; i < COUNT_OF(handlers); i++) {
        if (text_equal(handlers[i].name, json_get_text(request->message, "do")))
            return handlers[i].serve(process, request, err);
    }
    return error_set(err, ERR_INTERNAL, "the gateway knows no such request");
}

_Noreturn void gateway_main(void)
{
    static Process process;

    prctl(PR_SET_NAME, "berth-gateway");
    for (;;) {
        AUTO_ERROR Error *failure = NULL;
        Request request = { 0 };

        request.message = control_receive(GATEWAY_CONTROL_FD, &request.fds, NO_DEADLINE, NULL);
        if (!request.message)
            _exit(EXIT_SUCCESS);
        if (!serve(&process, &request, &failure)) {
            json_decref(request.answer);
            request.answer = json_pack("{so}", "error", json_text(failure->text));
        }
        if ((request.answer &&
             !control_send(GATEWAY_CONTROL_FD, request.answer, NULL, NO_DEADLINE, NULL)) ||
            failure)
            _exit(EXIT_FAILURE);
        fd_list_close(&request.fds);
        json_decref(request.message);
        json_decref(request.answer);
    }
}
