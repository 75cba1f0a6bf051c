/* HTTP requests: a guest's at the gateway, and a client's at the API and the proxy. */
#include "api/call.h"
#include "api/e2b/envd/envd.h"
#include "api/gate.h"
#include "api/internal.h"
#include "api/ports/filter.h"
#include "api/ports/proxy.h"
#include "api/router.h"
#include "gateway/opening.h"
#include "gateway/request_head.h"
#include "http/exchange.h"
#include "http/forward.h"
#include "http/relay.h"
#include "http/upgrade.h"
#include "http/websocket_server.h"
#include "target.h"

typedef struct {
    Authority authority;
    Buffer body;
    Buffer written;
    size_t unread;
} Passage;

static bool pass(Bytes input, Passage *out)
{
    const Injection injection = { { { "X-Key", "secret" } }, .count = 1 };
    __attribute__((cleanup(parser_free))) Parser request;
    Bytes piece = { 0 };

    parser_init(&request);
    if (parser_head(&request, &input) != PARSE_DONE ||
        !request_authority(&request, &out->authority))
        return false;
    request_add_head(&out->written, &request, &injection);
    do {
        if (parser_body(&request, &input, &piece) != PARSE_DONE)
            return false;
        request_add_body(&out->written, &request, piece);
        buffer_add(&out->body, piece.data, piece.len);
    } while (piece.len);
    out->unread = input.len;
    return true;
}

static size_t count_lines(const Buffer *message, const char *start)
{
    const char *text = buffer_text(message);
    const char *end = strstr(text, "\r\n\r\n");
    size_t count = 0;

    for (const char *at = text; (at = strcasestr(at + 1, start)) && at < end;)
        count++;
    return count;
}

/* What the upstream gets is one whole request, for the host that was judged, with the same body. */
static void check(Bytes input, const Passage *first, Passage *second)
{
    REQUIRE(opening_of(input) == OPENING_HTTP || !memmem(input.data, input.len, "HTTP/", 5) ||
            !*first->authority.name);
    REQUIRE(count_lines(&first->written, "\nHost:") <= 1);
    REQUIRE(count_lines(&first->written, "\nX-Key:") == 1);
    /* The added header may take it past a limit. */
    if (first->written.len > HTTP_TARGET_MAX ||
        count_lines(&first->written, "\n") > HTTP_HEADERS_MAX)
        return;
    REQUIRE(pass(buffer_bytes(&first->written), second) && !second->unread);
    REQUIRE(text_equal(first->authority.name, second->authority.name));
    REQUIRE(same_buffers(&first->body, &second->body));
}

static bool pass_through_gateway(Bytes input)
{
    Opening opening = opening_of((Bytes){ input.data, input.len / 3 });
    Passage passages[2] = { 0 };
    bool is_accepted = pass(input, &passages[0]);

    REQUIRE(opening <= OPENING_TEXT_SO_FAR || opening == opening_of(input));
    if (is_accepted)
        check(input, &passages[0], &passages[1]);
    for (size_t i = 0; i < COUNT_OF(passages); i++) {
        buffer_free(&passages[i].body);
        buffer_free(&passages[i].written);
    }
    return is_accepted;
}

#define CREDENTIAL "s3cret"

static bool holds_credential(void *context, const char *text)
{
    (void)context;
    return strstr(text, CREDENTIAL) != NULL;
}

/* A guest gets no credential, none of Berth's headers, and nothing that frames the request. */
static void check_filter(const HttpRequest *request)
{
    const Filter filter = { holds_credential, .port = 80, .is_cdp = true };
    HttpPair pairs[HTTP_HEADERS_MAX];
    Headers headers = { pairs, http_headers(request, pairs) };
    AUTO_BUFFER Buffer passed = { 0 };

    filter_query(&filter, http_raw_query(request), &passed);
    buffer_add_text(&passed, "\r\n");
    filter_request(&filter, headers, &passed);
    REQUIRE(!strstr(buffer_text(&passed), CREDENTIAL) && !strstr(buffer_text(&passed), "\r\n\r"));
    buffer_add_text(&passed, "\r\n");
    REQUIRE(!count_lines(&passed, "\nberth-") && !count_lines(&passed, "\nberth_"));
    REQUIRE(!count_lines(&passed, "\nhost:") && !count_lines(&passed, "\ncontent-length:") &&
            !count_lines(&passed, "\ntransfer-encoding:"));
}

static void check_route(const HttpRequest *request)
{
    static const ApiRoute routes[] = {
        { "GET", "/a/{id}", API_PUBLIC, API_FLAT, api_unknown_action },
        { "POST", "/a/{id}:{action}", API_PUBLIC, API_FLAT, api_unknown_action },
        { "POST", "/a/{id}:go", API_PUBLIC, API_FLAT, api_unknown_action },
        { "PUT", "/a/{id}/b/{name}", API_PUBLIC, API_FLAT, api_unknown_action },
    };
    static Router router;
    AUTO_BUFFER Buffer allowed = { 0 };
    const RouterEntry *entry = NULL;
    ApiParams params = { 0 };

    while (router.count < COUNT_OF(routes))
        router_add(&router, "/v1", &routes[router.count], NULL);
    if (ACCEPTS(router_find(&router, http_method(request), http_path(request), &entry, &params,
                            &allowed, err)))
        REQUIRE(params.count > 0 && *params.items[0].value);
    params_free(&params);
}

