/* Firecracker 1.15 and 1.16, driven over its HTTP API.
 *
 * Every Resume makes 1.16 keep vsock data from the guest until that has acknowledged a reset, and
 * only saving the devices sends one. So each freeze saves them, a running guest is never resumed,
 * and each thaw makes a new link. */
#include "runtime/firecracker.h"

#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/file.h"
#include "runtime/console.h"
#include "runtime/firecracker_api.h"

#define START_TIME MINUTE
#define STATE_FILE "state"
#define STATE_MAX (4 * MIB)
/* Its group is that of every jail, and only this one has a name for it. */
#define SHARED_FILE_MODE 0660
#define NO_MEMORY_FILE "Cannot perform open on the memory backing file"

typedef enum {
    GUEST_UNKNOWN, /* after an adoption or a failed request */
    GUEST_UNSTARTED,
    GUEST_RUNNING,
    GUEST_PAUSED,
    GUEST_SAVED, /* paused, with its devices in STATE_FILE */
} GuestState;

typedef struct {
    int scratch;
    Console console;
    GuestState state;
} Control;

static bool open_control(Machine *machine, GuestState state, Error **err)
{
    Control *control = xcalloc(1, sizeof *control);

    *control = (Control){ .scratch = -1, .state = state };
    machine->control = control;
    return console_open(&control->console, machine->dir, err);
}

static void firecracker_disconnect(Machine *machine)
{
    AUTO_FREE Control *control = TAKE(machine->control);

    if (!control)
        return;
    fd_close(&control->scratch);
    console_close(&control->console);
}

static bool firecracker_launch(Machine *machine, int image, int memory_file, Error **err)
{
    const RuntimeConfig *config = &machine->runtime->config;
    const GuestKernel *kernel = template_kernel(config->catalog);
    VmSpec spec = machine_vm_spec(machine, memory_file >= 0);
    AUTO_CLOSE int console = console_create(machine->dir, err);

    if (console < 0 || !open_control(machine, GUEST_UNSTARTED, err))
        return false;
    if (fchmod(machine->disk, SHARED_FILE_MODE) < 0)
        return error_errno(err, "share the disk with its VMM");

    FdList fds = { { machine->log, console, image, machine->disk,
                     spec.restores ? memory_file : kernel->kernel, kernel->initramfs },
                   spec.restores ? FIRECRACKER_FD_RESTORE_COUNT : FIRECRACKER_FD_BOOT_COUNT };
    machine->pidfd = launcher_start_vm(config->launcher, machine->id, &spec, &fds, err);
    return machine->pidfd >= 0;
}

static bool ask_state(Control *control, Error **err)
{
    AUTO_JSON json_t *instance = firecracker_query(control->scratch, "GET /", NULL, err);
    const char *state = json_get_text(instance, "state");

    if (instance)
        control->state = text_equal(state, "Running")  ? GUEST_RUNNING
                         : text_equal(state, "Paused") ? GUEST_PAUSED
                                                       : GUEST_UNSTARTED;
    return instance != NULL;
}

static bool reach_api(Machine *machine, Error **err)
{
    Control *control = machine->control;

    if (control->scratch < 0)
        control->scratch =
            launcher_open_scratch(machine->runtime->config.launcher, machine->id, err);
    AUTO_CLOSE int socket =
        control->scratch < 0 ? -1 : firecracker_dial(control->scratch, FIRECRACKER_API_SOCKET, err);
    return socket >= 0;
}

/* Nothing announces that it listens. */
static bool await_api(Machine *machine, Error **err)
{
    int64_t start = clock_monotonic();

    for (;;) {
        AUTO_ERROR Error *failure = NULL;
        if (reach_api(machine, &failure))
            return true;
        int64_t waited = clock_monotonic() - start;
        if (waited > START_TIME)
            return error_move(err, &failure);
        if (fd_wait(machine->pidfd, POLLIN, deadline_in(MAX_OF(waited / 8, MILLISECOND))))
            return error_set(err, ERR_INTERNAL, "Firecracker has exited");
    }
}

static bool firecracker_connect(Machine *machine, Error **err)
{
    Control *control = machine->control;

    if (!control)
        return open_control(machine, GUEST_UNKNOWN, err) && reach_api(machine, err);
    if (!await_api(machine, err))
        return false;
    if (machine->hardware.memory_checksum)
        return true;
    control->state = GUEST_RUNNING;
    return firecracker_boot(control->scratch, &machine->hardware, err) &&
           firecracker_note_regions(machine, err);
}

/* Firecracker's "OK" comes before the agent's welcome, and so is dropped as stale bytes are. */
static int firecracker_dial_agent(const Machine *machine, Error **err)
{
    const Control *control = machine->control;
    AUTO_FREE char *request = xasprintf("CONNECT %d\n", LINK_VSOCK_PORT);
    AUTO_CLOSE int socket = firecracker_dial(control->scratch, FIRECRACKER_LINK_SOCKET, err);

    if (socket < 0 || !unix_send(socket, bytes_of_text(request), NULL, 0, err))
        return -1;
    return fd_take(&socket);
}

