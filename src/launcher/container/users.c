#include <fcntl.h>
#include <grp.h>
#include <linux/capability.h>
#include <linux/securebits.h>
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "base/file.h"
#include "launcher/container/parts.h"
#include "volume/loop.h"

/* Above the server's and the VMMs' ids, and between the ranges that systemd keeps for itself. */
enum { FIRST_ID = 0x71800000, END_ID = 0x7ffe0000, RANGE_SIZE = 65536 };
_Static_assert(FIRST_ID > SERVICE_ID + (1 << 22), "containers would share ids with VMMs");

/* What installing packages and changing users take. CAP_SYS_ADMIN lets the agent set the host name;
 * it keeps that one from its commands. */
#define BIT(capability) (1ULL << (capability))
#define KEPT_CAPABILITIES                                                                          \
    (BIT(CAP_CHOWN) | BIT(CAP_DAC_OVERRIDE) | BIT(CAP_FOWNER) | BIT(CAP_FSETID) | BIT(CAP_KILL) |  \
     BIT(CAP_SETGID) | BIT(CAP_SETUID) | BIT(CAP_SETPCAP) | BIT(CAP_NET_BIND_SERVICE) |            \
     BIT(CAP_SYS_CHROOT) | BIT(CAP_AUDIT_WRITE) | BIT(CAP_SETFCAP) | BIT(CAP_SYS_ADMIN))

enum { USER, NET, IPC, UTS, NAMESPACE_COUNT };

typedef struct {
    int proc;
    int namespaces[NAMESPACE_COUNT];
    Error **err;
} Founding;

/* The device is the container's alone until its last process has gone, so no two live containers
 * share a range, whichever server made them, and there is nothing to record. */
bool users_pick_range(int loop, uid_t *first, Error **err)
{
    const int ranges = (END_ID - FIRST_ID) / RANGE_SIZE;
    int number = loop_number(loop, err);

    if (number < 0)
        return false;
    if (number >= ranges)
        return error_set(err, ERR_CAPACITY, "all %d ranges of user ids are taken", ranges);
    *first = FIRST_ID + (uid_t)number * RANGE_SIZE;
    return true;
}

int users_loop_number(uid_t first)
{
    return first < FIRST_ID ? -1 : (int)((first - FIRST_ID) / RANGE_SIZE);
}

/* The kernel counts a namespace's processes, watches and queues against its owner's limits, so the
 * owner must not be root. An idmapped overlay, too, takes writes only from a mapped id. */
bool users_become_owner(uid_t first, Error **err)
{
    return (prctl(PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP) == 0 && setgroups(0, NULL) == 0 &&
            setresgid(first, first, first) == 0 && setresuid(first, first, first) == 0) ||
           error_errno(err, "become uid %u", first);
}

/* In a child that shares its waiting parent's memory and descriptors. */
static int open_own_namespaces(void *argument)
{
    static const char *const paths[] = {
        [USER] = "self/ns/user", [NET] = "self/ns/net", [IPC] = "self/ns/ipc", [UTS] = "self/ns/uts"
    };
    Founding *founding = argument;

    for (size_t i = 0; i < NAMESPACE_COUNT; i++) {
        founding->namespaces[i] = file_open(founding->proc, paths[i], O_RDONLY, founding->err);
        if (founding->namespaces[i] < 0)
            return 1;
    }
    /* No filter can see the flags of clone3, and this is the one kind that needs no capability. */
    return !file_put(founding->proc, "sys/user/max_user_namespaces", "0", founding->err);
}

static bool map_ids(int proc, pid_t member, uid_t first, Error **err)
{
    AUTO_FREE char *map = xasprintf("0 %u %d", first, RANGE_SIZE);
    AUTO_FREE char *users = xasprintf("%d/uid_map", member);
    AUTO_FREE char *groups = xasprintf("%d/gid_map", member);

    return file_put(proc, users, map, err) && file_put(proc, groups, map, err);
}

static bool found_namespaces(Founding *founding, uid_t first, Error **err)
{
    static _Alignas(16) uint8_t stack[64 << 10];
    const int shared = CLONE_VM | CLONE_VFORK | CLONE_FILES;
    const int fresh = CLONE_NEWUSER | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS;
    pid_t child =
        clone(open_own_namespaces, stack + sizeof stack, shared | fresh | SIGCHLD, founding);
    int status;

    if (child < 0)
        return error_errno(err, "make a user namespace");
    bool mapped = !*err && map_ids(founding->proc, child, first, err);
    if (waitpid(child, &status, 0) == child && status == 0)
        return mapped;
    return *err ? false : error_set(err, ERR_INTERNAL, "the maker of the namespaces was killed");
}

int users_make_namespaces(int proc, uid_t first, Error **err)
{
    Founding founding = { .proc = proc, .err = err };

    if (!found_namespaces(&founding, first, err))
        return -1;
    for (size_t i = NET; i < NAMESPACE_COUNT; i++) {
        if (setns(founding.namespaces[i], 0) < 0) {
            error_fill_errno(err, "enter the container's namespaces");
            return -1;
        }
    }
    return founding.namespaces[USER];
}

bool users_enter(int namespace, Error **err)
{
    if (setns(namespace, CLONE_NEWUSER) < 0)
        return error_errno(err, "enter the user namespace");
    for (int capability = 0; prctl(PR_CAPBSET_READ, capability) >= 0; capability++) {
        if (!(KEPT_CAPABILITIES & BIT(capability)) && prctl(PR_CAPBSET_DROP, capability) < 0)
            return error_errno(err, "drop capabilities");
    }
    return true;
}
