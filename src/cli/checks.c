#include "cli/checks.h"

#include <fcntl.h>
#include <libgen.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "base/file.h"
#include "base/program.h"
#include "cli/default_runtime.h"
#include "cli/host.h"
#include "cli/teardown.h"
#include "launcher/jail.h"
#include "volume/volume.h"

#define FREE_SPACE_MIN (1 * GIB)
#define NEEDS(id) (1U << CHECK_##id)
#define NEEDS_JAIL                                                                                 \
    (NEEDS(MKFS_EXT4) | NEEDS(TEMPLATE) | NEEDS(TAP) | NEEDS(CGROUP) | NEEDS(REFLINK))

static bool check_root(Examination *examination, Error **err)
{
    (void)examination;
    return geteuid() == 0 ||
           error_set(err, ERR_FORBIDDEN, "this is user %u, and sudo is not installed", geteuid());
}

static bool check_qemu(Examination *examination, Error **err)
{
    QemuInstall *qemu = &examination->qemu;

    if (!qemu_install_find(qemu, err))
        return false;
    examination->finding = xasprintf("version %d.%d, %s", qemu->major, qemu->minor, qemu->binary);
    return true;
}

/* Lends the tool a sparse file in memory. */
static bool try_tool(const char *const argv[], off_t size, Error **err)
{
    AUTO_CLOSE int image = memfd_create("berth-doctor", MFD_CLOEXEC);

    if (image < 0 || ftruncate(image, size) < 0)
        return error_errno(err, "make a file in memory");
    return program_run(argv, image, deadline_in(MINUTE), NULL, err);
}

static bool check_mmdebstrap(Examination *examination, Error **err)
{
    (void)examination;
    return try_tool((const char *[]){ "mmdebstrap", "--version", NULL }, 0, err);
}

static bool check_mkfs_erofs(Examination *examination, Error **err)
{
    char empty[] = "/tmp/berth-doctor-XXXXXX";

    (void)examination;
    if (!mkdtemp(empty))
        return error_errno(err, "make a directory in /tmp");
    bool made = try_tool((const char *[]){ "mkfs.erofs", PROGRAM_LENT_PATH, empty, NULL }, 0, err);
    rmdir(empty);
    return made;
}

static bool check_mkfs_ext4(Examination *examination, Error **err)
{
    (void)examination;
    return try_tool((const char *[]){ "mkfs.ext4", "-qF", PROGRAM_LENT_PATH, NULL }, 8 * MIB, err);
}

static bool check_mkfs_xfs(Examination *examination, Error **err)
{
    (void)examination;
    return try_tool((const char *[]){ "mkfs.xfs", "-N", "-mreflink=1", PROGRAM_LENT_PATH, NULL },
                    GIB, err);
}

static bool check_skopeo(Examination *examination, Error **err)
{
    (void)examination;
    return try_tool((const char *[]){ "skopeo", "--version", NULL }, 0, err);
}

static bool check_umoci(Examination *examination, Error **err)
{
    (void)examination;
    return try_tool((const char *[]){ "umoci", "--version", NULL }, 0, err);
}

static bool check_template(Examination *examination, Error **err)
{
    const char *cache_dir = examination->settings->cache_dir;

    /* Opening a cache would make it. */
    if (access(cache_dir, F_OK) < 0)
        return error_errno(err, "the template and the kernel are not built: %s", cache_dir);
    Host host = { .catalog = template_catalog_open(cache_dir, -1, err) };
    const Template *template = host.catalog ? host_default_template(&host, err) : NULL;
    if (template)
        examination->finding = xasprintf(DEFAULT_TEMPLATE " is sha256:%.12s", template->digest);
    template_catalog_free(host.catalog);
    return template ||
           error_wrap(err, "the template and the kernel are not built in %s", cache_dir);
}

static bool check_tap(Examination *examination, Error **err)
{
    (void)examination;
    return jail_try_tap(err);
}

static bool check_cgroup(Examination *examination, Error **err)
{
    (void)examination;
    return cgroup_try(err);
}

