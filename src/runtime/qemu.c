/* QEMU's `microvm`, driven over QMP. The launcher holds its command line. */
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/file.h"
#include "launcher/qemu_jail.h"
#include "runtime/machine.h"
#include "runtime/qmp.h"

#define CONTROL_SOCKET "control"
#define LINK_SOCKET "link"
#define DEVICE_STATE_MAX (16 * MIB)

static bool qemu_launch(Machine *machine, int template, int memory_file, Error **err)
{
    const RuntimeConfig *config = &machine->runtime->config;
    const GuestKernel *kernel = template_kernel(config->catalog);
    VmSpec spec = machine_vm_spec(machine, memory_file >= 0);

    /* Opened anew, so that no two VMMs share an open file's flags or locks. */
    AUTO_FREE char *image_path = xasprintf("/proc/self/fd/%d", template);
    AUTO_CLOSE int image = file_open(AT_FDCWD, image_path, O_RDONLY, err);
    AUTO_CLOSE int control = image < 0 ? -1 : unix_listen_at(machine->dir, CONTROL_SOCKET, err);
    AUTO_CLOSE int link = control < 0 ? -1 : unix_listen_at(machine->dir, LINK_SOCKET, err);
    if (link < 0)
        return false;

    FdList fds = { { machine->log, control, link, image, machine->disk,
                     spec.restores ? memory_file : kernel->kernel, kernel->initramfs },
                   spec.restores ? VM_FD_RESTORE_COUNT : VM_FD_BOOT_COUNT };
    machine->pidfd = launcher_start_vm(config->launcher, machine->id, &spec, &fds, err);
    return machine->pidfd >= 0;
}

static bool qemu_connect(Machine *machine, Error **err)
{
    int socket = unix_connect_at(machine->dir, CONTROL_SOCKET, err);
    machine->control = socket < 0 ? NULL : qmp_open(socket, err);
    return machine->control != NULL;
}

static void qemu_disconnect(Machine *machine)
{
    qmp_close(TAKE(machine->control));
}

static int qemu_dial(const Machine *machine, Error **err)
{
    return unix_connect_at(machine->dir, LINK_SOCKET, err);
}

static bool qemu_freeze(Machine *machine, Error **err)
{
    return qmp_run(machine->control, "stop", NULL, err);
}

static bool qemu_thaw(Machine *machine, Error **err)
{
    return qmp_run(machine->control, "cont", NULL, err);
}

static bool qemu_locate_memory(Machine *machine, const FdList *proc, GuestMemory *out, Error **err)
{
    /* Firmware overlays parts of the first megabyte. */
    const uint64_t probe = MIB;
    AUTO_JSON json_t *answer =
        qmp_query(machine->control, "human-monitor-command",
                  json_pack("{ss}", "command-line", "gpa2hva 0x100000"), -1, err);
    (void)proc;
    if (!answer)
        return false;

    const char *number =
        json_is_string(answer) ? strstr(json_string_value(answer), " is 0x") : NULL;
    uint64_t found = number ? strtoull(number + strlen(" is "), NULL, 16) : 0;
    if (found <= probe)
        return error_set(err, ERR_INTERNAL, "QEMU does not tell where the guest's memory is");
    guest_memory_add(out, found - probe, (uint64_t)(machine->hardware.memory_mib * MIB), false);
    return true;
}

static bool qemu_save_devices(Machine *machine, Buffer *state, Error **err)
{
    /* Not the snapshot's own file: the VMM could keep the descriptor and write later. */
    AUTO_CLOSE int scratch = memfd_create("devices", MFD_CLOEXEC);
    if (scratch < 0)
        return error_errno(err, "make a scratch file");
    AUTO_FREE char *path = xasprintf("/proc/self/fd/%d", scratch);
    AUTO_CLOSE int writer = file_open(AT_FDCWD, path, O_WRONLY, err);
    AUTO_JSON json_t *set =
        writer < 0 ? NULL : qmp_query(machine->control, "add-fd", NULL, writer, err);
    if (!set)
        return false;

    /* Despite its name this is the one command that saves devices without memory. */
    json_int_t number = json_get_int(set, "fdset-id");
    json_t *arguments =
        json_pack("{so sb}", "filename", json_sprintf("/dev/fdset/%lld", number), "live", false);
    bool saved = qmp_run(machine->control, "xen-save-devices-state", arguments, err);
    qmp_run(machine->control, "remove-fd", json_pack("{sI}", "fdset-id", number), NULL);
    return saved && fd_read_rest(scratch, DEVICE_STATE_MAX, state, err);
}

static bool qemu_load_devices(Machine *machine, Bytes state, Error **err)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return error_errno(err, "make a socket pair");
    AUTO_CLOSE int ours = ends[0];
    AUTO_JSON json_t *named =
        qmp_query(machine->control, "getfd", json_pack("{ss}", "fdname", "state"), ends[1], err);
    close(ends[1]);

    if (!named ||
        !qmp_run(machine->control, "migrate-incoming", json_pack("{ss}", "uri", "fd:state"), err) ||
        !unix_send(ours, state, NULL, deadline_in(MINUTE), err))
        return false;
    fd_close(&ours);
    return qmp_await_migration(machine->control, err);
}

static bool qemu_resize_disk(Machine *machine, int64_t bytes, Error **err)
{
    return qmp_run(machine->control, "block_resize",
                   json_pack("{ss sI}", "node-name", QEMU_DISK_NODE, "size", (json_int_t)bytes),
                   err);
}

static bool qemu_limit_disk(Machine *machine, DiskRate rate, Error **err)
{
    return qmp_run(machine->control, "block_set_io_throttle",
                   json_pack("{ss sI si si sI si si}", "id", QEMU_DISK_DEVICE, "bps",
                             (json_int_t)(rate.mibps * MIB), "bps_rd", 0, "bps_wr", 0, "iops",
                             (json_int_t)rate.iops, "iops_rd", 0, "iops_wr", 0),
                   err);
}

static bool qemu_waits_for_space(Machine *machine)
{
    return qmp_stopped_on_write(machine->control);
}

static void qemu_read_console(Machine *machine, Buffer *out)
{
    if (!machine->control)
        return;
    AUTO_JSON json_t *text =
        qmp_query(machine->control, "ringbuf-read",
                  json_pack("{ss si}", "device", QEMU_CONSOLE, "size", 16384), -1, NULL);
    if (json_is_string(text))
        buffer_add_text(out, json_string_value(text));
}

const RuntimeOps qemu_ops = {
    .capabilities = CAN_OWN_KERNEL | CAN_SAVED_MEMORY | CAN_DISK_RATE_LIMIT | CAN_DISK_DISCARD |
                    CAN_FULL_DISK_HOLD,
    .launch = qemu_launch,
    .connect = qemu_connect,
    .disconnect = qemu_disconnect,
    .dial = qemu_dial,
    .freeze = qemu_freeze,
    .thaw = qemu_thaw,
    .locate_memory = qemu_locate_memory,
    .save_devices = qemu_save_devices,
    .load_devices = qemu_load_devices,
    .resize_disk = qemu_resize_disk,
    .limit_disk = qemu_limit_disk,
    .waits_for_space = qemu_waits_for_space,
    .read_console = qemu_read_console,
};
