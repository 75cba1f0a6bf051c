#include "gateway/process/connection.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>

#include "base/file.h"
#include "gateway/process/host_addresses.h"

#define DIAL_TIME (30 * SECOND)
#define REFUSAL_TIME (5 * SECOND)

/* The kernel lets a socket's buffers grow to several MiB, out of a budget for the whole host. */
enum { ROOMY_CONNECTIONS = 16, SMALL_BUFFER = 32 << 10 };

static void set_option(int fd, int level, int name, int value)
{
    setsockopt(fd, level, name, &value, sizeof value);
}

static void limit_buffers(int fd)
{
    set_option(fd, SOL_SOCKET, SO_RCVBUF, SMALL_BUFFER);
    set_option(fd, SOL_SOCKET, SO_SNDBUF, SMALL_BUFFER);
}

static bool is_own_port(const Site *site, uint16_t port)
{
    for (size_t i = 0; i < json_array_size(site->own_ports); i++) {
        if (json_integer_value(json_array_get(site->own_ports, i)) == port)
            return true;
    }
    return false;
}

static Target target_of(const Site *site, int fd)
{
    struct sockaddr_in wanted = { 0 };

    getsockname(fd, (struct sockaddr *)&wanted, &(socklen_t){ sizeof wanted });
    Target target = { address_from_guest(address_of_four(wanted.sin_addr)),
                      .port = ntohs(wanted.sin_port) };
    target.is_host = host_addresses_have(site->host_addresses, target.address);
    target.is_server = target.is_host && is_own_port(site, target.port);
    return target;
}

void connection_begin(Connection *connection, Tenant *tenant, int fd)
{
    Target target = target_of(tenant->site, fd);
    LOCK_SCOPE(&tenant->lock);

    *connection = (Connection){
        .tenant = tenant,
        .guest.fd = fd,
        .upstream.fd = -1,
        .ruling = { .has_address = true, .address = target.address, .port = target.port },
        .target = target,
        .next = tenant->connections,
        .previous = &tenant->connections,
    };
    if (connection->next)
        connection->next->previous = &connection->next;
    tenant->connections = connection;
    tenant->total_connections++;
    connection->is_roomy = tenant->roomy_connections < ROOMY_CONNECTIONS;
    tenant->roomy_connections += connection->is_roomy;
    if (!connection->is_roomy)
        limit_buffers(fd);
}

void connection_end(Connection *connection)
{
    pthread_mutex_lock(&connection->tenant->lock);
    *connection->previous = connection->next;
    if (connection->next)
        connection->next->previous = connection->previous;
    connection->tenant->roomy_connections -= connection->is_roomy;
    pthread_mutex_unlock(&connection->tenant->lock);

    if (connection->guest.is_broken || connection->upstream.is_broken) {
        leg_reset(&connection->guest);
        leg_reset(&connection->upstream);
    }
    leg_close(&connection->guest);
    leg_close(&connection->upstream);
    buffer_free(&connection->input);
    egress_policy_drop(&connection->policy);
}

/* With the lock. */
static Ruling rule_on(const Connection *connection)
{
    const Tenant *tenant = connection->tenant;

    return ruling_for(tenant->policy, &tenant->site->permits, &tenant->grants, &connection->target,
                      connection->protocol, clock_monotonic());
}

/* With the lock. */
static bool needs_no_watch(const Connection *connection)
{
    const Tenant *tenant = connection->tenant;
    Target bare = connection->target;

    bare.name = NULL;
    return !egress_needs_names(tenant->policy) &&
           egress_decide(tenant->policy, &tenant->site->permits, &bare).is_allowed;
}

