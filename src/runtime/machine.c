#include "runtime/machine.h"

#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/mman.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "runtime/disk.h"
#include "runtime/disk_pace.h"
#include "runtime/pairs.h"
#include "runtime/sparse.h"

#define DESCRIPTION_FILE "machine.json"

enum { DESCRIPTION_FORMAT = 1, LOG_BYTES = 16384, QUOTED_BYTES = 600 };

const Member hardware_members[] = {
    MEMBER_NAMED(Hardware, runtime, runtime_names),
    MEMBER(Hardware, engine, MEMBER_TEXT),
    MEMBER(Hardware, vmm_digest, MEMBER_TEXT),
    MEMBER(Hardware, cpu, MEMBER_TEXT),
    MEMBER(Hardware, kernel_digest, MEMBER_TEXT),
    MEMBER(Hardware, template_digest, MEMBER_TEXT),
    MEMBER_NAMED(Hardware, accelerator, accelerator_names),
    MEMBER(Hardware, tsc_khz, MEMBER_INT),
    MEMBER(Hardware, vcpus, MEMBER_INT),
    MEMBER(Hardware, memory_mib, MEMBER_INT),
    MEMBER(Hardware, disk_mib, MEMBER_INT),
    MEMBER(Hardware, memory_checksum, MEMBER_TEXT),
    { 0 },
};

Hardware hardware_for(const Runtime *runtime, const Engine *engine, const Template *template,
                      int64_t vcpus, int64_t memory_mib)
{
    const GuestKernel *kernel = template_kernel(runtime->config.catalog);

    return (Hardware){
        .runtime = engine->kind,
        .engine = engine->name,
        .vmm_digest = engine->vmm ? (char *)engine->vmm->digest : NULL,
        .cpu = runtime->cpu,
        .kernel_digest = engine->vmm ? (char *)kernel->digest : NULL,
        .template_digest = (char *)template->digest,
        .accelerator = engine->accelerator,
        .tsc_khz = runtime->tsc_khz,
        .vcpus = vcpus,
        .memory_mib = memory_mib,
        .disk_mib = DEFAULT_DISK_MIB,
    };
}

static Machine *allocate(Runtime *runtime, Id id)
{
    Machine *machine = xcalloc(1, sizeof *machine);
    *machine = (Machine){
        .runtime = runtime, .id = id, .dir = -1, .disk = -1, .pidfd = -1, .log = -1, .frozen = true
    };
    return machine;
}

/* For the next server. Not synced, since no machine outlives the kernel. */
static bool write_description(const Machine *machine, Error **err)
{
    AUTO_JSON json_t *description = members_to_json(hardware_members, &machine->hardware);
    json_object_set_new(description, "format", json_integer(DESCRIPTION_FORMAT));
    AUTO_FREE char *text = json_compact(description);
    AUTO_CLOSE int fd =
        file_open(machine->dir, DESCRIPTION_FILE, O_WRONLY | O_CREAT | O_TRUNC, err);
    return fd >= 0 && fd_write_all(fd, text, strlen(text), err);
}

bool machine_read_hardware(const Runtime *runtime, Id id, Hardware *out, Error **err)
{
    AUTO_FREE char *path = xasprintf("%s/" DESCRIPTION_FILE, id.text);
    AUTO_JSON json_t *description =
        json_file_read(runtime->machines_dir, path, DESCRIPTION_FORMAT, err);

    return description && members_from_json(hardware_members, description, out, err);
}

Machine *machine_new(Runtime *runtime, const Hardware *hardware, Error **err)
{
    AUTO_MACHINE Machine *machine = allocate(runtime, id_new());
    machine->ops = engine_ops[hardware->runtime];
    machine->hardware = *hardware;
    members_own(hardware_members, &machine->hardware);
    pairs_hold(runtime->pairs, machine->id, hardware);
    if (hardware->accelerator == ACCELERATOR_EMULATION)
        runtime_note_emulation(runtime);

    machine->dir = dir_make(runtime->machines_dir, machine->id.text, 0700, err);
    if (machine->dir < 0 || !write_description(machine, err))
        return NULL;
    machine->disk = disk_open(runtime, machine->id, O_RDWR | O_CREAT, err);
    return machine->disk < 0 ? NULL : TAKE(machine);
}

