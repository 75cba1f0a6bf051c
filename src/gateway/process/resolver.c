#include "gateway/process/resolver.h"

#include <poll.h>
#include <string.h>
#include <sys/select.h>
/* After sys/select.h, which it needs. */
#include <ares.h>

#include "base/thread.h"

/* A guest's libc asks again after 5 seconds. */
#define LOOKUP_TIME (4500 * MILLISECOND)
#define BLANKS " \t\r"

enum { TRY_MS = 1000, TRIES = 3, SOCKETS_MAX = 16, SECONDS_MAX = 60 };

struct Resolver {
    pthread_mutex_t lock;
    Buffer servers; /* with commas between */
    json_t *hosts;  /* for each name, an array of addresses */
};

typedef struct {
    struct pollfd sockets[SOCKETS_MAX];
    bool has_ended;
    DnsCode code;
    DnsAnswers *answers;
} Lookup;

Resolver *resolver_new(const json_t *servers)
{
    Resolver *resolver = xcalloc(1, sizeof *resolver);

    ares_library_init(ARES_LIB_INIT_ALL);
    pthread_mutex_init(&resolver->lock, NULL);
    for (size_t i = 0; i < json_array_size(servers); i++)
        buffer_printf(&resolver->servers, "%s%s", i ? "," : "",
                      json_string_value(json_array_get(servers, i)));
    return resolver;
}

static void read_server(Resolver *resolver, const char *keyword, char **rest)
{
    const char *text = strtok_r(NULL, BLANKS, rest);
    Address address;

    if (text_equal(keyword, "nameserver") && text && address_parse(text, &address))
        buffer_printf(&resolver->servers, strchr(text, ':') ? "%s[%s]:53" : "%s%s:53",
                      resolver->servers.len ? "," : "", text);
}

static void read_names(Resolver *resolver, const char *text, char **rest)
{
    char name[HOST_NAME_SIZE];
    Address address;

    if (!address_parse(text, &address) || !address_is_four(address))
        return;
    for (const char *word; (word = strtok_r(NULL, BLANKS, rest));) {
        if (!host_name_read(bytes_of_text(word), name))
            continue;
        if (!json_object_get(resolver->hosts, name))
            json_object_set_new(resolver->hosts, name, json_array());
        json_array_append_new(json_object_get(resolver->hosts, name), json_string(text));
    }
}

static void read_lines(Resolver *resolver, const char *text,
                       void (*read)(Resolver *resolver, const char *first, char **rest))
{
    AUTO_FREE char *copy = xstrdup(text);

    for (char *lines = copy, *line; (line = strsep(&lines, "\n"));) {
        char *rest = NULL;
        line[strcspn(line, "#;")] = '\0';
        const char *first = strtok_r(line, BLANKS, &rest);
        if (first)
            read(resolver, first, &rest);
    }
}

void resolver_use_files(Resolver *resolver, const char *resolv_conf, const char *hosts)
{
    LOCK_SCOPE(&resolver->lock);

    buffer_free(&resolver->servers);
    read_lines(resolver, resolv_conf, read_server);
    if (!resolver->servers.len)
        buffer_add_text(&resolver->servers, "127.0.0.1:53");
    json_decref(resolver->hosts);
    resolver->hosts = json_object();
    read_lines(resolver, hosts, read_names);
}

static void on_socket(void *context, ares_socket_t fd, int reads, int writes)
{
    struct pollfd *sockets = ((Lookup *)context)->sockets;
    size_t place = SOCKETS_MAX;

    for (size_t i = 0; i < SOCKETS_MAX; i++) {
        if (sockets[i].fd == fd || (sockets[i].fd < 0 && place == SOCKETS_MAX))
            place = i;
    }
    if (place < SOCKETS_MAX)
        sockets[place] =
            (struct pollfd){ reads || writes ? fd : -1,
                             (short)((reads ? POLLIN : 0) | (writes ? POLLOUT : 0)), 0 };
}

