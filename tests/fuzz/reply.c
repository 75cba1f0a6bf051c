/* What a guest's server, an upstream, a VMM and the gateway answer. */
#include "api/ports/proxy.h"
#include "gateway/control.h"
#include "http/exchange.h"
#include "http/reply_parser.h"
#include "runtime/firecracker_api.h"
#include "runtime/qmp.h"
#include "target.h"

/* Where the reply ends, or SIZE_MAX if it is broken. */
static size_t find_end(Bytes input, size_t step)
{
    AUTO_REPLY_PARSER ReplyParser *parser = reply_parser_new(false);
    size_t parsed = 0;

    for (size_t arrived = MIN_OF(step, input.len);;) {
        Bytes rest = { input.data + parsed, arrived - parsed };
        Bytes piece;
        ReplyEvent event = reply_parser_next(parser, &rest, arrived == input.len, &piece);

        parsed = arrived - rest.len;
        if (event == REPLY_END || event == REPLY_BROKEN)
            return event == REPLY_END ? parsed : SIZE_MAX;
        REQUIRE(event != REPLY_NEEDS_MORE || arrived < input.len);
        if (event == REPLY_NEEDS_MORE)
            arrived = MIN_OF(arrived + step, input.len);
    }
}

static bool read_reply(Bytes input)
{
    size_t end = find_end(input, input.len);

    REQUIRE(end == find_end(input, 1 + input.len % 7));
    return end != SIZE_MAX;
}

static void check_header(void *context, const char *name, const char *value)
{
    const Filter *filter = context;

    REQUIRE(!strpbrk(name, "\r\n: ") && !strpbrk(value, "\r\n"));
    REQUIRE(strcasecmp(name, "content-length") && strcasecmp(name, "transfer-encoding"));
    REQUIRE(strcasecmp(name, "set-cookie") ||
            (!filter->prefix && !strcasestr(value, "; domain") && strncasecmp(value, "berth_", 6)));
}

static bool pass_through_proxy(Bytes input)
{
    Filter filters[] = { { .port = 80 }, { .port = 80, .prefix = "/proxy" } };
    __attribute__((cleanup(parser_free))) Parser reply;
    HttpPair pairs[HTTP_HEADERS_MAX];

    parser_init_reply(&reply);
    if (parser_head(&reply, &input) != PARSE_DONE)
        return false;
    for (size_t i = 0; i < COUNT_OF(filters); i++)
        filter_reply(&filters[i], (Headers){ pairs, parser_headers(&reply, pairs) }, check_header,
                     &filters[i]);
    return true;
}

static bool rewrite_targets(Bytes input)
{
    const ProxyTarget target = { .port.port = 9, .prefix = "/proxy" };
    const HttpRequest request = { .forwarded.hops = 1 };
    AUTO_BUFFER Buffer out = { 0 };

    cdp_rewrite(&request, &target, input, &out);
    REQUIRE(!memmem(buffer_text(&out), out.len, "ws://localhost:9/", 17));
    return !same_bytes(input, buffer_bytes(&out));
}

static bool read_firecracker(Bytes input)
{
    Bytes start = { input.data, input.len / 2 };
    Bytes bodies[2] = { 0 };
    int statuses[2] = { 0 };
    ReplyResult result = firecracker_parse_reply(input, &statuses[0], &bodies[0]);
    ReplyResult earlier = firecracker_parse_reply(start, &statuses[1], &bodies[1]);

    REQUIRE(earlier == REPLY_PARTIAL ||
            (earlier == result && statuses[0] == statuses[1] && same_bytes(bodies[0], bodies[1])));
    REQUIRE(bodies[0].len <= FIRECRACKER_REPLY_MAX);
    return result == REPLY_WHOLE;
}

/* So that QMP's ids count from 1. */
STAND_IN(void, random_fill, void *out, size_t len)
{
    memset(out, 0, len);
}

static bool read_qmp(Bytes input)
{
    AUTO_SPEAKER Speaker speaker = speaker_of(input);
    Qmp *qmp = NULL;

    if (!ACCEPTS(qmp = qmp_open(fd_take(&speaker.fd), err)))
        return false;
    bool is_served =
        ACCEPTS(qmp_await_migration(qmp, err)) && ACCEPTS(qmp_run(qmp, "cont", NULL, err));
    qmp_stopped_on_write(qmp);
    qmp_close(qmp);
    return is_served;
}

static bool read_control(Bytes input)
{
    AUTO_SPEAKER Speaker speaker = speaker_of(input);
    AUTO_JSON json_t *message = NULL;

    return ACCEPTS(message = control_receive(speaker.fd, NULL, NO_DEADLINE, err));
}

static const Bytes http_samples[] = {
    SAMPLE("HTTP/1.1 200 OK\r\nContent-Length: 3\r\nServer: a\r\n\r\nabcHTTP"),
    SAMPLE("HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 404 No\r\nTransfer-Encoding: chunked\r\n\r\n"
           "2\r\nab\r\n0\r\nA: b\r\n\r\n"),
    SAMPLE("HTTP/1.0 200 OK\r\n\r\nto the end"),
    { 0 },
};

static const Bytes proxy_samples[] = {
    SAMPLE("HTTP/1.1 302 Found\r\nLocation: http://localhost:80/a\r\n"
           "Set-Cookie: a=1; Domain=b; Path=/\r\nSet-Cookie: berth_port=1\r\n"
           "Connection: x-a\r\nX-A: 1\r\nLocation: /b\r\nContent-Length: 0\r\n\r\n"),
    { 0 },
};

static const Bytes cdp_samples[] = {
    SAMPLE("[\"ws://localhost:9/a\",\"?ws=localhost:9/b\",\"localhost:9/\"]"),
    SAMPLE("ws://localhost:9/"),
    { 0 },
};

static const Bytes firecracker_samples[] = {
    SAMPLE("HTTP/1.1 200 \r\nServer: a\r\nContent-Length: 2\r\n\r\n{}"),
    SAMPLE("HTTP/1.1 204 \r\n\r\n"),
    { 0 },
};

static const Bytes qmp_samples[] = {
    SAMPLE("{\"QMP\":{}}\n{\"id\":1,\"return\":{}}\n{\"event\":\"MIGRATION\","
           "\"data\":{\"status\":\"completed\"}}\r\n{\"event\":\"BLOCK_IO_ERROR\","
           "\"data\":{\"action\":\"stop\"}}\n{\"id\":2,\"return\":{}}\n{\"id\":3,"
           "\"error\":{\"desc\":\"no\"}}\n"),
    { 0 },
};

static const Bytes gateway_control_samples[] = {
    SAMPLE("\0\0\0\x0d{\"events\":[]}"),
    { 0 },
};

const Subject target_subjects[] = {
    { "HTTP", read_reply, 10000, .samples = http_samples },
    { "proxy", pass_through_proxy, 3000, .samples = proxy_samples },
    { "CDP", rewrite_targets, 2000, .samples = cdp_samples },
    { "Firecracker", read_firecracker, 3000, .samples = firecracker_samples },
    { "QMP", read_qmp, 1000, .samples = qmp_samples },
    { "gateway control", read_control, 1000, .samples = gateway_control_samples },
    { 0 },
};
