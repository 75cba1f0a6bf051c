#include "runtime/container.h"

Machine *container_start(Runtime *runtime, const Hardware *hardware, Id disk, const char *hostname,
                         Error **err)
{
    (void)runtime, (void)hardware, (void)disk, (void)hostname;
    error_fill(err, ERR_PRECONDITION, "this build cannot start containers");
    return NULL;
}

const RuntimeOps container_ops = {
    .capabilities = CAN_DISK_DISCARD,
};
