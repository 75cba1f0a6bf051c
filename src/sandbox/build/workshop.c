/* The server's end of a workshop (template/workshop/workshop.h). All that comes back is hostile. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "base/file.h"
#include "runtime/disk.h"
#include "sandbox/build/inside.h"
#include "sandbox/capacity.h"
#include "sandbox/egress/inside.h"

#define REPORT_MAX MIB

enum { REPORT_DEPTH_MAX = 256, PIECE = 16 << 10 };

static bool make_pair(int type, int *near, FdList *far, Error **err)
{
    int ends[2];

    if (socketpair(AF_UNIX, type | SOCK_CLOEXEC, 0, ends) < 0)
        return error_errno(err, "connect to the workshop");
    *near = ends[0];
    far->fds[far->count++] = ends[1];
    return true;
}

static bool add_copy(FdList *fds, int fd, Error **err)
{
    int copy = fd < 0 ? -1 : fcntl(fd, F_DUPFD_CLOEXEC, 0);

    if (copy >= 0)
        fds->fds[fds->count++] = copy;
    return fd >= 0 && (copy >= 0 || error_errno(err, "pass a descriptor"));
}

static bool add_order(FdList *fds, const json_t *order, Error **err)
{
    AUTO_CLOSE int file = memfd_create("order", MFD_CLOEXEC);

    if (file < 0 || json_dumpfd(order, file, JSON_COMPACT) < 0 || lseek(file, 0, SEEK_SET) < 0)
        return error_errno(err, "write the workshop's order");
    return add_copy(fds, file, err);
}

/* Sparse, with room for an archive, its layers and their files. */
static bool add_disk(FdList *fds, Service *service, Error **err)
{
    AUTO_CLOSE int disk = library_make_file(service, NULL, err);
    int64_t mib = MIN_OF(3 * service->settings.max_template_mib + 256, DISK_MIB_MAX);

    return disk >= 0 && disk_format(disk, mib, err) && add_copy(fds, disk, err);
}

/* mkfs.erofs opens it again, as a user of the jail. Only the server can enter its directory. */
static bool add_product(FdList *fds, Workshop *workshop, Error **err)
{
    workshop->product = library_make_file(workshop->build->service, &workshop->product_name, err);
    return add_copy(fds, workshop->product, err) &&
           (fchmod(workshop->product, 0666) == 0 ||
            error_errno(err, "share the workshop's product"));
}

static void lend_network(Workshop *workshop, int socket, SandboxRecord *policy)
{
    AUTO_FD_LIST FdList sockets = { 0 };
    char mark;

    /* If they never come, the log says why. */
    policy->id = workshop->jail;
    workshop->is_lent = fd_wait(socket, POLLIN, deadline_in(MINUTE)) &&
                        unix_receive(socket, &mark, 1, &sockets) == 1 &&
                        sockets.count == NETWORK_FD_COUNT;
    if (workshop->is_lent)
        egress_lend(workshop->build->service, policy, workshop->jail, &sockets);
}

bool workshop_start(Workshop *workshop, json_t *order, int input, WorkshopNetwork network,
                    SandboxRecord *policy, Error **err)
{
    Service *service = workshop->build->service;
    AUTO_JSON json_t *owned = order;
    AUTO_FD_LIST FdList fds = { 0 };
    AUTO_CLOSE int sockets = -1;

    json_object_set_new(owned, "limit", json_integer(service->settings.max_template_mib * MIB));
    if (network != WORKSHOP_OFFLINE)
        json_object_set_new(owned, "authorities",
                            json_text(buffer_text(&service->egress->trusted)));
    if (!(input < 0 ? make_pair(SOCK_STREAM, &workshop->input, &fds, err)
                    : add_copy(&fds, input, err)) ||
        !make_pair(SOCK_STREAM, &workshop->log, &fds, err) ||
        !add_copy(&fds, fds.fds[STDOUT_FILENO], err) || !add_product(&fds, workshop, err) ||
        !add_order(&fds, owned, err) || !make_pair(SOCK_STREAM, &workshop->report, &fds, err) ||
        !add_disk(&fds, service, err) || !make_pair(SOCK_SEQPACKET, &sockets, &fds, err))
        return false;

    workshop->jail = id_new();
    AUTO_CLOSE int process = launcher_start_workshop(service->runtime->config.launcher,
                                                     workshop->jail, network, &fds, err);
    fd_list_close(&fds);
    if (process >= 0 && network == WORKSHOP_BEHIND_GATEWAY)
        lend_network(workshop, sockets, policy);
    return process >= 0;
}

