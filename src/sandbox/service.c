#include "sandbox/service.h"

#include "base/file.h"
#include "sandbox/build/inside.h"
#include "sandbox/capacity.h"
#include "sandbox/custody/inside.h"
#include "sandbox/egress/inside.h"
#include "sandbox/pool.h"
#include "sandbox/vault/vault.h"

static bool find_default_shape(const Service *service, Shape *out, Error **err)
{
    TemplateReference reference;

    if (!template_reference_parse(DEFAULT_TEMPLATE, &reference, err))
        return false;
    const Template *template = template_resolve(service->runtime->config.catalog, &reference, err);
    const Engine *engine = template ? engine_choose_named(service->runtime, NULL, err) : NULL;
    if (engine)
        *out = defaults_shape(service, template, engine);
    return engine != NULL;
}

static bool start(Service *service, const ServiceConfig *config, Error **err)
{
    Shape shape;

    if (!records_migrate(service->db, err) || !find_default_shape(service, &shape, err) ||
        !vault_open(service, config->objects, err) || !library_open(service, err) ||
        !egress_open(service, config->egress, err))
        return false;
    service->pool = pool_new(service, &shape, (size_t)service->settings.pool_size);
    service->journals_dir = dir_make(service->data_dir, "journals", 0700, err);
    service->capacity = service->journals_dir < 0 ? NULL : capacity_open(service, err);
    service->shapes = service->capacity ? shapes_open(service, err) : NULL;
    return service->shapes && recovery_run(service, err) && builds_open(service, err) &&
           custody_start(service, err) && monitor_start(service, err);
}

Service *service_open(const ServiceConfig *config, Error **err)
{
    /* One for the life of the process: its threads are never all joined. */
    static Service service;

    service = (Service){
        .settings = config->settings,
        .membership = config->membership,
        .db = config->db,
        .auth = config->auth,
        .runtime = config->runtime,
        .data_dir = config->data_dir,
        .jails_dir = config->jails_dir,
        .creation_lock = PTHREAD_MUTEX_INITIALIZER,
        .registry_lock = PTHREAD_MUTEX_INITIALIZER,
        .pin_lock = PTHREAD_MUTEX_INITIALIZER,
        .snapshot_pins = json_object(),
    };
    if (config->membership)
        service.node_id = config->membership->node_id;
    return start(&service, config, err) ? &service : NULL;
}

bool service_warm_up(Service *service, Error **err)
{
    /* The pool goes on trying if the host is only short of room now. */
    bool prepared = shapes_prepare(service->shapes, pool_shape(service->pool), err);
    tag_pools_update(service);
    return pool_start(service->pool, prepared ? err : NULL) && prepared;
}

void service_stop(Service *service, int64_t deadline)
{
    service->stopping = true;
    pool_stop(service->pool);
    tag_pools_update(service);
    while (service->busy_workers > 0 && clock_monotonic() < deadline)
        clock_sleep(5 * MILLISECOND);
    egress_close(service);
}

const ServiceSettings *service_settings(const Service *service)
{
    return &service->settings;
}

Runtime *service_runtime(const Service *service)
{
    return service->runtime;
}