static void on_result(void *context, int status, int timeouts, struct ares_addrinfo *result)
{
    Lookup *lookup = context;
    DnsAnswers *answers = lookup->answers;

    (void)timeouts;
    lookup->has_ended = true;
    lookup->code = status == ARES_SUCCESS || status == ARES_ENODATA ? DNS_NO_ERROR
                   : status == ARES_ENOTFOUND                       ? DNS_NO_SUCH_NAME
                                                                    : DNS_SERVER_FAILURE;
    for (const struct ares_addrinfo_node *node = result ? result->nodes : NULL;
         node && answers->count < DNS_ANSWERS_MAX; node = node->ai_next) {
        if (node->ai_family != AF_INET)
            continue;
        answers->addresses[answers->count++] =
            address_of_four(((const struct sockaddr_in *)node->ai_addr)->sin_addr);
        answers->seconds = MIN_OF(answers->seconds, (uint32_t)node->ai_ttl);
    }
    if (result)
        ares_freeaddrinfo(result);
}

static void await_result(ares_channel channel, Lookup *lookup)
{
    for (int64_t deadline = deadline_in(LOOKUP_TIME);
         !lookup->has_ended && clock_monotonic() < deadline;) {
        struct timeval longest = { .tv_usec = 250000 };
        struct timeval storage;
        const struct timeval *wait = ares_timeout(channel, &longest, &storage);

        poll(lookup->sockets, SOCKETS_MAX, (int)(wait->tv_usec / 1000 + 1));
        for (const struct pollfd *each = lookup->sockets; each < lookup->sockets + SOCKETS_MAX;
             each++) {
            if (each->revents)
                ares_process_fd(channel, each->revents & ~POLLOUT ? each->fd : ARES_SOCKET_BAD,
                                each->revents & POLLOUT ? each->fd : ARES_SOCKET_BAD);
        }
        ares_process_fd(channel, ARES_SOCKET_BAD, ARES_SOCKET_BAD);
    }
}

/* A channel for each lookup, which gives each a port of its own for a forger to guess. */
static DnsCode ask_servers(const char *servers, const char *name, DnsAnswers *out)
{
    Lookup lookup = { .code = DNS_SERVER_FAILURE, .answers = out };
    struct ares_options options = { .flags = ARES_FLAG_NOSEARCH | ARES_FLAG_NOALIASES,
                                    .timeout = TRY_MS,
                                    .tries = TRIES,
                                    .lookups = "b",
                                    .sock_state_cb = on_socket,
                                    .sock_state_cb_data = &lookup };
    struct ares_addrinfo_hints hints = { .ai_flags = ARES_AI_NOSORT, .ai_family = AF_INET };
    AUTO_FREE char *whole_name = xasprintf("%s.", name);
    ares_channel channel;

    for (size_t i = 0; i < SOCKETS_MAX; i++)
        lookup.sockets[i].fd = -1;
    if (ares_init_options(&channel, &options,
                          ARES_OPT_FLAGS | ARES_OPT_TIMEOUTMS | ARES_OPT_TRIES | ARES_OPT_LOOKUPS |
                              ARES_OPT_SOCK_STATE_CB) != ARES_SUCCESS)
        return DNS_SERVER_FAILURE;
    if (ares_set_servers_ports_csv(channel, servers) == ARES_SUCCESS) {
        ares_getaddrinfo(channel, whole_name, NULL, &hints, on_result, &lookup);
        await_result(channel, &lookup);
    }
    ares_destroy(channel);
    return lookup.code;
}

/* Gives the servers to ask, for the caller to free. */
static char *find_in_hosts(Resolver *resolver, const char *name, DnsAnswers *out)
{
    LOCK_SCOPE(&resolver->lock);
    const json_t *listed = json_object_get(resolver->hosts, name);

    for (; out->count < MIN_OF(json_array_size(listed), (size_t)DNS_ANSWERS_MAX); out->count++)
        address_parse(json_string_value(json_array_get(listed, out->count)),
                      &out->addresses[out->count]);
    return xstrdup(buffer_text(&resolver->servers));
}

DnsCode resolver_find(Resolver *resolver, const char *name, DnsAnswers *out)
{
    *out = (DnsAnswers){ .seconds = SECONDS_MAX };

    AUTO_FREE char *servers = find_in_hosts(resolver, name, out);
    return out->count ? DNS_NO_ERROR : ask_servers(servers, name, out);
}
