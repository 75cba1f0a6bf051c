#pragma once

#include "base/buffer.h"
#include "base/error.h"

/* The BPF program of a container's allow-list. Other system calls fail, most with ENOSYS, and one
 * of another architecture kills the process. */
bool container_filter(Buffer *program, Error **err);