static void check_headers(HttpRequest *request)
{
    const ApiRoute route = { "POST", .pattern = "/" };
    const ApiCall call = { .http = request, .route = &route, .pattern = route.pattern };
    AUTO_FREE char *token = api_attach_token(&call);
    AUTO_FREE char *protocol = api_socket_protocol(&call);
    AUTO_FREE char *user = e2b_basic_user(request);
    AUTO_WEBSOCKET WebSocket *socket = NULL;
    Idempotency idempotency;

    REQUIRE(!api_bearer(&call) || text_equal(token, api_bearer(&call)));
    REQUIRE(!protocol || !strpbrk(protocol, ",\r\n"));
    REQUIRE(!user || !strchr(user, ':'));
    REQUIRE(api_prefer_wait(&call) >= 0 && api_prefer_wait(&call) <= API_WAIT_MAX);
    REQUIRE(!api_accepts_events(&call) || http_header(request, "Accept"));
    REQUIRE(!ACCEPTS(api_idempotency(&call, NULL, &idempotency, err)) ||
            strlen(http_header(request, "Idempotency-Key")) <= API_IDEMPOTENCY_KEY_MAX);
    REQUIRE(!ACCEPTS(socket = websocket_accept(request, protocol, 1, err)) ||
            !http_has_body(request));
}

/* With no domain set, they decide from the request alone. */
static void check_gates(const HttpRequest *request)
{
    static Api api;

    if (!api.gate_count) {
        session_proxy_add(&api, NULL);
        e2b_add_gate(&api, NULL);
    }
    REQUIRE(!api.gates[0].gate->claims(request, NULL) ||
            text_after(http_path(request), "/v1/sessions/"));
    REQUIRE(api.gates[1].gate->claims(request, NULL) || !envd_has_path(http_path(request)));
}

static bool serve(Bytes input)
{
    static const HttpLimits limits = { HOUR, HOUR, HOUR, 1, HOUR, 1 };
    static const atomic_bool stopping;
    AUTO_SPEAKER Speaker speaker = speaker_of(input);
    __attribute__((cleanup(socket_close))) Socket socket = socket_of(fd_take(&speaker.fd));
    __attribute__((cleanup(request_free))) HttpRequest request;
    AUTO_BUFFER Buffer body = { 0 };
    AUTO_ERROR Error *failure = NULL;
    int status = 0;

    request_init(&request, &socket, &limits, &stopping);
    HeadResult result = request_read_head(&request, &status, &failure);
    REQUIRE((result == HEAD_REFUSED) == (failure != NULL));
    if (result != HEAD_READY)
        return false;
    if (forward_receive(&request))
        REQUIRE(request.forwarded.hops > 0 && request.forwarded.hops <= INT8_MAX);
    check_gates(&request);
    check_filter(&request);
    check_route(&request);
    check_headers(&request);

    bool is_whole = ACCEPTS(http_body_read(&request, 64, &body, err));
    REQUIRE(body.len <= 64);
    return is_whole;
}

static const Bytes gateway_samples[] = {
    SAMPLE("GET /a?b HTTP/1.1\r\nHost: Good.example.com:80\r\nX-Key: mine\r\nAccept: */*\r\n\r\n"),
    SAMPLE("POST http://a.example.com/ HTTP/1.1\r\nHost: a.example.com\r\nContent-Length: "
           "3\r\n\r\nabc"),
    SAMPLE("PUT / HTTP/1.1\r\nHost: [::1]:8\r\nTransfer-Encoding: chunked\r\n\r\n"
           "2;x\r\nab\r\n1\r\nc\r\n0\r\nHost: b.example.com\r\n\r\n"),
    SAMPLE("GET / HTTP/1.1\r\nHost: a.example.com\r\nConnection: upgrade\r\nUpgrade: "
           "websocket\r\n\r\n"),
    SAMPLE("HEAD / HTTP/1.0\r\nConnection: keep-alive\r\n\r\n"),
    { 0 },
};

static const Bytes server_samples[] = {
    SAMPLE("GET /v1/a/%41?berth_token=1&b=%733cret&c+d HTTP/1.1\r\nHost: a\r\n"
           "Authorization: Basic dTpzM2NyZXQ=\r\nCookie: a=1; berth_port=2; b=s3cret\r\n"
           "Berth_Token: 1\r\nAccept: text/event-stream;q=0.5, \"a,\"\r\n\r\n"),
    SAMPLE("POST http://a/v1/a/b:go HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer b\r\n"
           "Prefer: a, wait=\"5\"\r\nIdempotency-Key: k\r\nExpect: 100-continue\r\n"
           "Content-Length: 2\r\n\r\n{}"),
    SAMPLE("PUT /v1/a/b/b/c%2F HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n"
           "1\r\na\r\n0\r\n\r\n"),
    SAMPLE("GET / HTTP/1.1\r\nHost: a\r\nConnection: a, upgrade\r\nUpgrade: websocket\r\n"
           "Origin: a\r\nSec-WebSocket-Protocol: " AUTH_ATTACH_PREFIX "1, b\r\n"
           "Sec-WebSocket-Version: 13\r\n"
           "Sec-WebSocket-Key: 0123456789abcdefghijkl==\r\n\r\n"),
    SAMPLE("GET /v1/sessions/a/proxy/b HTTP/1.1\r\nBerth-Forwarded: 1 https 192.0.2.1\r\n"
           "Host: a\r\nE2b-Sandbox-Port: 80\r\n\r\n"),
    SAMPLE("GET /files HTTP/1.1\r\n"
           "Host: 80-0190a1b2c3d47e5f8a6b7c8d9e0f1a2b.sbx.localhost\r\n\r\n"),
    { 0 },
};

const Subject target_subjects[] = {
    { "gateway", pass_through_gateway, 10000, .samples = gateway_samples },
    { "server", serve, 3000, .samples = server_samples },
    { 0 },
};