static bool check_disk_space(Examination *examination, Error **err)
{
    struct statvfs space;

    if (statvfs(examination->place, &space) < 0)
        return error_errno(err, "measure %s", examination->place);
    long long available = (long long)space.f_bavail * (long long)space.f_frsize;
    if (available < FREE_SPACE_MIN)
        return error_set(err, ERR_CAPACITY, "%s has %lld MiB free, and %lld is the least",
                         examination->place, available / MIB, FREE_SPACE_MIN / MIB);
    examination->finding = xasprintf("%lld GiB free in %s", available / GIB, examination->place);
    return true;
}

bool examination_make_scratch(Examination *examination, Error **err)
{
    AUTO_FREE char *path = xasprintf("%s/" SCRATCH_PREFIX "XXXXXX", examination->place);
    State *scratch = &examination->scratch;

    if (!mkdtemp(path))
        return error_errno(err, "make a directory in %s", examination->place);
    scratch->path = examination->scratch_path = TAKE(path);
    return state_prepare(scratch, NULL, err) && state_lock(scratch, LOCK_OWNER, err) &&
           state_mark(scratch, err);
}

static bool check_state_dir(Examination *examination, Error **err)
{
    const Settings *settings = examination->settings;
    AUTO_STATE State state = STATE_AT(settings->state_dir);
    AUTO_ERROR Error *failure = NULL;

    state.dir = file_open(AT_FDCWD, state.path, O_RDONLY | O_DIRECTORY, &failure);
    if (state.dir < 0 && failure->kind != ERR_NOT_FOUND)
        return error_move(err, &failure);
    examination->finding = xstrdup(state.path);
    return (state.dir < 0 || state_check(&state, settings->config, err)) &&
           examination_make_scratch(examination, err);
}

static bool check_loop(Examination *examination, Error **err)
{
    (void)examination;
    return volume_try_loop(err);
}

static bool check_reflink(Examination *examination, Error **err)
{
    AUTO_CLOSE int disks = volume_open(examination->scratch.dir, err);

    examination->finding =
        xstrdup(examination->reflinks_natively ? "native" : "through an XFS image of Berth's own");
    return disks >= 0 && (volume_try_reflink(disks, err) ||
                          error_wrap(err, "the file system has none, and no XFS image mounts"));
}

const Check checks[CHECK_COUNT] = {
    [CHECK_ROOT] = { "root", 0, check_root, "Run this as root, or install sudo." },
    [CHECK_QEMU] = { "qemu", 0, check_qemu,
                     "Install the package qemu-system-x86, version 8.2 or later. On Debian 12: "
                     "apt install -t bookworm-backports qemu-system-x86" },
    [CHECK_MMDEBSTRAP] = { "mmdebstrap", 0, check_mmdebstrap, "Install the package mmdebstrap." },
    [CHECK_MKFS_EROFS] = { "mkfs.erofs", 0, check_mkfs_erofs, "Install the package erofs-utils." },
    [CHECK_MKFS_EXT4] = { "mkfs.ext4", 0, check_mkfs_ext4, "Install the package e2fsprogs." },
    [CHECK_MKFS_XFS] = { "mkfs.xfs", 0, check_mkfs_xfs, "Install the package xfsprogs." },
    [CHECK_SKOPEO] = { "skopeo", 0, check_skopeo, "To pull images, install the package skopeo." },
    [CHECK_UMOCI] = { "umoci", 0, check_umoci, "To import images, install the package umoci." },
    [CHECK_TEMPLATE] = { "template", NEEDS(ROOT), check_template,
                         "Run `berth init`, with the same --cache-dir." },
    [CHECK_NAMESPACES] = { "namespaces", NEEDS(ROOT), check_namespaces,
                           "Give Berth CAP_SYS_ADMIN (in a container: --privileged), and keep the "
                           "user.max_*_namespaces sysctls above 0." },
    [CHECK_TAP] = { "tap", NEEDS(NAMESPACES), check_tap,
                    "Run `modprobe -a tun nft_tproxy nft_reject_ipv4`. In a container, pass "
                    "/dev/net/tun in and give it "
                    "CAP_NET_ADMIN." },
    [CHECK_CGROUP] = { "cgroup", NEEDS(ROOT), check_cgroup,
                       "Mount /sys/fs/cgroup writable, with the memory, cpu and pids controllers. "
                       "Under systemd, set Delegate=yes." },
    [CHECK_DISK_SPACE] = { "disk-space", NEEDS(ROOT), check_disk_space,
                           "Free some space, or choose another --state-dir." },
    [CHECK_STATE_DIR] = { "state-dir", NEEDS(DISK_SPACE), check_state_dir,
                          "Choose a --state-dir that is new, empty or this Berth's own, on a "
                          "writable file system." },
    [CHECK_LOOP] = { "loop", NEEDS(ROOT), check_loop,
                     "Run `modprobe loop`. In a container, pass /dev/loop-control and the loop "
                     "devices in." },
    [CHECK_REFLINK] = { "reflink",
                        NEEDS(STATE_DIR) | NEEDS(LOOP) | NEEDS(MKFS_XFS) | NEEDS(NAMESPACES),
                        check_reflink,
                        "Run `modprobe xfs`, or put --state-dir on XFS or btrfs. Until then disks "
                        "are cloned by copying, which is slow." },
    [CHECK_BOOT] = { "boot", NEEDS(QEMU) | NEEDS_JAIL, check_boot,
                     "Act on the words of the jail, QEMU or the guest above. If the template is "
                     "damaged, remove the cache directory and run `berth init`." },
    [CHECK_KVM] = { "kvm", NEEDS(BOOT), check_kvm,
                    "Enable virtualization in the firmware (in a VM: nested virtualization) and "
                    "run "
                    "`modprobe kvm_intel` or `modprobe kvm_amd`. Until then guests are emulated." },
    [CHECK_FIRECRACKER] = { "firecracker", NEEDS_JAIL, check_firecracker,
                            "On a host where KVM works, run `berth runtime install fc`. Until then "
                            "QEMU stands in for it." },
    [CHECK_CONTAINER] = { "container", NEEDS_JAIL, check_container,
                          "Act on the words above; a container needs user namespaces, loop "
                          "devices, "
                          "veth, EROFS and overlayfs. Or leave out --enable-runtime container." },
};

