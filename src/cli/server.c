#include "cli/server.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/stat.h>

#include "api/admin/routes.h"
#include "api/admin/service_routes.h"
#include "api/client_address.h"
#include "api/console/console.h"
#include "api/e2b/e2b.h"
#include "api/forwarding.h"
#include "api/operations/metrics.h"
#include "api/operations/requests.h"
#include "api/space/space.h"
#include "auth/audit.h"
#include "base/file.h"
#include "base/log.h"
#include "base/supervisor.h"
#include "base/thread.h"
#include "cli/drain.h"
#include "cli/interrupt.h"
#include "cli/notice.h"
#include "cli/terminal.h"
#include "http/public_url.h"
#include "runtime/machine.h"

#define LEAST_GRACE (1 * SECOND)

/* A sandbox never boots: as a VM it is restored, and so has a memory file. */
static bool is_booted_vm(const Runtime *runtime, Id id)
{
    AUTO_FREE char *memory = xasprintf("%s/" MACHINE_MEMORY_FILE, id.text);
    Hardware hardware = { 0 };
    bool is_vm =
        machine_read_hardware(runtime, id, &hardware, NULL) && hardware.runtime != ENGINE_CONTAINER;

    members_free(hardware_members, &hardware);
    return is_vm && !file_exists(runtime->machines_dir, memory);
}

/* Start-up boots guests to try KVM and to save a shape, and the next server has no use for them. */
static void end_booting_guests(Server *server)
{
    AUTO_NAMES char **jails = dir_list(server->host.jails_dir, ".", NULL);

    for (char **jail = jails; jail && *jail; jail++) {
        if (name_index((const char *const *)server->inherited_jails, *jail) < 0 &&
            is_booted_vm(server->runtime, id_of(*jail)))
            launcher_end(server->host.launcher, id_of(*jail), NULL);
    }
}

/* The first caller keeps the lock for good, which holds back start-up and any second caller. */
static _Noreturn void stop(Server *server, int status)
{
    server->stopping = true;
    pthread_mutex_lock(&server->lock);
    supervisor_notify(server->supervisor, "STOPPING=1");
    /* A failure, such as the launcher's end, leaves work in flight nothing to wait for. */
    bool drains = server->http && status == EXIT_SUCCESS;
    if (drains && !server->on_demand)
        drain_heed_second_signal();
    if (drains && server->node.cluster)
        cluster_leave(server->node.cluster, deadline_in(server->settings->node.drain_on_stop));
    int64_t deadline = deadline_in(drains ? server->settings->drain_timeout : LEAST_GRACE);
    if (server->http) {
        drain_work(server->api, server->service, deadline);
        http_server_stop(server->http, MAX_OF(deadline, deadline_in(LEAST_GRACE)));
    }
    if (server->service)
        service_stop(server->service, deadline);
    if (!server->http && server->runtime)
        end_booting_guests(server);
    launcher_stop(server->host.launcher);
    _exit(status);
}

static _Noreturn void fail(Server *server, const Error *failure)
{
    if (!server->stopping && log_is_json())
        log_error("%s", failure->text);
    else if (!server->stopping)
        say("%s", failure->text);
    stop(server, server->stopping ? EXIT_SUCCESS : EXIT_FAILURE);
}

static Auth *open_auth(const Server *server, Db *db, Error **err)
{
    Auth *auth = auth_open(db, err);
    if (auth)
        audit_set_retention(auth, server->settings->audit_retention);
    return auth;
}

static Runtime *open_runtime(Server *server, Error **err)
{
    Runtime *runtime =
        host_open_runtime(&server->host, server->settings, server->default_runtime.kind, err);
    LOCK_SCOPE(&server->lock);
    server->runtime = runtime;
    return runtime;
}