/* A workshop's disk is sparse, so it could take the room that the records need. */
static bool may_go_on(const Workshop *workshop, Error **err)
{
    return build_goes_on(workshop->build, err) &&
           (!capacity_disk_is_short(workshop->build->service->capacity) ||
            error_set(err, ERR_CAPACITY, "the host's disk is nearly full"));
}

bool workshop_feed(Workshop *workshop, Bytes data, Error **err)
{
    while (data.len && may_go_on(workshop, err)) {
        ssize_t sent = send(workshop->input, data.data, data.len, MSG_DONTWAIT | MSG_NOSIGNAL);
        Bytes gone;
        if (sent >= 0)
            bytes_take(&data, (size_t)sent, &gone);
        else if (errno == EAGAIN)
            fd_wait(workshop->input, POLLOUT, deadline_in(BUILD_GLANCE));
        else
            break;
    }
    return !data.len;
}

/* Closes it at its end. */
static void read_some(struct pollfd *ready, int *fd, Buffer *out)
{
    ssize_t got = ready->revents ? read(*fd, buffer_reserve(out, PIECE), PIECE) : -1;

    if (got > 0)
        buffer_commit(out, (size_t)got);
    else if (ready->revents)
        fd_close(fd);
}

static bool collect(Workshop *workshop, Buffer *report, Error **err)
{
    while (workshop->log >= 0 || workshop->report >= 0) {
        struct pollfd ready[] = { { workshop->log, POLLIN, 0 }, { workshop->report, POLLIN, 0 } };
        AUTO_BUFFER Buffer said = { 0 };

        if (!may_go_on(workshop, err))
            return false;
        poll(ready, COUNT_OF(ready), deadline_poll_ms(deadline_in(BUILD_GLANCE)));
        read_some(&ready[0], &workshop->log, &said);
        read_some(&ready[1], &workshop->report, report);
        build_log(workshop->build, buffer_bytes(&said));
        if (report->len > REPORT_MAX)
            return error_set(err, ERR_INVALID, "the image's configuration is larger than 1 MiB");
    }
    return true;
}

/* The parser's stack grows with the depth. */
static bool is_shallow(const char *text)
{
    bool in_string = false;

    for (int depth = 0; *text; text++) {
        if (in_string && *text == '\\' && text[1])
            text++;
        else if (*text == '"')
            in_string = !in_string;
        else if (!in_string)
            depth += (*text == '[' || *text == '{') - (*text == ']' || *text == '}');
        if (depth > REPORT_DEPTH_MAX)
            return false;
    }
    return true;
}

static bool end_jail(Workshop *workshop, Error **err)
{
    Service *service = workshop->build->service;
    Id jail = workshop->jail;

    workshop->jail = (Id){ 0 };
    if (workshop->is_lent)
        gateway_detach(service->egress->gateway, jail);
    workshop->is_lent = false;
    return !id_is_set(jail) || launcher_end(service->runtime->config.launcher, jail, err);
}

json_t *workshop_finish(Workshop *workshop, Error **err)
{
    AUTO_BUFFER Buffer text = { 0 };

    fd_close(&workshop->input);
    if (!collect(workshop, &text, err))
        return NULL;
    bool was_denied = workshop->is_lent &&
                      egress_stats(workshop->build->service, workshop->jail).denied_connections;
    bool was_lent = workshop->is_lent;
    if (!end_jail(workshop, err))
        return NULL;

    AUTO_JSON json_t *report =
        is_shallow(buffer_text(&text)) ? json_loads(buffer_text(&text), 0, NULL) : NULL;
    const char *problem = json_get_text(report, "error");
    if (!report)
        error_fill(err, ERR_INTERNAL,
                   "the tools' jail ended without a report; it may have run out of memory, or the "
                   "build's log says why");
    else if (problem)
        error_fill(err, ERR_INVALID, "%.2000s%s", problem,
                   was_denied || (was_lent && (strstr(problem, "no such host") ||
                                               strstr(problem, "resolve host")))
                       ? " (the gateway may have denied it: see the policy, the ceiling, "
                         "--egress-permit and --trusted-registry)"
                       : "");
    lseek(workshop->product, 0, SEEK_SET);
    return problem ? NULL : TAKE(report);
}

void workshop_free(Workshop *workshop)
{
    end_jail(workshop, NULL);
    fd_close(&workshop->input);
    fd_close(&workshop->log);
    fd_close(&workshop->report);
    fd_close(&workshop->product);
    if (id_is_set(workshop->product_name))
        unlinkat(workshop->build->service->library->images_dir, workshop->product_name.text, 0);
}