bool machine_launch(Machine *machine, int memory_file, Error **err)
{
    AUTO_CLOSE int image = template_open_image(machine->runtime->config.catalog,
                                               machine->hardware.template_digest, err);
    if (image < 0)
        return false;

    /* Of a fixed size, so that a guest cannot fill the host by provoking warnings. */
    machine->log = memfd_create("vmm-log", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (machine->log < 0 || ftruncate(machine->log, LOG_BYTES) < 0 ||
        fcntl(machine->log, F_ADD_SEALS, F_SEAL_GROW | F_SEAL_SHRINK | F_SEAL_SEAL) < 0)
        return error_errno(err, "make the VMM's log");
    return machine->ops->launch(machine, image, memory_file, err);
}

VmSpec machine_vm_spec(const Machine *machine, bool restores)
{
    const Hardware *hardware = &machine->hardware;

    return (VmSpec){
        .vmm = engine_vmm_index(machine->runtime,
                                engine_by_digest(machine->runtime, hardware->vmm_digest)),
        .accelerator = hardware->accelerator,
        .vcpus = (uint32_t)hardware->vcpus,
        .memory_mib = (uint32_t)hardware->memory_mib,
        .tsc_khz = (uint32_t)hardware->tsc_khz,
        .restores = restores,
    };
}

bool machine_open_memory(Machine *machine, FdList *proc, GuestMemory *out, Error **err)
{
    if (!launcher_open_memory(machine->runtime->config.launcher, machine->id, proc, err))
        return false;
    out->fd = proc->fds[PROC_FD_MEM];
    return machine->ops->locate_memory(machine, proc, out, err);
}

bool machine_open_network(Machine *machine, Error **err)
{
    return machine->network.count || launcher_open_network(machine->runtime->config.launcher,
                                                           machine->id, &machine->network, err);
}

Machine *machine_boot(Runtime *runtime, const Hardware *hardware, int64_t deadline, Error **err)
{
    AUTO_MACHINE Machine *machine = machine_new(runtime, hardware, err);

    if (!machine || !disk_format(machine->disk, hardware->disk_mib, err) ||
        !machine_launch(machine, -1, err))
        return NULL;
    if (machine->ops->connect(machine, err) && machine_thaw(machine, err) &&
        machine_renew_until(machine, "berth", deadline, err))
        return TAKE(machine);
    machine_explain(machine, err);
    error_prefix(err, "boot a guest");
    return NULL;
}

static bool reopen(Machine *machine, Error **err)
{
    Runtime *runtime = machine->runtime;

    machine->pidfd = launcher_find(runtime->config.launcher, machine->id, err);
    if (machine->pidfd < 0)
        return false;
    machine->dir = file_open(runtime->machines_dir, machine->id.text, O_RDONLY | O_DIRECTORY, err);
    if (machine->dir < 0 || !machine_read_hardware(runtime, machine->id, &machine->hardware, err))
        return false;
    machine->ops = engine_ops[machine->hardware.runtime];
    machine->disk = disk_open(runtime, machine->id, O_RDWR, err);
    return machine->disk >= 0 && machine->ops->connect(machine, err);
}

Machine *machine_adopt(Runtime *runtime, Id id, Error **err)
{
    Machine *machine = allocate(runtime, id);
    if (reopen(machine, err))
        return machine;
    machine_release(machine);
    return NULL;
}

bool machine_freeze(Machine *machine, Error **err)
{
    if (!machine->ops->freeze(machine, err))
        return false;
    machine->frozen = true;
    return true;
}

bool machine_thaw(Machine *machine, Error **err)
{
    if (!disk_pace_apply(machine, err) || !machine->ops->thaw(machine, err))
        return false;
    machine->frozen = false;
    if (machine->link)
        guest_link_set_clock(machine->link);
    else
        machine->link = guest_link_open(machine, err);
    return machine->link != NULL;
}

static bool fill_disk(Machine *machine, Id source, int64_t disk_mib, Error **err)
{
    if (!id_is_set(source))
        return disk_format(machine->disk, disk_mib, err);
    AUTO_CLOSE int original = disk_open(machine->runtime, source, O_RDONLY, err);
    return original >= 0 && sparse_clone(original, machine->disk, err);
}

bool machine_replace_disk(Machine *machine, Id source, int64_t disk_mib, Error **err)
{
    LinkMessage attach = { .type = LINK_ATTACH_DISK, .offset = (uint64_t)(disk_mib * MIB) };

    machine->hardware.disk_mib = disk_mib;
    return (machine_call(machine, (LinkMessage){ .type = LINK_DETACH_DISK }, err) &&
            fill_disk(machine, source, disk_mib, err) &&
            disk_sync(machine->runtime, machine->disk, err) &&
            machine->ops->resize_disk(machine, disk_mib * MIB, err) &&
            machine_call(machine, attach, err) && write_description(machine, err)) ||
           machine_explain(machine, err) || error_wrap(err, "attach the disk");
}

bool machine_has_exited(const Machine *machine)
{
    return fd_wait(machine->pidfd, POLLIN, 0);
}

static void quote_tail(Error *error, const char *speaker, const char *text)
{
    size_t len = strlen(text);
    while (len && (text[len - 1] == '\n' || text[len - 1] == '\r'))
        len--;
    if (!len)
        return;
    size_t kept = MIN_OF(len, QUOTED_BYTES);
    AUTO_FREE char *before = error->text;
    error->text = xasprintf("%s (%s: %.*s)", before, speaker, (int)kept, text + len - kept);
}

bool machine_explain(Machine *machine, Error **err)
{
    AUTO_FREE char *log = xcalloc(LOG_BYTES + 1, 1);
    AUTO_BUFFER Buffer console = { 0 };
    JailUsage usage;

    if (!err || !*err)
        return false;
    if (machine->log >= 0 && pread(machine->log, log, LOG_BYTES, 0) > 0)
        quote_tail(*err,
                   machine->hardware.runtime == ENGINE_CONTAINER ? "the container said"
                                                                 : "the VMM said",
                   log);
    machine->ops->read_console(machine, &console);
    quote_tail(*err, "the guest's console said", buffer_text(&console));
    if (launcher_usage(machine->runtime->config.launcher, machine->id, &usage, NULL) &&
        usage.oom_kills > 0)
        quote_tail(*err, "the host", "out of memory");
    return false;
}

void machine_release(Machine *machine)
{
    if (!machine)
        return;
    guest_link_close(machine->link);
    if (machine->ops)
        machine->ops->disconnect(machine);
    fd_close(&machine->dir);
    fd_close(&machine->disk);
    fd_close(&machine->pidfd);
    fd_close(&machine->log);
    fd_list_close(&machine->network);
    members_free(hardware_members, &machine->hardware);
    free(machine);
}

bool machine_end(Runtime *runtime, Id id, Error **err)
{
    if (!id_is_set(id))
        return true;
    if (!launcher_end(runtime->config.launcher, id, err) ||
        !tree_remove(runtime->machines_dir, id.text, err))
        return false;
    pairs_release(runtime->pairs, id);
    return true;
}

void machine_discard(Machine **machine)
{
    if (!*machine)
        return;
    Runtime *runtime = (*machine)->runtime;
    Id id = (*machine)->id;
    AUTO_ERROR Error *failure = NULL;

    machine_release(TAKE(*machine));
    if (!machine_end(runtime, id, &failure) || !disk_remove(runtime, id, &failure))
        log_warning("discard machine %s: %s", id.text, failure->text);
}
