#include "launcher/netlink.h"

#include <errno.h>
#include <string.h>

static void end_message(NetlinkBatch *batch)
{
    if (batch->last)
        batch->len += MNL_ALIGN(batch->last->nlmsg_len);
    batch->last = NULL;
}

struct nlmsghdr *netlink_add(NetlinkBatch *batch, uint16_t type, uint16_t flags, const void *header,
                             size_t size)
{
    end_message(batch);
    batch->last = mnl_nlmsg_put_header(batch->bytes + batch->len);
    batch->last->nlmsg_type = type;
    batch->last->nlmsg_flags = NLM_F_REQUEST | flags;
    memcpy(mnl_nlmsg_put_extra_header(batch->last, size), header, size);
    return batch->last;
}

/* The kernel does the work within the send, and answers only what it refuses. */
bool netlink_send(NetlinkBatch *batch, int protocol, const char *doing, Error **err)
{
    AUTO_CLOSE int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, protocol);
    struct {
        struct nlmsghdr header;
        struct nlmsgerr refusal;
    } answer = { 0 };

    end_message(batch);
    bool sent = fd >= 0 && send(fd, batch->bytes, batch->len, 0) == (ssize_t)batch->len;
    *batch = (NetlinkBatch){ 0 };
    if (sent && recv(fd, &answer, sizeof answer, MSG_DONTWAIT) > 0)
        errno = -answer.refusal.error;
    else if (sent && errno == EAGAIN)
        return true;
    return error_errno(err, "%s", doing);
}
