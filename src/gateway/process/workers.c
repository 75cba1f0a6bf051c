#include "gateway/process/workers.h"

#include <errno.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include "gateway/process/name_server.h"
#include "gateway/process/relays.h"

/* After each refusal for a limit, so that a flood costs the guest more than the gateway. */
#define REFUSAL_PAUSE MILLISECOND

enum { SPARE_WORKERS = 2, IDLE_MS = 30000 };

static int waiting_room = -1;
static atomic_int idle_workers;

/* By descriptor. A wake for one that has been closed and used again finds nothing to read. */
static pthread_mutex_t owners_lock = PTHREAD_MUTEX_INITIALIZER;
static Tenant **owners;
static size_t owner_count;

static void arm(int fd, int operation)
{
    epoll_ctl(waiting_room, operation, fd,
              &(struct epoll_event){ EPOLLIN | EPOLLONESHOT, .data.fd = fd });
}

void workers_add(Tenant *tenant)
{
    LOCK_SCOPE(&owners_lock);

    for (size_t i = 0; i < tenant->sockets.count; i++) {
        size_t fd = (size_t)tenant->sockets.fds[i];
        if (fd >= owner_count) {
            owners = xrealloc(owners, 2 * fd, sizeof(void *));
            memset(owners + owner_count, 0, (2 * fd - owner_count) * sizeof(void *));
            owner_count = 2 * fd;
        }
        owners[fd] = tenant_hold(tenant);
        arm((int)fd, EPOLL_CTL_ADD);
    }
}

void workers_remove(Tenant *tenant)
{
    LOCK_SCOPE(&owners_lock);

    for (size_t i = 0; i < tenant->sockets.count; i++) {
        epoll_ctl(waiting_room, EPOLL_CTL_DEL, tenant->sockets.fds[i], NULL);
        tenant_drop(&owners[tenant->sockets.fds[i]]);
    }
}

static Tenant *hold_owner(int fd)
{
    LOCK_SCOPE(&owners_lock);
    return owners[fd] ? tenant_hold(owners[fd]) : NULL;
}

static void serve_datagram(Tenant *tenant, int socket)
{
    uint8_t message[DNS_QUERY_MAX];
    struct sockaddr_storage sender;
    socklen_t sender_len = sizeof sender;
    AUTO_BUFFER Buffer reply = { 0 };
    ssize_t len =
        recvfrom(socket, message, sizeof message, 0, (struct sockaddr *)&sender, &sender_len);

    if (tenant->is_flooding)
        clock_sleep(REFUSAL_PAUSE);
    arm(socket, EPOLL_CTL_MOD);
    if (len < 0)
        return;
    tenant->is_flooding = !name_server_answer(tenant, (Bytes){ message, (size_t)len }, &reply);
    if (reply.len)
        sendto(socket, reply.data, reply.len, 0, (struct sockaddr *)&sender, sender_len);
}

static void serve_stream(Tenant *tenant, int listener, bool is_relieved)
{
    static const Trouble no_thread = { true, "gateway_busy",
                                       "the gateway cannot start another thread" };
    int fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    bool is_stuck = fd < 0 && errno != EAGAIN;
    const Trouble *limit = fd < 0        ? NULL
                           : is_relieved ? tenant_begin_task(tenant, TASK_CONNECTION)
                                         : &no_thread;
    Connection connection;

    if (limit || is_stuck)
        clock_sleep(REFUSAL_PAUSE);
    arm(listener, EPOLL_CTL_MOD);
    if (fd < 0)
        return;
    connection_begin(&connection, tenant, fd);
    if (limit)
        connection_refuse(&connection, limit);
    else if (listener == tenant->sockets.fds[NETWORK_FD_DNS_TCP])
        name_server_converse(tenant, fd);
    else
        relay_any(&connection);
    /* First, so that a guest which sees the end can count on the room. */
    if (!limit)
        tenant_end_task(tenant, TASK_CONNECTION);
    connection_end(&connection);
}

static void *work(void *unused);

static bool add_worker(Error **err)
{
    idle_workers++;
    if (thread_start("relay", work, NULL, NULL, err))
        return true;
    idle_workers--;
    return false;
}

static void *work(void *unused)
{
    (void)unused;
    for (;; idle_workers++) {
        struct epoll_event event;
        int ready = epoll_wait(waiting_room, &event, 1, IDLE_MS);
        int others = --idle_workers;

        if (ready < 1 && others >= SPARE_WORKERS)
            return NULL;
        bool is_relieved = others > 0 || add_worker(NULL);
        AUTO_TENANT Tenant *tenant = ready < 1 ? NULL : hold_owner(event.data.fd);
        if (tenant && event.data.fd == tenant->sockets.fds[NETWORK_FD_DNS_UDP])
            serve_datagram(tenant, event.data.fd);
        else if (tenant)
            serve_stream(tenant, event.data.fd, is_relieved);
    }
}

bool workers_start(Error **err)
{
    waiting_room = epoll_create1(EPOLL_CLOEXEC);
    return waiting_room >= 0 ? add_worker(err) : error_errno(err, "wait for sockets");
}
