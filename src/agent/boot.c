#include "agent/boot.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
/* After sys/socket.h, which it needs. */
#include <linux/vm_sockets.h>

#include "agent/counter.h"
#include "agent/identity.h"
#include "agent/network.h"
#include "agent/root.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "link/message.h"

#define DEVICE_PATIENCE (20 * SECOND)
#define VSOCK_DRIVER "/sys/bus/virtio/drivers/vmw_vsock_virtio_transport"

enum { INERT = MS_NOSUID | MS_NODEV | MS_NOEXEC, KIB_PER_INODE = 8 };

static bool mount_kernel_file_systems(Error **err)
{
    static const struct {
        const char *type;
        const char *path;
        unsigned long flags;
        const char *options;
    } mounts[] = {
        { "proc", "/proc", INERT, NULL },
        { "sysfs", "/sys", INERT, NULL },
        { "cgroup2", "/sys/fs/cgroup", INERT, NULL },
        { "devtmpfs", "/dev", MS_NOSUID, "mode=755,size=1m" },
        { "devpts", "/dev/pts", MS_NOSUID | MS_NOEXEC, "gid=5,mode=620,ptmxmode=666" },
        { "mqueue", "/dev/mqueue", INERT, NULL },
    };

    for (size_t i = 0; i < COUNT_OF(mounts); i++) {
        mkdir(mounts[i].path, 0755); /* a failure shows in the next step */
        if (mount(mounts[i].type, mounts[i].path, mounts[i].type, mounts[i].flags,
                  mounts[i].options) < 0)
            return error_errno(err, "mount %s", mounts[i].path);
    }
    return true;
}

/* Killing frees none of their memory, so all of them full must leave room to run `rm`. They are
 * sized by what is free: in a small guest the kernel itself takes nearly half of the total. */
static bool mount_memory_file_systems(Error **err)
{
    static const struct {
        const char *path;
        unsigned mode;
        unsigned percent;
    } mounts[] = {
        { "/dev/shm", 01777, 40 },
        { IDENTITY_DIRECTORY, 0755, 2 },
    };
    uint64_t free_kib = counter_read_file(AT_FDCWD, "/proc/meminfo", "MemAvailable:");

    for (size_t i = 0; i < COUNT_OF(mounts); i++) {
        uint64_t kib = free_kib * mounts[i].percent / 100;
        AUTO_FREE char *options = xasprintf("mode=%o,size=%" PRIu64 "k,nr_inodes=%" PRIu64,
                                            mounts[i].mode, kib, kib / KIB_PER_INODE);
        mkdir(mounts[i].path, 0755);
        if (mount("tmpfs", mounts[i].path, "tmpfs", MS_NOSUID | MS_NODEV, options) < 0)
            return error_errno(err, "mount %s", mounts[i].path);
    }
    return true;
}

bool boot_add_usual_files(Error **err)
{
    static const char *const links[][2] = {
        { "/proc/self/fd", "/dev/fd" },
        { "/proc/self/fd/0", "/dev/stdin" },
        { "/proc/self/fd/1", "/dev/stdout" },
        { "/proc/self/fd/2", "/dev/stderr" },
    };

    for (size_t i = 0; i < COUNT_OF(links); i++) {
        if (symlink(links[i][0], links[i][1]) < 0)
            return error_errno(err, "make %s", links[i][1]);
    }
    return chmod("/dev/fuse", 0666) == 0 || errno == ENOENT ||
           error_errno(err, "open up /dev/fuse");
}

static void tune_kernel(void)
{
    static const char *const settings[][2] = {
        /* There are no more modules, and each search for one would start a process. */
        { "/proc/sys/kernel/modprobe", "\n" },
        { "/proc/sys/net/ipv4/ping_group_range", "0 2147483647" },
        /* These two wake an idle guest every second. */
        { "/proc/sys/vm/compaction_proactiveness", "0" },
        { "/proc/sys/vm/stat_interval", "30" },
        /* The console is slow, and a fork bomb's list is long. */
        { "/proc/sys/vm/oom_dump_tasks", "0" },
    };

    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        AUTO_ERROR Error *err = NULL;
        if (!file_put(AT_FDCWD, settings[i][0], settings[i][1], &err))
            log_warning("%s", err->text);
    }
}

