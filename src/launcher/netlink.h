/* Requests to the kernel about the calling thread's network namespace, gathered and sent at once.
 */
#pragma once

#include <libmnl/libmnl.h>

#include "base/error.h"

/* `{ 0 }` is empty. Every batch is fixed in the source, and far smaller than this. */
typedef struct {
    _Alignas(8) char bytes[4096];
    size_t len; /* without the last message, which may still grow */
    struct nlmsghdr *last;
} NetlinkBatch;

/* Starts a message with its family's header. Add attributes with libmnl. */
struct nlmsghdr *netlink_add(NetlinkBatch *batch, uint16_t type, uint16_t flags, const void *header,
                             size_t size);
/* Fails with the first refusal, and leaves the batch empty. */
bool netlink_send(NetlinkBatch *batch, int protocol, const char *doing, Error **err);