static bool judge(Connection *connection, Protocol protocol, const char *name)
{
    Tenant *tenant = connection->tenant;
    Target *target = &connection->target;
    LOCK_SCOPE(&tenant->lock);
    bool is_same_name = text_equal(connection->name, name);

    connection->is_logged &=
        is_same_name && connection->protocol == protocol && connection->policy == tenant->policy;
    if (!is_same_name)
        text_copy(connection->name, sizeof connection->name, name);
    target->name = *name ? connection->name : NULL;
    target->name_agrees = (is_same_name && target->name_agrees) ||
                          grants_have(&tenant->grants, name, target->address, clock_monotonic());
    connection->protocol = protocol;
    connection->is_unwatched = false;
    egress_policy_drop(&connection->policy);
    connection->policy = egress_policy_hold(tenant->policy);
    connection->ruling = rule_on(connection);
    connection->is_cut |= tenant->has_left;
    connection->is_admitted = connection->ruling.decision.is_allowed && !connection->is_cut;
    return connection->is_admitted;
}

bool connection_judge(Connection *connection, Protocol protocol, const char *name)
{
    bool is_allowed = judge(connection, protocol, name);
    bool wants_agreement = is_allowed ? protocol == PROTOCOL_HTTPS
                                      : connection->ruling.decision.ground == GROUND_MISMATCH;
    DnsAnswers answers;

    /* The guest may have had the address since before a fork, a wake or the gateway's start. */
    if (!wants_agreement || connection->target.name_agrees ||
        tenant_count_request(connection->tenant))
        return is_allowed;
    tenant_look_up(connection->tenant, name, &answers);
    return judge(connection, protocol, name);
}

bool connection_is_free(Connection *connection)
{
    LOCK_SCOPE(&connection->tenant->lock);

    connection->is_unwatched = needs_no_watch(connection);
    return connection->is_unwatched;
}

void connection_log(Connection *connection, const char *credential_rule)
{
    const Tenant *tenant = connection->tenant;

    if (!connection->is_logged || credential_rule)
        event_log_add(tenant->site->events, tenant->id, &connection->ruling, NULL, credential_rule);
    connection->is_logged = true;
}

static void add_http_refusal(Buffer *out, const Ruling *ruling, const Trouble *trouble)
{
    bool is_denial = !trouble || trouble->is_denial;
    AUTO_FREE char *hint = trouble ? xstrdup(trouble->hint) : ruling_hint(ruling);
    AUTO_FREE char *text = xasprintf("Berth's gateway %s this request: %s\n",
                                     is_denial ? "denied" : "could not pass on", hint);

    buffer_printf(out,
                  "HTTP/1.1 %s\r\nContent-Type: text/plain\r\nContent-Length: %zu\r\n"
                  "X-Berth-Egress: %s\r\nConnection: close\r\n\r\n%s",
                  is_denial ? "403 Forbidden" : "502 Bad Gateway", strlen(text),
                  trouble ? trouble->reason : ruling_reason(ruling), text);
}

void connection_refuse(Connection *connection, const Trouble *trouble)
{
    static const uint8_t access_denied_alert[] = { 21, 3, 3, 0, 2, 2, 49 };
    Tenant *tenant = connection->tenant;
    bool is_denial = !trouble || trouble->is_denial;
    bool speaks_http = connection->protocol == PROTOCOL_HTTP || connection->guest.tls;
    AUTO_BUFFER Buffer words = { 0 };

    /* It was cut while it waited. */
    if (!trouble && connection->ruling.decision.is_allowed) {
        connection->guest.is_broken = true;
        return;
    }
    tenant->denied_connections += is_denial;
    event_log_add(tenant->site->events, tenant->id, &connection->ruling, trouble, NULL);
    if (speaks_http)
        add_http_refusal(&words, &connection->ruling, trouble);
    else if (connection->protocol != PROTOCOL_TCP && is_denial)
        buffer_add(&words, access_denied_alert, sizeof access_denied_alert);

    if (!words.len ||
        !leg_write_all(&connection->guest, buffer_bytes(&words), deadline_in(REFUSAL_TIME))) {
        connection->guest.is_broken = true;
        return;
    }
    connection->upstream.is_broken = false;
    leg_end_output(&connection->guest, &connection->guest);
    leg_linger(&connection->guest);
}