static void log_caveats(Server *server, const char *why_emulated)
{
    Runtime *runtime = server->runtime;
    const Engine *engine = engine_choose_named(runtime, NULL, NULL);
    const Engine *firecracker = engine_current(runtime, ENGINE_FIRECRACKER);

    if (runtime->config.allows_containers)
        log_warning("the runtime container is enabled%s: its sandboxes share the host's kernel, so "
                    "a flaw in that kernel lets them out",
                    engine->kind == ENGINE_CONTAINER ? ", and is the default" : "");
    if (firecracker && firecracker->obstacle)
        log_warning("%s is installed but not used: %s", firecracker->name, firecracker->obstacle);
    else if (!firecracker && !why_emulated && runtime->config.default_kind == ENGINE_FIRECRACKER)
        log_info("QEMU stands in for Firecracker: %s",
                 runtime->config.vmms->absence[ENGINE_FIRECRACKER]);
    /* Where the default is not emulated, the first machine that is logs it. */
    if (why_emulated)
        runtime->emulation_notice = notice_of_emulation(why_emulated);
    if (engine->accelerator == ACCELERATOR_EMULATION)
        runtime_note_emulation(runtime);
}

static bool open_service(Server *server, ServiceConfig *config, Error **err)
{
    Service *service = service_open(config, err);
    LOCK_SCOPE(&server->lock);
    server->service = service;
    return service != NULL;
}

static bool warm_up(Server *server, Error **err)
{
    const char *asked = server->settings->run.runtime;
    AUTO_ERROR Error *failure = NULL;

    /* A run that names another runtime should not wait for a guest that it has no use for. */
    if (asked && !text_equal(asked, runtime_names[server->default_runtime.kind]))
        return true;
    if (service_warm_up(server->service, &failure) || server->stopping)
        return true;
    if (failure->kind == ERR_CAPACITY) {
        log_warning("new sandboxes must wait for room: %s", failure->text);
        return true;
    }
    error_prefix(&failure, "no guest starts (`berth doctor` checks the host)");
    return error_move(err, &failure);
}

static bool serve_api(Server *server, const ServiceConfig *config, Error **err)
{
    LOCK_SCOPE(&server->lock);
    Cluster *cluster = server->node.cluster;

    server->api = api_new(config->db, config->auth, err);
    if (!server->api)
        return false;
    http_set_public_url(server->exposure.public_url);
    api_trust_proxies(server->api, server->settings->trusted_proxies.items,
                      server->settings->trusted_proxies.count);
    api_add_core_routes(server->api);
    console_add_routes(server->api);
    e2b_add_routes(server->api, server->service);
    space_add_routes(server->api, server->service);
    admin_add_egress_routes(server->api, server->service);
    metrics_add_route(server->api, server->service, server->settings->public_metrics);
    requests_set_log_level(server->on_demand ? LOG_DEBUG : LOG_INFO);
    admin_add_node_routes(server->api, cluster);
    api_join_cluster(server->api, cluster, server->service);
    server->listeners[server->listener_count] = server->node.listener;
    /* Before any client can ask, so that a ready node is one that takes sandboxes. */
    if (cluster && !cluster_serve(cluster, server->service, err))
        return false;
    server->http =
        api_serve(server->api, server->listeners, server->listener_count + (cluster != NULL), err);
    if (server->http)
        server->on_ready(server);
    return server->http != NULL;
}

static bool find_disks(const Host *host, bool *has_any, Error **err)
{
    AUTO_NAMES char **disks = dir_list(host->disks_dir, ".", err);

    *has_any = false;
    for (char **name = disks; name && *name; name++)
        *has_any |= id_is_set(id_of(*name));
    return disks != NULL;
}

/* Recovery removes what no record claims, which with new records would be everything. */
static Db *open_records(Server *server, Error **err)
{
    const Host *host = &server->host;
    bool *has_disks = &server->node.config.is_known;
    struct stat records;

    if (!find_disks(host, has_disks, err))
        return NULL;
    if (settings_make_a_node(server->settings))
        return node_connect(&server->node, server->settings, &server->stopping,
                            &server->egress.config.seal_key, err);
    if (!*has_disks ||
        (fstatat(host->data_dir, STATE_RECORDS, &records, 0) == 0 && records.st_size > 0))
        return db_open(host->data_dir, STATE_RECORDS, err);
    error_fill(err, ERR_PRECONDITION,
               "the state directory has disks, but its " STATE_DATA "/" STATE_RECORDS
               " is missing or empty; put it back, or run `berth destroy`");
    return NULL;
}

static void fail_as_node(void *server, const Error *cause)
{
    fail(server, cause);
}

