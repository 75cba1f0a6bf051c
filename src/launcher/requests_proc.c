/* What the server may have of a jail's /proc directory. */
#include <fcntl.h>
#include <linux/capability.h>
#include <string.h>
#include <sys/pidfd.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "base/file.h"
#include "launcher/jail.h"
#include "launcher/requests.h"
#include "link/guest_network.h"

static void set_effective_sys_admin(bool on)
{
    struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = { 0 };

    if (syscall(SYS_capget, &header, sets) < 0)
        abort();
    sets[0].effective &= ~CAP_TO_MASK(CAP_SYS_ADMIN);
    if (on)
        sets[0].effective |= sets[0].permitted & CAP_TO_MASK(CAP_SYS_ADMIN);
    if (syscall(SYS_capset, &header, sets) < 0)
        abort();
}

/* The /proc directory of the jail's process, and of no later one with the same pid. */
static int open_proc(Root *root, Id jail, Error **err)
{
    pid_t pid;
    AUTO_CLOSE int pidfd = root_open_process(root, jail, &pid, err);
    if (pidfd < 0)
        return -1;

    AUTO_FREE char *path = xasprintf("/proc/%d", pid);
    AUTO_CLOSE int proc = file_open(AT_FDCWD, path, O_RDONLY | O_DIRECTORY, err);
    if (proc >= 0 && pidfd_send_signal(pidfd, 0, NULL, 0) < 0) {
        error_fill(err, ERR_NOT_FOUND, "the jail's process has exited");
        return -1;
    }
    return fd_take(&proc);
}

/* Until it has executed the VMM, the process is a copy of this one, with the host's root. */
static int open_vmm_proc(Root *root, Id jail, Error **err)
{
    AUTO_CLOSE int proc = open_proc(root, jail, err);
    struct stat owner;

    if (proc >= 0 && (fstatat(proc, "mem", &owner, 0) < 0 || owner.st_uid <= SERVICE_ID ||
                      owner.st_uid > SERVICE_ID + (1 << 22))) {
        error_fill(err, ERR_NOT_READY, "the jail has not dropped its privileges");
        return -1;
    }
    return fd_take(&proc);
}

bool request_open_memory(Root *root, Exchange *exchange, Error **err)
{
    AUTO_CLOSE int proc = open_vmm_proc(root, exchange->request.jail, err);

    if (proc < 0)
        return false;
    /* A pagemap that was opened with this capability shows physical addresses. */
    set_effective_sys_admin(false);
    bool opened = give(exchange, file_open(proc, "mem", O_RDWR, err)) &&
                  give(exchange, file_open(proc, "pagemap", O_RDONLY, err)) &&
                  give(exchange, file_open(proc, "maps", O_RDONLY, err)) &&
                  give(exchange, file_open(proc, "smaps", O_RDONLY, err));
    set_effective_sys_admin(true);
    return opened;
}

/* It is a mount point in a root that the VMM can neither write nor change. */
bool request_open_scratch(Root *root, Exchange *exchange, Error **err)
{
    AUTO_CLOSE int proc = open_vmm_proc(root, exchange->request.jail, err);
    return proc >= 0 && give(exchange, file_open(proc, "root" JAIL_SCRATCH,
                                                 O_PATH | O_DIRECTORY | O_NOFOLLOW, err));
}

void root_count_traffic(Root *root, Id jail, JailUsage *usage)
{
    enum { RECEIVED_BYTES = 0, SENT_BYTES = 8 };
    AUTO_BUFFER Buffer table = { 0 };
    AUTO_CLOSE int proc = open_proc(root, jail, NULL);

    if (proc < 0)
        return;
    file_read(proc, "net/dev", 64 * KIB, &table, NULL);
    /* What a tap receives, its guest has sent. */
    char *tap = strstr(buffer_text(&table), JAIL_TAP ":");
    char *cursor = tap ? tap : strstr(buffer_text(&table), NETWORK_DEVICE ":");
    if (!cursor)
        return;
    cursor = strchr(cursor, ':') + 1;
    for (int column = 0; column <= SENT_BYTES; column++) {
        int64_t value = strtoll(cursor, &cursor, 10);
        if (column == (tap ? RECEIVED_BYTES : SENT_BYTES))
            usage->network_tx_bytes = value;
        else if (column == (tap ? SENT_BYTES : RECEIVED_BYTES))
            usage->network_rx_bytes = value;
    }
}
