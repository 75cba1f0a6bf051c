#include "runtime/container.h"

#include <fcntl.h>
#include <poll.h>
#include <string.h>

#include "base/clock.h"
#include "base/file.h"
#include "runtime/disk.h"
#include "runtime/sparse.h"

#define LINK_SOCKET "link"
/* A process that takes longer is inside the kernel, and stops before it runs its own code again. */
#define FREEZE_PATIENCE (2 * SECOND)

typedef struct {
    int freezer[FREEZER_FD_COUNT];
} Control;

static bool container_launch(Machine *machine, const Template *template, int memory_file,
                             Error **err)
{
    ContainerSpec spec = { (uint32_t)machine->hardware.vcpus,
                           (uint32_t)machine->hardware.memory_mib };
    AUTO_CLOSE int disk = disk_open(machine->runtime, machine->id, O_RDWR, err);
    AUTO_CLOSE int link = disk < 0 ? -1 : unix_listen_at(machine->dir, LINK_SOCKET, err);

    (void)memory_file;
    if (link < 0)
        return false;
    FdList fds = { { machine->log, link, template->image, disk }, CONTAINER_GIVEN_COUNT };
    machine->pidfd =
        launcher_start_container(machine->runtime->config.launcher, machine->id, &spec, &fds, err);
    return machine->pidfd >= 0;
}

/* With these at hand, a thaw need not wait for its turn at the launcher. */
static bool container_connect(Machine *machine, Error **err)
{
    AUTO_FREE Control *control = xcalloc(1, sizeof *control);

    if (!launcher_open_freezer(machine->runtime->config.launcher, machine->id, control->freezer,
                               err))
        return false;
    machine->control = TAKE(control);
    return true;
}

static void container_disconnect(Machine *machine)
{
    AUTO_FREE Control *control = TAKE(machine->control);

    for (size_t i = 0; control && i < FREEZER_FD_COUNT; i++)
        close(control->freezer[i]);
}

static int container_dial(const Machine *machine, Error **err)
{
    return unix_connect_at(machine->dir, LINK_SOCKET, err);
}

static bool is_frozen(const Control *control)
{
    char events[128] = { 0 };

    return pread(control->freezer[FREEZER_FD_EVENTS], events, sizeof events - 1, 0) > 0 &&
           strstr(events, "frozen 1");
}

static bool container_freeze(Machine *machine, Error **err)
{
    const Control *control = machine->control;
    int64_t deadline = deadline_in(FREEZE_PATIENCE);

    if (pwrite(control->freezer[FREEZER_FD_SWITCH], "1", 1, 0) < 0)
        return error_errno(err, "freeze the container");
    /* The kernel holds back a notice that follows another closely. */
    while (!is_frozen(control) && clock_monotonic() < deadline)
        fd_wait(control->freezer[FREEZER_FD_EVENTS], POLLPRI, deadline_in(MILLISECOND));
    return !machine_has_exited(machine) ||
           error_set(err, ERR_UNAVAILABLE, "the machine has exited");
}

static bool container_thaw(Machine *machine, Error **err)
{
    const Control *control = machine->control;

    if (machine_has_exited(machine))
        return error_set(err, ERR_UNAVAILABLE, "the machine has exited");
    return pwrite(control->freezer[FREEZER_FD_SWITCH], "0", 1, 0) == 1 ||
           error_errno(err, "thaw the container");
}

static bool container_waits_for_space(Machine *machine)
{
    (void)machine;
    return false;
}

/* The agent writes to the machine's log. */
static void container_read_console(Machine *machine, Buffer *out)
{
    (void)machine;
    (void)out;
}

static bool fill_disk(Machine *machine, Id source, Error **err)
{
    Runtime *runtime = machine->runtime;

    if (!id_is_set(source))
        return blanks_clone(runtime->blanks, machine->hardware.disk_mib, machine->disk, err);
    AUTO_CLOSE int original = disk_open(runtime, source, O_RDONLY, err);
    return original >= 0 && sparse_clone(original, machine->disk, err);
}

Machine *container_start(Runtime *runtime, const Hardware *hardware, Id disk, const char *hostname,
                         Error **err)
{
    if (!disk_volume_make_room(runtime, err))
        return NULL;
    AUTO_MACHINE Machine *machine = machine_new(runtime, hardware, err);
    if (!machine || !fill_disk(machine, disk, err) || !machine_launch(machine, -1, err))
        return NULL;

    /* The jail is being built meanwhile, and the link waits in its socket's backlog. */
    if (container_connect(machine, err) && machine_thaw(machine, err) &&
        disk_sync(runtime, machine->disk, err) && machine_renew(machine, hostname, err))
        return TAKE(machine);
    machine_explain(machine, err);
    error_prefix(err, "start a container");
    return NULL;
}

const RuntimeOps container_ops = {
    .capabilities = CAN_DISK_DISCARD,
    .launch = container_launch,
    .connect = container_connect,
    .disconnect = container_disconnect,
    .dial = container_dial,
    .freeze = container_freeze,
    .thaw = container_thaw,
    .waits_for_space = container_waits_for_space,
    .read_console = container_read_console,
};
