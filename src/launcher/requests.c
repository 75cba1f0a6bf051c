#include "launcher/requests.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/pidfd.h>

#include "base/file.h"
#include "launcher/firecracker_jail.h"
#include "launcher/jail.h"
#include "launcher/qemu_jail.h"
#include "launcher/workshop_jail.h"
#include "volume/volume.h"

static bool check_spec(const Vmm *vmm, const VmSpec *spec, const FdList *fds, Error **err)
{
    if (spec->accelerator > ACCELERATOR_KVM || spec->vcpus < 1 || spec->vcpus > VCPUS_MAX ||
        spec->memory_mib < MEMORY_MIB_MIN || spec->memory_mib > MEMORY_MIB_MAX ||
        !(vmm->kind == ENGINE_QEMU ? qemu_jail_accepts : firecracker_jail_accepts)(spec, fds))
        return error_set(err, ERR_INTERNAL, "the launcher refuses this VM's description");
    return true;
}

static const Vmm *find_vmm(const Root *root, uint32_t place, Error **err)
{
    if (root->config && place < root->config->vmms->count)
        return &root->config->vmms->items[place];
    error_fill(err, ERR_INTERNAL, "the launcher has no such VMM");
    return NULL;
}

static bool remove_vmm(Root *root, Exchange *exchange, Error **err)
{
    const Vmm *vmm = find_vmm(root, exchange->request.spec.vmm, err);
    if (!vmm)
        return false;
    if (vmm->is_current)
        return error_set(err, ERR_INTERNAL, "the launcher keeps the current VMM");
    AUTO_FREE char *path = xasprintf(VMMS_DIR "/%s", vmm->digest);
    return tree_remove(STATE_FD, path, err);
}

static bool start_vm(Root *root, Exchange *exchange, Error **err)
{
    const LaunchRequest *request = &exchange->request;
    const Vmm *vmm = find_vmm(root, request->spec.vmm, err);
    if (!vmm)
        return false;
    if (vmm->defect)
        return error_set(err, ERR_PRECONDITION, "%s", vmm->defect);
    if (!check_spec(vmm, &request->spec, &exchange->received, err))
        return false;

    /* The record comes first, so that nothing exists that a later launcher cannot find. */
    AUTO_CGROUP Cgroup cgroup = cgroup_child(&root->home, request->jail);
    CgroupLimits limits =
        (vmm->kind == ENGINE_QEMU ? qemu_jail_limits : firecracker_jail_limits)(&request->spec);
    if (!cgroup_record_write(root->jails_dir, request->jail, &cgroup, err) ||
        !cgroup_create(&cgroup, &limits, err))
        return false;

    AUTO_JAIL_PLAN JailPlan plan = { .cgroup = &cgroup,
                                     .filter = buffer_bytes(&root->filters[vmm->kind]) };
    if (vmm->kind == ENGINE_QEMU)
        qemu_jail_plan(&plan, &vmm->qemu, &request->spec, &exchange->received);
    else
        firecracker_jail_plan(&plan, vmm->firecracker, &request->spec, &exchange->received);
    return give(exchange, jail_start(&plan, err));
}

static bool start_container(Root *root, Exchange *exchange, Error **err)
{
    const LaunchRequest *request = &exchange->request;

    if (!root->containers)
        return error_set(err, ERR_PRECONDITION, "the launcher starts no containers");
    return give(exchange, container_jail_start(root->containers, root->jails_dir, request->jail,
                                               &request->container, &exchange->received, err));
}

static bool start_workshop(Root *root, Exchange *exchange, Error **err)
{
    const LaunchRequest *request = &exchange->request;

    if (!root->config)
        return error_set(err, ERR_INTERNAL, "this launcher starts no workshops");
    return give(exchange,
                workshop_jail_start(&root->home, root->jails_dir, root->host_network, request->jail,
                                    request->network, &exchange->received, err));
}

static bool open_controls(Root *root, Exchange *exchange, Error **err)
{
    AUTO_CGROUP Cgroup cgroup = { 0 };
    if (!cgroup_record_read(root->jails_dir, exchange->request.jail, &cgroup, err))
        return false;

    AUTO_FREE char *memory = xasprintf("%s/memory.stat", cgroup.path[CGROUP_MEMORY]);
    return give(exchange, cgroup_open_in_tree(&cgroup, "cgroup.freeze", O_WRONLY, err)) &&
           give(exchange, cgroup_open_in_tree(&cgroup, "cgroup.events", O_RDONLY, err)) &&
           give(exchange, file_open(AT_FDCWD, memory, O_RDONLY, err));
}

/* Also where containers are not allowed, for those that an earlier launcher started. */
static bool settle_disk(Root *root, Exchange *exchange, Error **err)
{
    AUTO_CGROUP Cgroup cgroup = { 0 };
    Id jail = exchange->request.jail;

    if (!cgroup_record_read(root->jails_dir, jail, &cgroup, err))
        return false;
    if (!cgroup.tree || exchange->received.count != 1)
        return error_set(err, ERR_INTERNAL, "the launcher settles only a container's disk");
    return give(exchange, container_disk_settle(cgroup.tree, exchange->received.fds[0], err));
}

int root_open_process(Root *root, Id jail, pid_t *pid, Error **err)
{
    AUTO_CGROUP Cgroup cgroup = { 0 };
    if (!cgroup_record_read(root->jails_dir, jail, &cgroup, err))
        return -1;
    return cgroup_open_process(&cgroup, pid, err);
}

static bool find(Root *root, Exchange *exchange, Error **err)
{
    pid_t pid;
    return give(exchange, root_open_process(root, exchange->request.jail, &pid, err));
}