bool check_applies(const Examination *examination, CheckId id)
{
    return id != CHECK_CONTAINER || settings_allow_containers(examination->settings);
}

bool check_is_optional(const Examination *examination, CheckId id)
{
    if (id == CHECK_KVM)
        return !examination->settings->require_kvm;
    if (id == CHECK_FIRECRACKER || id == CHECK_SKOPEO || id == CHECK_UMOCI)
        return true;
    return (id == CHECK_LOOP || id == CHECK_MKFS_XFS) && examination->reflinks_natively;
}

/* Beside the state directory, unless that is a mount point: a server may be using it. */
static char *find_place(const char *state_dir)
{
    AUTO_FREE char *real = realpath(state_dir, NULL);
    AUTO_FREE char *path = xstrdup(real ? real : state_dir);
    struct statx status;

    if (real && statx(AT_FDCWD, real, 0, 0, &status) == 0 &&
        (status.stx_attributes & STATX_ATTR_MOUNT_ROOT))
        return TAKE(path);
    do {
        AUTO_FREE char *child = TAKE(path);
        path = xstrdup(dirname(child));
    } while (strlen(path) > 1 && access(path, F_OK) < 0);
    return TAKE(path);
}

void examination_begin(Examination *examination, const Settings *settings)
{
    *examination = (Examination){
        .settings = settings,
        .place = find_place(settings->state_dir),
        .scratch = STATE_AT(NULL),
    };
    AUTO_CLOSE int place = file_open(AT_FDCWD, examination->place, O_RDONLY | O_DIRECTORY, NULL);
    examination->reflinks_natively = volume_try_reflink(place, NULL);
    if (geteuid() == 0)
        teardown_abandoned_scratch(examination->place);
}

bool examination_end(Examination *examination, Error **err)
{
    AUTO_FREE char *path = TAKE(examination->scratch_path);
    bool removed = examination->scratch.dir < 0 || teardown_state(&examination->scratch, err);

    state_close(&examination->scratch);
    qemu_install_free(&examination->qemu);
    free(examination->place);
    free(examination->finding);
    if (!removed)
        return error_wrap(err, "remove %s", path);
    return !path || rmdir(path) == 0 || error_errno(err, "remove %s", path);
}
