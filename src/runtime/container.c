#include "runtime/container.h"

#include <fcntl.h>
#include <poll.h>
#include <string.h>

#include "base/clock.h"
#include "base/file.h"
#include "runtime/disk.h"
#include "runtime/errand.h"
#include "runtime/sparse.h"

#define LINK_SOCKET "link"
/* A process that takes longer is inside the kernel, and stops before it runs its own code again. */
#define FREEZE_PATIENCE (2 * SECOND)
/* A writer goes on between two looks, so it is held with a multiple of its last step to spare. */
#define MARGIN_MAX (56 * MIB)
#define MARGIN_STEPS 16
#define RELEASE_EXTRA (16 * MIB) /* or every small change in the room would let it go */
#define AMPLE_ROOM GIB

typedef struct {
    int fds[CONTROL_FD_COUNT];
    bool is_held;      /* frozen for lack of room */
    int64_t allocated; /* by the disk, at the last look */
    int64_t margin;
} Control;

static bool container_launch(Machine *machine, int image, int memory_file, Error **err)
{
    ContainerSpec spec = { (uint32_t)machine->hardware.vcpus,
                           (uint32_t)machine->hardware.memory_mib };
    AUTO_CLOSE int disk = disk_open(machine->runtime, machine->id, O_RDWR, err);
    AUTO_CLOSE int link = disk < 0 ? -1 : unix_listen_at(machine->dir, LINK_SOCKET, err);

    (void)memory_file;
    if (link < 0)
        return false;
    FdList fds = { { machine->log, link, image, disk }, CONTAINER_GIVEN_COUNT };
    machine->pidfd =
        launcher_start_container(machine->runtime->config.launcher, machine->id, &spec, &fds, err);
    return machine->pidfd >= 0;
}

/* With these at hand, a thaw need not wait for its turn at the launcher. */
static bool container_connect(Machine *machine, Error **err)
{
    AUTO_FREE Control *control = xcalloc(1, sizeof *control);

    if (!launcher_open_controls(machine->runtime->config.launcher, machine->id, control->fds, err))
        return false;
    control->allocated = sparse_allocated(machine->disk);
    machine->control = TAKE(control);
    return true;
}

static void container_disconnect(Machine *machine)
{
    AUTO_FREE Control *control = TAKE(machine->control);

    for (size_t i = 0; control && i < CONTROL_FD_COUNT; i++)
        close(control->fds[i]);
}

static int container_dial(const Machine *machine, Error **err)
{
    return unix_connect_at(machine->dir, LINK_SOCKET, err);
}

static bool is_frozen(const Control *control)
{
    char events[128] = { 0 };

    return pread(control->fds[CONTROL_FD_EVENTS], events, sizeof events - 1, 0) > 0 &&
           strstr(events, "frozen 1");
}

static bool set_frozen(const Control *control, bool frozen, Error **err)
{
    return pwrite(control->fds[CONTROL_FD_FREEZE], frozen ? "1" : "0", 1, 0) == 1 ||
           error_errno(err, "%s the container", frozen ? "freeze" : "thaw");
}

/* What it has written and the disk file does not hold yet. The names are those of v2, then v1. */
static int64_t pending_bytes(const Control *control)
{
    static const char *const keys[] = { "\nfile_dirty ", "\nfile_writeback ", "\ntotal_dirty ",
                                        "\ntotal_writeback " };
    char text[4096] = { 0 };
    int64_t sum = 0;

    if (pread(control->fds[CONTROL_FD_MEMORY], text, sizeof text - 1, 0) < 0)
        return 0;
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        const char *line = strstr(text, keys[i]);
        uint64_t bytes = line ? strtoull(line + strlen(keys[i]), NULL, 10) : 0;
        sum += (int64_t)MIN_OF(bytes, INT64_MAX / COUNT_OF(keys));
    }
    return sum;
}

/* A loop device cannot wait for room: its writes fail. So a container that writes is stopped while
 * what it has written still fits. A fast one can outrun this. */
static bool lacks_room(Machine *machine)
{
    Control *control = machine->control;
    int64_t room = disk_volume_room(machine->runtime);

    machine->wanted_room = 0;
    if (room >= AMPLE_ROOM)
        return false;
    int64_t pending = pending_bytes(control);
    int64_t allocated = sparse_allocated(machine->disk);
    int64_t step = pending + MAX_OF(allocated - control->allocated, 0);
    control->allocated = allocated;
    if (!control->is_held)
        control->margin = MIN_OF(MARGIN_STEPS * step, MARGIN_MAX);
    machine->wanted_room = pending + control->margin + (control->is_held ? RELEASE_EXTRA : 0);
    return machine->wanted_room && room < DISK_LEAST_ROOM + machine->wanted_room;
}

static bool container_freeze(Machine *machine, Error **err)
{
    const Control *control = machine->control;
    int64_t deadline = deadline_in(FREEZE_PATIENCE);

    if (!set_frozen(control, true, err))
        return false;
    /* The kernel holds back a notice that follows another closely. */
    while (!is_frozen(control) && clock_monotonic() < deadline)
        fd_wait(control->fds[CONTROL_FD_EVENTS], POLLPRI, deadline_in(MILLISECOND));
    return !machine_has_exited(machine) ||
           error_set(err, ERR_UNAVAILABLE, "the machine has exited");
}

static bool container_thaw(Machine *machine, Error **err)
{
    Control *control = machine->control;

    if (machine_has_exited(machine))
        return error_set(err, ERR_UNAVAILABLE, "the machine has exited");
    control->is_held = lacks_room(machine);
    return set_frozen(control, control->is_held, err);
}

static bool container_waits_for_space(Machine *machine)
{
    Control *control = machine->control;

    if (!machine->frozen && lacks_room(machine) && !control->is_held) {
        control->is_held = set_frozen(control, true, NULL);
        machine->wanted_room += RELEASE_EXTRA;
    }
    return control->is_held;
}

static bool container_settle_disk(Machine *machine, Error **err)
{
    return launcher_settle_disk(machine->runtime->config.launcher, machine->id, machine->disk, err);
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

static bool sync_disk(void *argument, Error **err)
{
    const Machine *machine = argument;
    return disk_sync(machine->runtime, machine->disk, err);
}

Machine *container_start(Runtime *runtime, const Hardware *hardware, Id disk, const char *hostname,
                         Error **err)
{
    if (!disk_volume_make_room(runtime, err))
        return NULL;
    AUTO_MACHINE Machine *machine = machine_new(runtime, hardware, err);
    if (!machine || !fill_disk(machine, disk, err))
        return NULL;

    /* Attaching the loop device would wait for the same sync. */
    Errand syncing = { .run = sync_disk, .argument = machine };
    errand_start(&syncing, "disk");
    bool is_launched = machine_launch(machine, -1, err);
    if (!errand_await(&syncing, err) || !is_launched)
        return NULL;

    /* The jail is being built meanwhile, and the link waits in its socket's backlog. */
    if (container_connect(machine, err) && machine_thaw(machine, err) &&
        machine_renew(machine, hostname, err))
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
    .settle_disk = container_settle_disk,
    .read_console = container_read_console,
};
