#include "runtime/machine.h"

const RuntimeOps firecracker_ops = {
    .capabilities = CAN_OWN_KERNEL | CAN_SAVED_MEMORY,
};
