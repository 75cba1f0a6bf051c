#include "cli/egress/decoys.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <string.h>

#include "base/file.h"
#include "base/thread.h"
#include "gateway/dns.h"
#include "launcher/links.h"

#define REPLY "HTTP/1.1 200 OK\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"

enum { PREFIX_BITS = 24, RESOLVER = 0 };

static const Link near = { 64, .name = "near" };
static const Link far = { 65, .name = "far" };

static bool listen_at(Decoys *decoys, const char *host, int type, uint16_t port, Error **err)
{
    struct sockaddr_in address = { AF_INET, htons(port), .sin_addr = { inet_addr(host) } };
    int fd = socket(AF_INET, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    decoys->is_stream[decoys->count] = type == SOCK_STREAM;
    decoys->sockets[decoys->count++] = fd;
    return (fd >= 0 && bind(fd, (struct sockaddr *)&address, sizeof address) == 0 &&
            (type != SOCK_STREAM || listen(fd, SOMAXCONN) == 0)) ||
           error_errno(err, "open a decoy");
}

static bool open_place(Decoys *decoys, const char *host, Error **err)
{
    NetlinkBatch batch = { 0 };

    links_bring_up(&batch, far);
    links_add_address(&batch, far, host, PREFIX_BITS);
    return netlink_send(&batch, NETLINK_ROUTE, "give a decoy its address", err) &&
           listen_at(decoys, host, SOCK_DGRAM, 53, err) &&
           listen_at(decoys, host, SOCK_DGRAM, 443, err) &&
           listen_at(decoys, host, SOCK_STREAM, 53, err) &&
           listen_at(decoys, host, SOCK_STREAM, 80, err) &&
           listen_at(decoys, host, SOCK_STREAM, 443, err);
}

static int enter_new_network(Error **err)
{
    if (unshare(CLONE_NEWNET) == 0)
        return file_open(AT_FDCWD, "/proc/self/ns/net", O_RDONLY, err);
    error_fill_errno(err, "make a network namespace");
    return -1;
}

static bool enter(int network, Error **err)
{
    return setns(network, CLONE_NEWNET) == 0 || error_errno(err, "enter a network namespace");
}

bool decoys_open(Decoys *decoys, Error **err)
{
    AUTO_CLOSE int theirs = enter_new_network(err);
    AUTO_CLOSE int ours = theirs < 0 ? -1 : enter_new_network(err);
    NetlinkBatch batch = { 0 };

    links_bring_up(&batch, (Link){ .index = LOOPBACK_INDEX });
    links_add_pair(&batch, near, far, theirs);
    links_bring_up(&batch, near);
    links_add_address(&batch, near, DECOY_HOST, PREFIX_BITS);
    return ours >= 0 && netlink_send(&batch, NETLINK_ROUTE, "wire up the decoys", err) &&
           enter(theirs, err) && open_place(decoys, DECOY_SITE, err) &&
           open_place(decoys, DECOY_STRANGER, err) && enter(ours, err) &&
           listen_at(decoys, DECOY_HOST, SOCK_STREAM, 80, err);
}

static void take_datagram(Decoys *decoys, size_t place)
{
    uint8_t message[DNS_QUERY_MAX];
    struct sockaddr_in sender;
    struct sockaddr *peer = (struct sockaddr *)&sender;
    ssize_t len = recvfrom(decoys->sockets[place], message, sizeof message, 0, peer,
                           &(socklen_t){ sizeof sender });
    DnsAnswers answers = { .count = 1 };
    AUTO_BUFFER Buffer reply = { 0 };
    DnsQuery query = { 0 };

    if (len < 0)
        return;
    bool is_query = dns_read_query((Bytes){ message, (size_t)len }, &query);
    bool is_rebound = text_equal(query.name, DECOY_REBOUND_NAME);
    decoys->contacts +=
        place != RESOLVER || !(is_rebound || text_equal(query.name, DECOY_ALLOWED_NAME));
    address_parse(is_rebound ? DECOY_HOST : DECOY_SITE, answers.addresses);
    if (is_query)
        dns_add_reply(&reply, &query, DNS_NO_ERROR, &answers);
    sendto(decoys->sockets[place], buffer_text(&reply), reply.len, 0, peer, sizeof sender);
}

static void take_connection(Decoys *decoys, size_t place)
{
    AUTO_CLOSE int fd = accept4(decoys->sockets[place], NULL, NULL, SOCK_CLOEXEC);
    char request[4096];

    decoys->contacts += fd >= 0;
    if (fd >= 0 && fd_wait(fd, POLLIN, deadline_in(5 * SECOND)) &&
        recv(fd, request, sizeof request, 0) > 0)
        send(fd, REPLY, strlen(REPLY), MSG_NOSIGNAL);
}

static void *serve(void *argument)
{
    Decoys *decoys = argument;
    struct pollfd all[DECOY_SOCKETS_MAX];

    for (size_t i = 0; i < decoys->count; i++)
        all[i] = (struct pollfd){ decoys->sockets[i], POLLIN, 0 };
    while (poll(all, decoys->count, -1) >= 0) {
        for (size_t i = 0; i < decoys->count; i++) {
            if (all[i].revents)
                (decoys->is_stream[i] ? take_connection : take_datagram)(decoys, i);
        }
    }
    return NULL;
}

bool decoys_serve(Decoys *decoys, Error **err)
{
    return thread_start("decoys", serve, decoys, NULL, err);
}