static bool load_modules(Error **err)
{
    AUTO_NAMES char **names = dir_list(AT_FDCWD, "/modules", err);

    if (!names)
        return false;
    for (char **name = names; *name; name++) {
        AUTO_FREE char *path = xasprintf("/modules/%s", *name);
        AUTO_CLOSE int module = file_open(AT_FDCWD, path, O_RDONLY, err);
        if (module < 0)
            return false;
        /* ENODEV is a faster variant of something, which this CPU cannot use. */
        if (syscall(SYS_finit_module, module, "", 0) < 0 && errno != EEXIST && errno != ENODEV)
            return error_errno(err, "load %s", path);
    }
    return tree_remove(AT_FDCWD, "/modules", err);
}

static bool is_read_only(const char *device)
{
    AUTO_FREE char *path = xasprintf("/sys/block/%s/ro", device);
    AUTO_BUFFER Buffer text = { 0 };

    return file_read(AT_FDCWD, path, KIB, &text, NULL) && text_equal(buffer_text(&text), "1\n");
}

static bool is_writable(const char *device)
{
    return !is_read_only(device);
}

/* The path of a device whose name matches, and which `fits` if that is given. */
static char *await_device(const char *pattern, bool (*fits)(const char *name), const char *purpose,
                          Error **err)
{
    int64_t deadline = deadline_in(DEVICE_PATIENCE);

    do {
        AUTO_NAMES char **names = dir_list(AT_FDCWD, "/dev", NULL);
        for (char **name = names; name && *name; name++) {
            if (fnmatch(pattern, *name, 0) == 0 && (!fits || fits(*name)))
                return xasprintf("/dev/%s", *name);
        }
        clock_sleep(5 * MILLISECOND);
    } while (clock_monotonic() < deadline);
    error_fill(err, ERR_TIMEOUT, "no device /dev/%s appeared for the %s", pattern, purpose);
    return NULL;
}

/* The VMMs order the two differently, and Firecracker makes up their serial numbers. */
static bool mount_root(Error **err)
{
    AUTO_FREE char *template = await_device("vd?", is_read_only, "template", err);
    AUTO_FREE char *disk = template ? await_device("vd?", is_writable, "disk", err) : NULL;

    return disk && root_open(template, disk, err) && root_attach(err);
}

static bool open_identity(Error **err)
{
    AUTO_CLOSE int dir = file_open(AT_FDCWD, IDENTITY_DIRECTORY, O_PATH | O_DIRECTORY, err);
    return dir >= 0 && identity_open(dir, err) && identity_open_generator(err);
}

bool boot_machine(Error **err)
{
    umask(022);
    if (!mount_kernel_file_systems(err))
        return false;
    tune_kernel();
    return load_modules(err) && mount_memory_file_systems(err) && boot_add_usual_files(err) &&
           open_identity(err) && network_start(err) && mount_root(err);
}

/* Loading a driver binds its devices at once. */
static bool has_vsock(void)
{
    AUTO_NAMES char **names = dir_list(AT_FDCWD, VSOCK_DRIVER, NULL);

    for (char **name = names; name && *name; name++) {
        if (text_after(*name, "virtio"))
            return true;
    }
    return false;
}

static int listen_on_vsock(Error **err)
{
    struct sockaddr_vm address = { .svm_family = AF_VSOCK,
                                   .svm_cid = VMADDR_CID_ANY,
                                   .svm_port = LINK_VSOCK_PORT };
    AUTO_CLOSE int fd = socket(AF_VSOCK, SOCK_STREAM | SOCK_CLOEXEC, 0);

    if (fd >= 0 && bind(fd, (struct sockaddr *)&address, sizeof address) == 0 &&
        listen(fd, 16) == 0)
        return fd_take(&fd);
    error_fill_errno(err, "listen on vsock");
    return -1;
}

int boot_open_link(Error **err)
{
    if (has_vsock())
        return listen_on_vsock(err);
    AUTO_FREE char *port = await_device("vport*p1", NULL, "link", err);
    return port ? file_open(AT_FDCWD, port, O_RDWR | O_NONBLOCK, err) : -1;
}
