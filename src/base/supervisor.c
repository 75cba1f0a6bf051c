#include "base/supervisor.h"

#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/log.h"

#define VARIABLE "NOTIFY_SOCKET"

int supervisor_connect(void)
{
    AUTO_FREE char *name = xstrdup(getenv(VARIABLE));
    struct sockaddr_un address = { .sun_family = AF_UNIX };
    struct timeval patience = { .tv_sec = 5 };

    if (!name || !*name)
        return -1;
    unsetenv(VARIABLE);
    size_t len = strlen(name);
    if ((*name != '/' && *name != '@') || len >= sizeof address.sun_path) {
        log_warning("$" VARIABLE " is not the address of a Unix socket: %s", name);
        return -1;
    }
    memcpy(address.sun_path, name, len + 1);
    if (*name == '@')
        address.sun_path[0] = '\0';

    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    socklen_t size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + len);
    if (fd >= 0 && setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience) == 0 &&
        connect(fd, (struct sockaddr *)&address, size) == 0)
        return fd_take(&fd);
    log_warning("connect to $" VARIABLE ", %s: %m", name);
    return -1;
}

void supervisor_notify(int socket, const char *state)
{
    if (socket >= 0 && send(socket, state, strlen(state), MSG_NOSIGNAL) < 0)
        log_warning("send %s to $" VARIABLE ": %m", state);
}
