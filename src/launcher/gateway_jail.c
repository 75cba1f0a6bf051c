#include "launcher/gateway_jail.h"

#include <grp.h>
#include <sched.h>
#include <signal.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "launcher/jail_steps.h"
#include "launcher/launcher.h"
#include "launcher/syscall_filter.h"

/* Older releases of c-ares draw their queries' ids from this device, and else from rand(). */
static bool enter_root(Error **err)
{
    if (!jail_make_stage(err))
        return false;
    if (mkdir("dev", 0755) < 0 || mknod("dev/urandom", S_IFCHR | 0444, makedev(1, 9)) < 0)
        return error_errno(err, "make the gateway's root");
    return jail_pivot(err) && jail_seal_root(err);
}

static bool drop_privileges(Error **err)
{
    for (int capability = 0; prctl(PR_CAPBSET_DROP, capability) == 0; capability++)
        continue;
    /* It holds secrets, so it leaves no dump. The change of uid would clear the last two. */
    return (setrlimit(RLIMIT_CORE, &(struct rlimit){ 0, 0 }) == 0 && unshare(CLONE_NEWIPC) == 0 &&
            setgroups(0, NULL) == 0 && setresgid(GATEWAY_ID, GATEWAY_ID, GATEWAY_ID) == 0 &&
            setresuid(GATEWAY_ID, GATEWAY_ID, GATEWAY_ID) == 0 &&
            prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && prctl(PR_SET_DUMPABLE, 0) == 0 &&
            prctl(PR_SET_PDEATHSIG, SIGKILL) == 0) ||
           error_errno(err, "become uid %d", GATEWAY_ID);
}

bool gateway_jail_enter(Error **err)
{
    AUTO_BUFFER Buffer filter = { 0 };

    return syscall_filter_for_gateway(&filter, err) && enter_root(err) && drop_privileges(err) &&
           jail_install_filter(buffer_bytes(&filter), 0, err);
}