static bool change_state(Control *control, const char *name, GuestState result, Error **err)
{
    bool changed =
        firecracker_run(control->scratch, "PATCH /vm", json_pack("{ss}", "state", name), err);
    control->state = changed ? result : GUEST_UNKNOWN;
    return changed;
}

/* No request saves the devices alone. But their file is whole and synced before the memory's is
 * opened, and a failure there changes nothing else, so that one is given a directory's path. */
static bool save_state(Control *control, Error **err)
{
    AUTO_ERROR Error *failure = NULL;

    if (control->state == GUEST_SAVED)
        return true;
    if (!firecracker_run(control->scratch, "PUT /snapshot/create",
                         json_pack("{ss ss}", "snapshot_path", JAIL_SCRATCH "/" STATE_FILE,
                                   "mem_file_path", "/"),
                         &failure) &&
        !strstr(failure->text, NO_MEMORY_FILE))
        return error_move(err, &failure);
    control->state = GUEST_SAVED;
    return true;
}

static bool firecracker_freeze(Machine *machine, Error **err)
{
    Control *control = machine->control;

    return control->state == GUEST_SAVED ||
           (change_state(control, "Paused", GUEST_PAUSED, err) && save_state(control, err));
}

static bool firecracker_thaw(Machine *machine, Error **err)
{
    Control *control = machine->control;

    if (control->state == GUEST_UNKNOWN && !ask_state(control, err))
        return false;
    if (control->state == GUEST_RUNNING)
        return true;
    if (!save_state(control, err) || !change_state(control, "Resumed", GUEST_RUNNING, err))
        return false;
    if (machine->link)
        guest_link_redial(machine->link);
    return true;
}

static bool firecracker_save_devices(Machine *machine, Buffer *state, Error **err)
{
    const Control *control = machine->control;
    struct stat status;

    if (!firecracker_freeze(machine, err))
        return false;
    AUTO_CLOSE int fd =
        file_open(control->scratch, STATE_FILE, O_RDONLY | O_NOFOLLOW | O_NONBLOCK, err);
    if (fd < 0)
        return false;
    if (fstat(fd, &status) < 0 || !S_ISREG(status.st_mode))
        return error_set(err, ERR_INTERNAL, "Firecracker's saved state is not a file");
    return fd_read_rest(fd, STATE_MAX, state, err);
}

/* The guest's pages may follow, since these devices read their queues only once they are kicked.
 * The Pause stops the loop that could kick one. */
static bool firecracker_load_devices(Machine *machine, Bytes state, Error **err)
{
    Control *control = machine->control;
    AUTO_CLOSE int fd = file_open(control->scratch, STATE_FILE, O_WRONLY | O_CREAT | O_EXCL, err);

    if (fd < 0 || !fd_write_all(fd, state.data, state.len, err))
        return false;
    if (fchmod(fd, SHARED_FILE_MODE) < 0)
        return error_errno(err, "share the saved state with the VMM");
    return firecracker_run(control->scratch, "PUT /snapshot/load",
                           json_pack("{ss s{ss ss}}", "snapshot_path", JAIL_SCRATCH "/" STATE_FILE,
                                     "mem_backend", "backend_type", "File", "backend_path",
                                     FIRECRACKER_MEMORY),
                           err) &&
           change_state(control, "Paused", GUEST_SAVED, err) &&
           firecracker_note_regions(machine, err);
}

static bool firecracker_resize_disk(Machine *machine, int64_t bytes, Error **err)
{
    const Control *control = machine->control;

    (void)bytes;
    return firecracker_disk_reopen(control->scratch, err);
}

static bool firecracker_limit_disk(Machine *machine, DiskRate rate, Error **err)
{
    const Control *control = machine->control;
    return firecracker_disk_limit(control->scratch, rate, err);
}

/* It never does. Being asked all the time, this is where the console is emptied. */
static bool firecracker_waits_for_space(Machine *machine)
{
    Control *control = machine->control;

    console_drain(&control->console);
    return false;
}

/* Firecracker's own log is in there too. */
static void firecracker_read_console(Machine *machine, Buffer *out)
{
    Control *control = machine->control;

    if (control)
        console_read(&control->console, NO_MEMORY_FILE, out);
}

const RuntimeOps firecracker_ops = {
    .capabilities =
        CAN_OWN_KERNEL | CAN_SAVED_MEMORY | CAN_BALLOON | CAN_DISK_RATE_LIMIT | CAN_FULL_DISK_STALL,
    .launch = firecracker_launch,
    .connect = firecracker_connect,
    .disconnect = firecracker_disconnect,
    .dial = firecracker_dial_agent,
    .freeze = firecracker_freeze,
    .thaw = firecracker_thaw,
    .waits_for_space = firecracker_waits_for_space,
    .read_console = firecracker_read_console,
    .limit_disk = firecracker_limit_disk,
    .maps_memory_at_load = true,
    .locate_memory = firecracker_locate_memory,
    .save_devices = firecracker_save_devices,
    .load_devices = firecracker_load_devices,
    .resize_disk = firecracker_resize_disk,
};