static bool join_cluster(Server *server, ServiceConfig *config, Error **err)
{
    NodeSetup *node = &server->node;

    if (!settings_make_a_node(server->settings))
        return true;
    node->config.db = config->db;
    node->config.fence = server->host.fence;
    node->config.runtime = server->runtime;
    node->config.fail = fail_as_node;
    node->config.context = server;
    node->cluster = cluster_join(&node->config, err);
    config->objects = &node->objects;
    config->membership = node->cluster ? cluster_membership(node->cluster) : NULL;
    return node->cluster != NULL;
}

static bool start_engines(Server *server, ServiceConfig *config, Error **err)
{
    AUTO_FREE char *why_emulated = host_probe(&server->host, server->settings, server->runtime);

    if (server->stopping)
        return error_set(err, ERR_UNAVAILABLE, "the server is stopping");
    if (!engine_choose_named(server->runtime, NULL, err))
        return default_runtime_explain(&server->default_runtime, err);
    /* Until it is ready, a run's server writes to that run's standard error. */
    if (!server->on_demand)
        log_caveats(server, why_emulated);
    if (!join_cluster(server, config, err) || !open_service(server, config, err) ||
        !warm_up(server, err) || !serve_api(server, config, err))
        return false;
    if (server->on_demand)
        log_caveats(server, why_emulated);
    return true;
}

static bool start_up(Server *server, Error **err)
{
    static ServiceConfig config;

    server->egress.config.gateway.launcher = server->host.launcher;
    config = (ServiceConfig){
        .settings = server->settings->service,
        .egress = &server->egress.config,
        .data_dir = server->host.data_dir,
        .jails_dir = server->host.jails_dir,
    };
    config.settings.keeps_tag_pools = !server->on_demand;
    config.settings.trusted_registries = server->settings->trusted_registries.items;
    config.settings.trusted_registry_count = server->settings->trusted_registries.count;
    return (config.db = open_records(server, err)) &&
           (config.auth = open_auth(server, config.db, err)) &&
           auth_bootstrap(config.auth, &server->credentials, err) &&
           (config.runtime = open_runtime(server, err)) && start_engines(server, &config, err);
}

static void *start_up_thread(void *server)
{
    AUTO_ERROR Error *failure = NULL;

    if (!start_up(server, &failure))
        fail(server, failure);
    return NULL;
}

/* Takes the signal, so that a drain sees only a further one. With TLS, SIGHUP does not stop. */
static bool take_as_reload(Server *server, int signals)
{
    struct signalfd_siginfo received;

    if (read(signals, &received, sizeof received) != sizeof received || !server->exposure.tls ||
        received.ssi_signo != SIGHUP)
        return false;
    exposure_reload(&server->exposure, &server->host);
    return true;
}

/* True for a signal that stops the server. */
static bool wait_for_end(Server *server, Error **err)
{
    sigset_t signals = stop_signals();

    if (server->exposure.tls)
        sigaddset(&signals, SIGHUP);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    struct pollfd events[] = {
        { .fd = signalfd(-1, &signals, SFD_CLOEXEC), .events = POLLIN },
        { .fd = launcher_socket(server->host.launcher), .events = POLLRDHUP },
    };
    if (events[0].fd < 0)
        return error_errno(err, "watch for signals");
    server->inherited_jails = dir_list(server->host.jails_dir, ".", err);
    if (!server->inherited_jails || !thread_start("start-up", start_up_thread, server, NULL, err))
        return false;
    do {
        if (TEMP_FAILURE_RETRY(poll(events, COUNT_OF(events), -1)) < 0)
            return error_errno(err, "wait for signals");
    } while (events[0].revents && take_as_reload(server, events[0].fd));
    return events[0].revents ||
           error_set(err, ERR_INTERNAL,
                     "the launcher has gone, so the server stops; sandboxes keep running");
}

_Noreturn void server_run(Server *server)
{
    Error *failure = NULL;

    pthread_mutex_init(&server->lock, NULL);
    if (!wait_for_end(server, &failure))
        fail(server, failure);
    log_info("stopping; sandboxes keep running");
    stop(server, EXIT_SUCCESS);
}
