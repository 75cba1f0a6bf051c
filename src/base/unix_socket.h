/* Unix sockets. Sending never raises SIGPIPE. */
#pragma once

#include <sys/types.h>

#include "base/bytes.h"
#include "base/error.h"

enum { SOCKET_FDS_MAX = 8 };

typedef struct {
    int fds[SOCKET_FDS_MAX];
    size_t count;
} FdList;

void fd_list_close(FdList *list);
#define AUTO_FD_LIST __attribute__((cleanup(fd_list_close)))

/* Both name the socket through its directory, whose own path may be too long. -1 on failure. */
int unix_listen_at(int dir, const char *name, Error **err);
/* The result does not block. With no name, `dir` is the socket's file itself. */
int unix_connect_at(int dir, const char *name, Error **err);

/* Sends all of `data` before the deadline, with `fds` (which may be NULL) on its first byte. */
bool unix_send(int socket, Bytes data, const FdList *fds, int64_t deadline, Error **err);
/* One message and its descriptors; as recv(2). */
ssize_t unix_receive(int socket, void *data, size_t len, FdList *fds);
