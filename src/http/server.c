/* A connection is either busy with a request or waiting for its client. When all places are taken,
 * a newcomer gets the place of the one that has waited longest. Some places are never given to
 * requests, so there always is such a one, and an overloaded server can still say so. */
#include "http/server.h"

#include <errno.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/queue.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "base/log.h"
#include "base/thread.h"
#include "http/exchange.h"
#include "http/forward.h"

enum { CONNECTIONS_DEFAULT = 4096 };

typedef enum { PLACE_NONE, PLACE_WAITING, PLACE_BUSY, PLACE_COUNT } Place;

typedef struct Connection {
    HttpServer *server;
    const HttpListener *listener; /* NULL if it was adopted */
    Socket socket;
    Place place;
    TAILQ_ENTRY(Connection) link;
} Connection;

struct HttpServer {
    HttpService service;
    struct pollfd *watched; /* the event that stops the acceptor, then the listeners */
    size_t watched_count;
    HttpListener *listeners;
    pthread_t acceptor;
    atomic_bool stopping;

    pthread_mutex_t mutex; /* guards what follows, and each connection's place */
    pthread_cond_t emptied;
    struct {
        TAILQ_HEAD(, Connection) members;
        size_t count;
    } places[PLACE_COUNT];
    size_t thread_count;
};

/* This and the next want the mutex held. */
static void move_to(Connection *connection, Place place)
{
    HttpServer *server = connection->server;

    if (connection->place != PLACE_NONE) {
        TAILQ_REMOVE(&server->places[connection->place].members, connection, link);
        server->places[connection->place].count--;
    }
    connection->place = place;
    if (place != PLACE_NONE) {
        TAILQ_INSERT_TAIL(&server->places[place].members, connection, link);
        server->places[place].count++;
    }
}

static bool evict_oldest(HttpServer *server, Place place)
{
    Connection *oldest = TAILQ_FIRST(&server->places[place].members);
    if (!oldest)
        return false;
    move_to(oldest, PLACE_NONE);
    socket_interrupt(&oldest->socket);
    return true;
}

typedef enum { ADMITTED, OVERLOADED, EVICTED } Admission;

static Admission become_busy(Connection *connection)
{
    HttpServer *server = connection->server;
    size_t places = server->service.limits.max_connections;

    LOCK_SCOPE(&server->mutex);
    if (connection->place == PLACE_NONE)
        return EVICTED;
    if (server->places[PLACE_BUSY].count >= places - MAX_OF(places / 16, 1))
        return OVERLOADED;
    move_to(connection, PLACE_BUSY);
    return ADMITTED;
}

/* False if the connection is to take no further request. */
static bool become_waiting(Connection *connection)
{
    LOCK_SCOPE(&connection->server->mutex);
    if (connection->place == PLACE_NONE || connection->server->stopping)
        return false;
    move_to(connection, PLACE_WAITING);
    return true;
}

static void refuse(const HttpService *service, HttpRequest *request, int status, const Error *error)
{
    request->must_close = true;
    service->refuse(request, status, error, service->context);
}

/* Reads a request and answers it. False if there was none. */
static bool exchange(Connection *connection, HttpRequest *request)
{
    const HttpService *service = &connection->server->service;
    AUTO_ERROR Error *error = NULL;
    int status;

    HeadResult head = request_read_head(request, &status, &error);
    if (head == HEAD_NONE)
        return false;
    if (head == HEAD_REFUSED) {
        refuse(service, request, status, error);
        return true;
    }

    if (connection->listener && connection->listener->requires_tls && !connection->socket.tls &&
        !socket_is_local(&connection->socket)) {
        error_fill(&error, ERR_INVALID, "from another host, this server takes only https");
        refuse(service, request, 400, error);
        return true;
    }

    if (connection->listener && connection->listener->is_for_peers &&
        !(connection->socket.tls && forward_receive(request))) {
        error_fill(&error, ERR_FORBIDDEN, "this port is only for the other nodes of the cluster");
        refuse(service, request, 403, error);
        return true;
    }

    Admission admission = become_busy(connection);
    if (admission == EVICTED)
        return false;
    if (admission == OVERLOADED) {
        error_fill(&error, ERR_UNAVAILABLE, "the server has too many requests in flight");
        refuse(service, request, 503, error);
        return true;
    }
    service->handle(request, service->context);
    if (!http_has_replied(request)) {
        error_fill(&error, ERR_INTERNAL, "the request was handled without a reply");
        refuse(service, request, 500, error);
    }
    reply_finish(request);
    return true;
}

/* Whether the connection can take another request. If not, readies it for closing. */
static bool conclude(Connection *connection, HttpRequest *request)
{
    const Parser *parser = &request->parser;
    bool may_go_on = become_waiting(connection);

    /* Without chunks, only a reset tells a cut reply from a whole one. */
    if (request->write_failed || (request->reply == REPLY_CUT && parser->is_http_1_0)) {
        socket_reset_on_close(&connection->socket);
        return false;
    }
    if (may_go_on && !request->must_close && request_skip_body(request))
        return true;

    bool expects_input = !parser->body_done || parser->problem || connection->socket.input.len > 0;
    if (expects_input || (may_go_on && parser->wants_keep_alive))
        socket_linger(&connection->socket);
    return false;
}

static void connection_end(Connection *connection)
{
    HttpServer *server = connection->server;

    /* First out of reach, so that nobody interrupts a descriptor that is in use again. */
    pthread_mutex_lock(&server->mutex);
    move_to(connection, PLACE_NONE);
    pthread_mutex_unlock(&server->mutex);
    socket_close(&connection->socket);
    free(connection);
    progress_note_connections(-1);

    LOCK_SCOPE(&server->mutex);
    if (--server->thread_count == 0)
        pthread_cond_broadcast(&server->emptied);
}

