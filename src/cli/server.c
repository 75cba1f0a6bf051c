#include "cli/server.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/stat.h>

#include "api/space/space.h"
#include "base/file.h"
#include "base/log.h"
#include "base/thread.h"
#include "cli/interrupt.h"
#include "cli/terminal.h"
#include "runtime/machine.h"

#define RECORDS "records.db"
#define REQUEST_GRACE (1 * SECOND)
#define OPERATION_GRACE (20 * SECOND)
#define START_UP_GRACE (1 * SECOND)

/* Start-up boots guests to try KVM and to save a shape, and the next server has no use for them.
 * A sandbox is never among them: it is restored, and so has a memory file. */
static void end_booting_guests(Server *server)
{
    AUTO_NAMES char **jails = dir_list(server->host.jails_dir, ".", NULL);

    for (char **jail = jails; jail && *jail; jail++) {
        AUTO_FREE char *memory = xasprintf("machines/%s/" MACHINE_MEMORY_FILE, *jail);
        if (name_index((const char *const *)server->inherited_jails, *jail) < 0 &&
            !file_exists(server->host.data_dir, memory))
            launcher_end(server->host.launcher, id_of(*jail), NULL);
    }
}

/* The first caller keeps the lock for good, which holds back start-up and any second caller. */
static _Noreturn void stop(Server *server, int status)
{
    server->stopping = true;
    pthread_mutex_lock(&server->lock);
    if (server->http) {
        api_drain(server->api);
        http_server_stop(server->http, deadline_in(REQUEST_GRACE));
    }
    if (server->service)
        service_stop(server->service, deadline_in(server->http ? OPERATION_GRACE : START_UP_GRACE));
    if (!server->http && server->inherited_jails)
        end_booting_guests(server);
    launcher_stop(server->host.launcher);
    _exit(status);
}

static bool choose_accelerator(Server *server, Runtime *runtime, Error **err)
{
    Engine *firecracker = engine_current(runtime, ENGINE_FIRECRACKER);
    AUTO_ERROR Error *reason = NULL;

    if (firecracker &&
        !host_try_kvm(&server->host, server->settings, runtime, ENGINE_FIRECRACKER, &reason)) {
        free(firecracker->obstacle);
        firecracker->obstacle = xstrdup(reason->text);
        error_clear(&reason);
    }
    bool has_kvm = host_try_kvm(&server->host, server->settings, runtime, ENGINE_QEMU, &reason);
    fd_close(&server->host.verdict_files[ENGINE_QEMU]);
    fd_close(&server->host.verdict_files[ENGINE_FIRECRACKER]);
    if (has_kvm || server->stopping)
        return true;
    if (runtime->config.requires_kvm)
        return error_set(err, ERR_PRECONDITION, "--require-kvm is set, but %s", reason->text);

    log_debug("%s", reason->text);
    log_warning("guests are emulated, which is slow: %.*s. QEMU does not promise isolation under "
                "emulation, so each sandbox's jail is the second wall; --require-kvm refuses this",
                (int)strcspn(reason->text, "\n"), reason->text);
    return true;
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
    AUTO_ERROR Error *failure = NULL;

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

    server->api = api_new(config->db, config->auth, err);
    if (!server->api)
        return false;
    api_add_core_routes(server->api);
    space_add_routes(server->api, server->service);
    server->http = api_serve(server->api, server->listeners, server->listener_count, err);
    if (server->http)
        server->on_ready(server);
    return server->http != NULL;
}

/* Recovery removes what no record claims, which with new records would be everything. */
static bool check_records_exist(const Host *host, Error **err)
{
    AUTO_NAMES char **disks = dir_list(host->disks_dir, ".", err);
    struct stat records;

    if (fstatat(host->data_dir, RECORDS, &records, 0) == 0 && records.st_size > 0)
        return true;
    for (char **name = disks; name && *name; name++) {
        if (id_is_set(id_of(*name)))
            return error_set(err, ERR_PRECONDITION,
                             "the state directory has disks, but its " STATE_DATA "/" RECORDS
                             " is missing or empty; put it back, or run `berth destroy`");
    }
    return disks != NULL;
}

static bool start_up(Server *server, Error **err)
{
    static ServiceConfig config;

    config = (ServiceConfig){
        .settings = server->settings->service,
        .data_dir = server->host.data_dir,
        .jails_dir = server->host.jails_dir,
    };
    return check_records_exist(&server->host, err) &&
           (config.db = db_open(config.data_dir, RECORDS, err)) &&
           (config.auth = auth_open(config.db, err)) &&
           auth_bootstrap(config.auth, &server->credentials, err) &&
           (config.runtime = host_open_runtime(&server->host, server->settings, err)) &&
           choose_accelerator(server, config.runtime, err) && open_service(server, &config, err) &&
           warm_up(server, err) && serve_api(server, &config, err);
}

static _Noreturn void fail(Server *server, const Error *failure)
{
    if (!server->stopping)
        say("%s", failure->text);
    stop(server, server->stopping ? EXIT_SUCCESS : EXIT_FAILURE);
}

static void *start_up_thread(void *server)
{
    AUTO_ERROR Error *failure = NULL;

    if (!start_up(server, &failure))
        fail(server, failure);
    return NULL;
}

/* True for a signal. */
static bool wait_for_end(Server *server, Error **err)
{
    sigset_t signals = stop_signals();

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
    if (TEMP_FAILURE_RETRY(poll(events, COUNT_OF(events), -1)) < 0)
        return error_errno(err, "wait for signals");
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
