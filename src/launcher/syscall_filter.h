#pragma once

#include <seccomp.h>

#include "base/buffer.h"
#include "base/error.h"

/* The BPF program of the rules that `build` adds, which gives zero or a negative errno. A call that
 * no rule names fails with ENOSYS. */
bool syscall_filter_compile(int (*build)(scmp_filter_ctx filter, const void *context),
                            const void *context, Buffer *program, Error **err);
/* The BPF program of a VMM's allow-list. Other system calls fail with ENOSYS. */
bool syscall_filter_for_qemu(Buffer *program, Error **err);
/* Firecracker adds narrower filters of its own, one for each thread. */
bool syscall_filter_for_firecracker(Buffer *program, Error **err);
bool syscall_filter_for_gateway(Buffer *program, Error **err);
/* Keeps this process and its children from typing into a terminal, which may be root's. */
bool syscall_filter_guard_terminal(Error **err);
