#include "base/unix_socket.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/file.h"

typedef union {
    struct cmsghdr header;
    char room[CMSG_SPACE(SOCKET_FDS_MAX * sizeof(int))];
} Control;

void fd_list_close(FdList *list)
{
    while (list->count)
        fd_close(&list->fds[--list->count]);
}

static struct sockaddr_un address_at(int dir, const char *name)
{
    struct sockaddr_un address = { .sun_family = AF_UNIX };
    snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d%s%s", dir,
             name ? "/" : "", name ? name : "");
    return address;
}

int unix_listen_at(int dir, const char *name, Error **err)
{
    struct sockaddr_un address = address_at(dir, name);
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);

    if (fd >= 0 && bind(fd, (struct sockaddr *)&address, sizeof address) == 0 &&
        listen(fd, 16) == 0)
        return fd_take(&fd);
    error_fill_errno(err, "listen on %s", name);
    return -1;
}

int unix_connect_at(int dir, const char *name, Error **err)
{
    struct sockaddr_un address = address_at(dir, name);
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

    if (fd >= 0 && connect(fd, (struct sockaddr *)&address, sizeof address) == 0)
        return fd_take(&fd);
    error_fill_errno(err, "connect to %s", name ? name : "a socket");
    return -1;
}

static ssize_t send_some(int socket, Bytes data, const FdList *fds)
{
    struct iovec part = { (void *)data.data, data.len };
    struct msghdr message = { .msg_iov = &part, .msg_iovlen = 1 };
    Control control = { .room = { 0 } };

    if (fds && fds->count) {
        size_t size = fds->count * sizeof(int);
        control.header.cmsg_level = SOL_SOCKET;
        control.header.cmsg_type = SCM_RIGHTS;
        control.header.cmsg_len = CMSG_LEN(size);
        memcpy(control.room + CMSG_LEN(0), fds->fds, size);
        message.msg_control = &control;
        message.msg_controllen = CMSG_SPACE(size);
    }
    return sendmsg(socket, &message, MSG_NOSIGNAL | MSG_DONTWAIT);
}

bool unix_send(int socket, Bytes data, const FdList *fds, int64_t deadline, Error **err)
{
    while (data.len) {
        ssize_t sent = send_some(socket, data, fds);
        Bytes gone;
        if (sent > 0 && bytes_take(&data, (size_t)sent, &gone))
            fds = NULL;
        else if (errno != EAGAIN && errno != EINTR)
            return error_errno(err, "send");
        else if (!fd_wait(socket, POLLOUT, deadline))
            return error_set(err, ERR_UNAVAILABLE, "send: the peer does not read");
    }
    return true;
}

ssize_t unix_receive(int socket, void *data, size_t len, FdList *fds)
{
    struct iovec part = { data, len };
    Control control;
    struct msghdr message = {
        .msg_iov = &part,
        .msg_iovlen = 1,
        .msg_control = &control,
        .msg_controllen = sizeof control,
    };

    fds->count = 0;
    ssize_t got = TEMP_FAILURE_RETRY(recvmsg(socket, &message, MSG_CMSG_CLOEXEC));
    struct cmsghdr *header = got >= 0 ? CMSG_FIRSTHDR(&message) : NULL;
    if (header && header->cmsg_level == SOL_SOCKET && header->cmsg_type == SCM_RIGHTS) {
        fds->count = (header->cmsg_len - CMSG_LEN(0)) / sizeof(int);
        memcpy(fds->fds, CMSG_DATA(header), fds->count * sizeof(int));
    }
    return got;
}