static bool kill_jail(Root *root, Exchange *exchange, Error **err)
{
    if (!find(root, exchange, err))
        return false;
    pidfd_send_signal(exchange->returned.fds[0], SIGKILL, NULL, 0);
    return true;
}

static bool remove_jail(Root *root, Exchange *exchange, Error **err)
{
    Id jail = exchange->request.jail;
    AUTO_CGROUP Cgroup cgroup = { 0 };
    AUTO_ERROR Error *failure = NULL;

    if (cgroup_record_read(root->jails_dir, jail, &cgroup, &failure)) {
        if (!cgroup_remove(&cgroup, err))
            return false;
        if (cgroup.tree && container_disk_is_busy(STATE_FD, jail))
            return error_set(err, ERR_CONFLICT, "the container's disk is still mounted");
    } else if (failure->kind != ERR_NOT_FOUND) {
        return error_move(err, &failure);
    }
    return tree_remove(root->jails_dir, jail.text, err);
}

static bool limit_cpu(Root *root, Exchange *exchange, Error **err)
{
    uint32_t vcpus = MIN_OF(exchange->request.spec.vcpus, VCPUS_MAX);
    AUTO_CGROUP Cgroup cgroup = { 0 };

    return cgroup_record_read(root->jails_dir, exchange->request.jail, &cgroup, err) &&
           cgroup_limit_cpu(
               &cgroup, cgroup.tree ? container_cpu_percent(vcpus) : vm_cpu_percent(vcpus), err);
}

static bool weigh_cpu(Root *root, Exchange *exchange, Error **err)
{
    AUTO_CGROUP Cgroup cgroup = { 0 };

    return cgroup_record_read(root->jails_dir, exchange->request.jail, &cgroup, err) &&
           cgroup_weigh_cpu(&cgroup, exchange->request.weight, err);
}

static bool usage(Root *root, Exchange *exchange, Error **err)
{
    AUTO_CGROUP Cgroup cgroup = { 0 };
    if (!cgroup_record_read(root->jails_dir, exchange->request.jail, &cgroup, err))
        return false;
    cgroup_usage(&cgroup, &exchange->reply.usage);
    root_count_traffic(root, exchange->request.jail, &exchange->reply.usage);
    return true;
}

static bool host_memory(Root *root, Exchange *exchange, Error **err)
{
    return cgroup_host_memory(&root->home, &exchange->reply.memory, err);
}

/* Without waiting, in case something else has taken a file's place. */
static bool open_certificate(Root *root, Exchange *exchange, Error **err)
{
    if (!root->config || !root->config->certificate_files[0])
        return error_set(err, ERR_INTERNAL, "this launcher has no certificate");
    char *const *paths = root->config->certificate_files;
    return give(exchange, file_open(AT_FDCWD, paths[0], O_RDONLY | O_NONBLOCK, err)) &&
           give(exchange, file_open(AT_FDCWD, paths[1], O_RDONLY | O_NONBLOCK, err));
}

static bool open_profiles(Root *root, Exchange *exchange, Error **err)
{
    if (!root->config || !root->config->profiles_file)
        return error_set(err, ERR_INTERNAL, "this launcher has no file of profiles");
    return give(exchange,
                file_open(AT_FDCWD, root->config->profiles_file, O_RDONLY | O_NONBLOCK, err));
}

static bool balance_volume(Root *root, Exchange *exchange, Error **err)
{
    (void)exchange;
    if (root->containers)
        container_host_tidy(root->containers);
    return volume_balance(STATE_FD, 0, err);
}

static const struct {
    bool (*serve)(Root *root, Exchange *exchange, Error **err);
    bool names_jail;
} handlers[LAUNCH_TYPE_COUNT] = {
    [LAUNCH_START_VM] = { start_vm, true },
    [LAUNCH_START_CONTAINER] = { start_container, true },
    [LAUNCH_START_WORKSHOP] = { start_workshop, true },
    [LAUNCH_OPEN_CONTROLS] = { open_controls, true },
    [LAUNCH_SETTLE_DISK] = { settle_disk, true },
    [LAUNCH_FIND] = { find, true },
    [LAUNCH_KILL] = { kill_jail, true },
    [LAUNCH_REMOVE] = { remove_jail, true },
    [LAUNCH_OPEN_MEMORY] = { request_open_memory, true },
    [LAUNCH_OPEN_SCRATCH] = { request_open_scratch, true },
    [LAUNCH_OPEN_NETWORK] = { request_open_network, true },
    [LAUNCH_START_GATEWAY] = { request_start_gateway, false },
    [LAUNCH_END_GATEWAY] = { request_end_gateway, false },
    [LAUNCH_LIMIT_CPU] = { limit_cpu, true },
    [LAUNCH_WEIGH_CPU] = { weigh_cpu, true },
    [LAUNCH_USAGE] = { usage, true },
    [LAUNCH_HOST_MEMORY] = { host_memory, false },
    [LAUNCH_REMOVE_VMM] = { remove_vmm, false },
    [LAUNCH_OPEN_CERTIFICATE] = { open_certificate, false },
    [LAUNCH_OPEN_PROFILES] = { open_profiles, false },
    [LAUNCH_BALANCE_VOLUME] = { balance_volume, false },
};

bool request_serve(Root *root, Exchange *exchange, Error **err)
{
    LaunchRequest *request = &exchange->request;

    request->jail.text[sizeof request->jail.text - 1] = '\0';
    if (request->type >= LAUNCH_TYPE_COUNT ||
        (handlers[request->type].names_jail && !id_parse(request->jail.text, &request->jail)))
        return error_set(err, ERR_INTERNAL, "the launcher refuses this request");
    return handlers[request->type].serve(root, exchange, err);
}