static void *serve_connection(void *argument)
{
    Connection *connection = argument;
    HttpServer *server = connection->server;
    const HttpLimits *limits = &server->service.limits;
    Tls *tls = connection->listener ? connection->listener->tls : NULL;
    bool go_on = !tls || socket_negotiate(&connection->socket, tls, limits->idle_timeout,
                                          limits->head_timeout);

    while (go_on) {
        HttpRequest request;
        request_init(&request, &connection->socket, limits, &server->stopping);
        go_on = exchange(connection, &request) && conclude(connection, &request);
        request_free(&request);
    }
    connection_end(connection);
    return NULL;
}

/* When descriptors or threads run out before the places do. */
static void make_room(HttpServer *server)
{
    LOCK_SCOPE(&server->mutex);
    evict_oldest(server, PLACE_WAITING);
}

static void take_on(HttpServer *server, const HttpListener *listener, int fd)
{
    AUTO_ERROR Error *error = NULL;
    Connection *connection = xcalloc(1, sizeof *connection);

    *connection = (Connection){ .server = server, .listener = listener, .socket = socket_of(fd) };
    pthread_mutex_lock(&server->mutex);
    if (server->places[PLACE_WAITING].count + server->places[PLACE_BUSY].count >=
        server->service.limits.max_connections)
        evict_oldest(server, PLACE_WAITING);
    move_to(connection, PLACE_WAITING);
    server->thread_count++;
    progress_note_connections(1);
    pthread_mutex_unlock(&server->mutex);

    if (!thread_start("http", serve_connection, connection, NULL, &error)) {
        log_warning("drop a connection: %s", error->text);
        connection_end(connection);
        make_room(server);
    }
}

void http_server_adopt(HttpServer *server, int fd)
{
    take_on(server, NULL, fd);
}

static void accept_one(HttpServer *server, const HttpListener *listener)
{
    int fd = accept4(listener->fd, NULL, NULL, SOCK_CLOEXEC);

    if (fd >= 0) {
        take_on(server, listener, fd);
    } else if (errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM) {
        make_room(server);
        clock_sleep(10 * MILLISECOND);
    }
}

static void *accept_connections(void *argument)
{
    HttpServer *server = argument;

    while (!server->stopping) {
        if (poll(server->watched, server->watched_count, -1) <= 0)
            continue;
        for (size_t i = 1; i < server->watched_count; i++) {
            if (server->watched[i].revents)
                accept_one(server, &server->listeners[i - 1]);
        }
    }
    return NULL;
}

static HttpLimits with_defaults(HttpLimits limits)
{
    struct rlimit files = { .rlim_cur = RLIM_INFINITY };

    getrlimit(RLIMIT_NOFILE, &files);
    size_t connections = MIN_OF(files.rlim_cur / 2, (size_t)CONNECTIONS_DEFAULT);
    return (HttpLimits){
        .head_timeout = limits.head_timeout ?: 10 * SECOND,
        .idle_timeout = limits.idle_timeout ?: 640 * SECOND,
        .body_timeout = limits.body_timeout ?: 10 * SECOND,
        .body_rate = limits.body_rate ?: 4 * KIB,
        .write_timeout = limits.write_timeout ?: 60 * SECOND,
        .max_connections = limits.max_connections ?: connections,
    };
}

static void close_watched(HttpServer *server)
{
    for (size_t i = 0; i < server->watched_count; i++)
        fd_close(&server->watched[i].fd);
    free(TAKE(server->watched));
}

HttpServer *http_server_start(const HttpService *service, const HttpListener *listeners,
                              size_t count, Error **err)
{
    HttpServer *server = xcalloc(1, sizeof *server);

    server->service = *service;
    server->service.limits = with_defaults(service->limits);
    pthread_mutex_init(&server->mutex, NULL);
    pthread_cond_init(&server->emptied, NULL);
    for (size_t place = 0; place < PLACE_COUNT; place++)
        TAILQ_INIT(&server->places[place].members);

    server->watched_count = count + 1;
    server->watched = xcalloc(count + 1, sizeof *server->watched);
    server->listeners = xcalloc(count, sizeof *listeners);
    for (size_t i = 0; i < count; i++) {
        server->listeners[i] = listeners[i];
        server->watched[i + 1] = (struct pollfd){ .fd = listeners[i].fd, .events = POLLIN };
    }
    server->watched[0] = (struct pollfd){ .fd = eventfd(0, EFD_CLOEXEC), .events = POLLIN };

    if (server->watched[0].fd < 0)
        error_fill_errno(err, "start the HTTP server");
    else if (thread_start("accept", accept_connections, server, &server->acceptor, err))
        return server;
    close_watched(server);
    free(server->listeners);
    free(server);
    return NULL;
}

/* Cuts the connections in `place`, and says whether all threads have ended by the deadline. */
static bool cut_and_wait(HttpServer *server, Place place, int64_t deadline)
{
    LOCK_SCOPE(&server->mutex);
    while (evict_oldest(server, place))
        continue;
    while (server->thread_count > 0 && cond_wait_until(&server->emptied, &server->mutex, deadline))
        continue;
    return server->thread_count == 0;
}

bool http_server_stop(HttpServer *server, int64_t deadline)
{
    if (!server)
        return true;
    server->stopping = true;
    eventfd_write(server->watched[0].fd, 1);
    pthread_join(server->acceptor, NULL);
    close_watched(server);

    if (!cut_and_wait(server, PLACE_WAITING, deadline) &&
        !cut_and_wait(server, PLACE_BUSY, deadline_in(SECOND)))
        return false;
    free(server->listeners);
    free(server);
    return true;
}