/* Under the lock, so that a change of policy finds the socket or prevents it. Gives an errno. */
static int start_dialling(Connection *connection, int fd)
{
    const Target *target = &connection->target;
    struct sockaddr_in address = { AF_INET, htons(target->port),
                                   .sin_addr = address_to_four(target->address) };
    LOCK_SCOPE(&connection->tenant->lock);

    connection->upstream.fd = fd;
    if (connection->is_cut || !connection->is_admitted)
        return ECONNABORTED;
    return connect(fd, (struct sockaddr *)&address, sizeof address) == 0 ? 0 : errno;
}

static int dial(Connection *connection)
{
    /* Bytes are paid for after they are sent, so short connections must wait for earlier ones. */
    int64_t paid_at = tenant_count_bytes(connection->tenant, 0);
    if (paid_at > clock_monotonic() && fd_wait(connection->guest.fd, 0, paid_at))
        return ECONNABORTED;

    int64_t deadline = deadline_in(DIAL_TIME);
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    if (fd < 0)
        return errno;
    set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    if (!connection->is_roomy)
        limit_buffers(fd);
    int failure = start_dialling(connection, fd);
    if (failure != EINPROGRESS)
        return failure;
    /* The guest's own probes end at the gateway, so it is the one to keep the path open. */
    set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
    set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, 60);
    if (!fd_wait(fd, POLLOUT, deadline))
        return ETIMEDOUT;
    getsockopt(fd, SOL_SOCKET, SO_ERROR, &failure, &(socklen_t){ sizeof failure });
    return failure;
}

bool connection_dial(Connection *connection)
{
    int failure = connection->upstream.fd < 0 ? dial(connection) : 0;

    if (!failure)
        return true;
    AUTO_FREE char *hint = xasprintf("the host cannot connect to it: %s", strerrordesc_np(failure));
    connection_refuse(connection, &(Trouble){ false, "connect_failed", hint });
    return false;
}

void connection_count(Connection *connection, size_t len)
{
    int64_t deadline = len ? tenant_count_bytes(connection->tenant, len) : 0;

    if (deadline > 0 && deadline > clock_monotonic())
        fd_wait(connection->guest.fd, 0, deadline);
}

/* With the lock. The grant that admitted it may have run out since. */
static Ruling rule_again(const Connection *connection)
{
    const Tenant *tenant = connection->tenant;
    Ruling ruling = rule_on(connection);
    Target target = connection->target;

    if (ruling.decision.is_allowed || ruling.decision.ground != GROUND_DEFAULT || target.name ||
        !*connection->ruling.name || connection->protocol != PROTOCOL_TCP ||
        port_is_for_web(target.port))
        return ruling;
    target.name = connection->ruling.name;
    target.name_agrees = true;
    return ruling_for(tenant->policy, &tenant->site->permits, &tenant->grants, &target,
                      connection->protocol, clock_monotonic());
}

/* With the lock. */
static bool may_go_on(Connection *connection)
{
    static const Trouble unseen = { true, "policy_changed",
                                    "the new policy needs to see the names that it uses, or "
                                    "treats its TLS differently; connect again" };
    const Tenant *tenant = connection->tenant;
    Ruling ruling = rule_again(connection);
    bool is_tls = connection->protocol == PROTOCOL_TLS || connection->protocol == PROTOCOL_HTTPS;
    bool is_hidden = connection->is_unwatched
                         ? !needs_no_watch(connection)
                         : is_tls && egress_intercepts(tenant->policy, &connection->target) !=
                                         (connection->protocol == PROTOCOL_HTTPS);

    if (ruling.decision.is_allowed && !is_hidden)
        return true;
    event_log_add(tenant->site->events, tenant->id, &ruling,
                  ruling.decision.is_allowed ? &unseen : NULL, NULL);
    return false;
}

void connections_obey(Tenant *tenant, EgressPolicy *policy)
{
    LOCK_SCOPE(&tenant->lock);

    tenant->has_left = !policy;
    if (policy) {
        egress_policy_drop(&tenant->policy);
        tenant->policy = policy;
    }
    for (Connection *each = tenant->connections; each; each = each->next) {
        if (each->is_cut || (policy && (!each->is_admitted || may_go_on(each))))
            continue;
        each->is_cut = true;
        leg_reset(&each->upstream);
        leg_reset(&each->guest);
    }
}
