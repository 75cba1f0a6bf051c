/* The parts of requests and builds that handlers take apart. */
// NOLINTBEGIN(bugprone-suspicious-include)
#include "api/api.c"
#include "api/e2b/build_routes.c"
#include "api/e2b/envd/transfer.c"
#include "api/e2b/tokens.c"
#include "api/ports/session_proxy.c"
#include "api/space/file_change_routes.c"
#include "api/space/file_transfer_routes.c"
#include "api/space/sandbox_routes.c"
#include "auth/user.c"
#include "sandbox/build/copy.c"
#include "sandbox/build/sources.c"
#include "sandbox/build/workshop.c"
#include "sandbox/search.c"
#include "template/workshop/source.c"

/* Names that another file has too. */
#define claims e2b_claims
#define locate e2b_locate
#define serve e2b_serve
#define Target GateTarget
#define read_command read_run_command
#include "api/e2b/gate.c"
#include "sandbox/build/run.c"
#undef claims
#undef locate
#undef serve
#undef Target
// NOLINTEND(bugprone-suspicious-include)

#include "cli/mcp/tool_call.h"
#include "gateway/process/leg.h"
#include "gateway/process/name_server.h"
#include "http/exchange.h"
#include "target.h"

#define DIGITS_32 "0190a1b2c3d47e5f8a6b7c8d9e0f1a2b"
#define THE_KEY DIGITS_32 DIGITS_32
#define THE_ID "0190a1b2-c3d4-7e5f-8a6b-7c8d9e0f1a2b"
#define AUTO_QUERY __attribute__((cleanup(http_query_free)))

static bool ends_with(const char *text, const char *end)
{
    return strlen(text) >= strlen(end) && text_equal(text + strlen(text) - strlen(end), end);
}

/* DNS over TCP */

static Bytes unread;
static size_t piece_size;
static Buffer written;

STAND_IN(size_t, leg_read, Leg *leg, Buffer *out)
{
    Bytes piece;

    bytes_take(&unread, MIN_OF(unread.len, piece_size), &piece);
    buffer_add(out, piece.data, piece.len);
    leg->has_ended = !piece.len;
    return piece.len;
}

STAND_IN(bool, leg_write_all, Leg *leg, Bytes data, int64_t deadline)
{
    (void)leg, (void)deadline;
    buffer_add(&written, data.data, data.len);
    return true;
}

STAND_IN(const Trouble *, tenant_begin_task, Tenant *tenant, TaskKind kind)
{
    (void)tenant, (void)kind;
    return NULL;
}

STAND_IN(void, tenant_end_task, Tenant *tenant, TaskKind kind)
{
    (void)tenant, (void)kind;
}

STAND_IN(bool, tenant_may_ask, Tenant *tenant, const char *name)
{
    (void)tenant;
    return strchr(name, '.');
}

STAND_IN(DnsCode, tenant_look_up, Tenant *tenant, const char *name, DnsAnswers *out)
{
    (void)tenant, (void)name, (void)out;
    return DNS_NO_SUCH_NAME;
}

/* However the bytes are cut, each query gets one reply with its id, up to the first bad one. */
static bool converse(Bytes input)
{
    uint64_t len = 0;
    DnsQuery query;
    Bytes message;
    Bytes reply;

    unread = input;
    piece_size = piece_size_of(input);
    buffer_truncate(&written, 0);
    name_server_converse(NULL, -1);

    Bytes replies = buffer_bytes(&written);
    while (bytes_take_number(&input, 2, &len) && len <= DNS_QUERY_MAX &&
           bytes_take(&input, len, &message) && dns_read_query(message, &query)) {
        REQUIRE(bytes_take_number(&replies, 2, &len) && bytes_take(&replies, len, &reply));
        REQUIRE(len >= 12 && len <= 512 && memcmp(reply.data, message.data, 2) == 0);
    }
    REQUIRE(!replies.len);
    return written.len > 0;
}

/* Requests */

static const char *header_name;
static const char *header_text;

STAND_IN(const char *, http_header, const HttpRequest *request, const char *name)
{
    (void)request;
    return text_equal(name, header_name) ? header_text : NULL;
}

STAND_IN(const char *, http_method, const HttpRequest *request)
{
    (void)request;
    return "GET";
}

static ApiCall call_with(HttpRequest *request, const char *name, const char *value)
{
    static Api keyless;

    header_name = name;
    header_text = value;
    return (ApiCall){ .http = request, .api = &keyless };
}

STAND_IN(json_t *, db_query_values, Db *db, Error **err, const char *sql, const DbValue *values)
{
    (void)db, (void)err, (void)sql;
    return json_pack(text_equal(values[0].text, token_hash(THE_KEY).text) ? "[{}]" : "[]");
}

/* Nothing that stands around a key hides it. */
static bool find_credential(Bytes input)
{
    static Auth auth;
    AUTO_FREE char *text = text_of(input);
    AUTO_FREE char *around = xasprintf("%s" THE_KEY "&%s", text, text);
    bool is_found = auth_finds_credential(&auth, text);

    REQUIRE(auth_finds_credential(&auth, around));
    REQUIRE(!is_found || strstr(text, THE_KEY) || strstr(text, AUTH_ATTACH_PREFIX) ||
            strstr(text, LOGIN_PREFIX) || strstr(text, AUTH_SANDBOX_PREFIX));
    return is_found;
}

static bool read_request_id(Bytes input)
{
    AUTO_FREE char *text = text_of(input);
    HttpRequest request = { 0 };
    ApiCall call = call_with(&request, "x-request-id", text);

    choose_request_id(&call);
    buffer_free(&request.headers);
    REQUIRE(*call.request_id && !strpbrk(call.request_id, " \t\r\n\"\\"));
    REQUIRE(text_equal(call.request_id, text) || text_after(call.request_id, "req_"));
    return text_equal(call.request_id, text);
}

static Id admitted;

STAND_IN(bool, api_admit_attach, ApiCall *call, const char *token, Id session_id, Error **err)
{
    (void)call, (void)token;
    admitted = session_id;
    return error_set(err, ERR_FORBIDDEN, "no further");
}

STAND_IN(bool, custody_locate_session, Service *service, Id session_id, Id *node, Error **err)
{
    (void)service, (void)err;
    *node = session_id;
    return true;
}

/* The session that is served is the one whose node was looked for. */
static bool read_session_path(Bytes input)
{
    AUTO_FREE char *path = text_of(input);
    HttpRequest request = { .path = path };
    ApiCall call = call_with(&request, PORT_TOKEN_HEADER, "token");
    Id located = { 0 };

    if (!claims(&request, NULL))
        return false;
    admitted = (Id){ 0 };
    REQUIRE(*guest_path(&request) == '/' && locate(&call, &located, NULL));
    REQUIRE(!ACCEPTS(serve(&call, err)));
    REQUIRE(!id_is_set(admitted) ||
            (id_equal(admitted, located) && strcasestr(path, located.text)));
    return id_is_set(admitted);
}

static bool read_byte_range(Bytes input)
{
    AUTO_FREE char *text = text_of(input);
    ApiCall call = call_with(NULL, "Range", text);
    FileRequest range = { 0 };

    if (!read_range(&call, &range))
        return false;
    REQUIRE(range.offset <= INT64_MAX && range.length > 0 && !strpbrk(text, ", +"));
    REQUIRE(range.flags == FILE_FROM_END ? range.length > range.offset
                                         : range.length - 1 <= INT64_MAX - range.offset);
    return true;
}

static bool read_query_options(Bytes input)
{
    AUTO_FREE char *text = text_of(input);
    AUTO_QUERY HttpQuery query = { 0 };
    FileRequest write = { 0 };
    unsigned states = 0;

    if (!http_query_parse(text, &query, NULL))
        return false;
    HttpRequest request = { .query = query };
    ApiCall call = call_with(&request, NULL, NULL);
    bool is_write = ACCEPTS(read_write_options(&call, &write, err));
    bool is_list = ACCEPTS(read_states(&query, &states, err));

    REQUIRE(!is_write || write.mode <= (write.flags & FILE_HAS_MODE ? ALLPERMS : 0));
    REQUIRE(!is_list || !states == !http_query_get(&query, "state"));
    REQUIRE(states < 2U << SANDBOX_DELETED);
    return is_write && is_list;
}

static bool read_change_cursor(Bytes input)
{
    AUTO_FREE char *text = text_of(input);
    FileRequest first = { 0 };
    FileRequest again = { 0 };

    if (!parse_cursor(text, &first))
        return false;
    AUTO_FREE char *spelled = xasprintf("fc1_%ju.%jd", first.length, (intmax_t)first.offset);
    REQUIRE(parse_cursor(spelled, &again) && strlen(spelled) <= strlen(text));
    REQUIRE(again.length == first.length && again.offset == first.offset);
    return true;
}

STAND_IN(bool, sandboxes_find_owner, Service *service, Id id, Id *org_id)
{
    (void)service;
    *org_id = id;
    return true;
}

STAND_IN(json_t *, auth_key_list_in_use, Auth *auth, Id org_id, Surface surface, size_t limit,
         Error **err)
{
    (void)auth, (void)org_id, (void)surface, (void)limit, (void)err;
    return json_pack("[{ss}]", "id", THE_ID);
}

STAND_IN(bool, api_admit_derived, ApiCall *call, Id credential_id, Error **err)
{
    (void)call, (void)credential_id, (void)err;
    return true;
}

static const char *const expiries[] = { "9999999999", "1" };

/* A signature fits only what was signed, and admits only until it expires. */
static bool read_signed_url(Bytes input)
{
    AUTO_FREE char *text = text_of(input);
    AUTO_QUERY HttpQuery query = { 0 };
    GateTarget target = { { THE_ID }, .port = ENVD_PORT };

    if (!http_query_parse(text, &query, NULL))
        return false;
    HttpRequest request = { .path = "/files", .query = query };
    ApiCall call = call_with(&request, NULL, NULL);
    if (!is_signed(&call, &target))
        return false;
    const char *expiry = api_query(&call, "signature_expiration");
    bool fits = signature_fits(&call, (TokenClaim){ { THE_ID }, { THE_ID } });

    REQUIRE(!fits || (text_equal(api_query(&call, "path"), "/a") &&
                      text_equal(api_query(&call, "username"), "u") &&
                      (text_equal(expiry, expiries[0]) || text_equal(expiry, expiries[1]))));
    REQUIRE(ACCEPTS(check_signature(&call, &target, err)) ==
            (fits && text_equal(expiry, expiries[0])));
    return fits;
}

static void build_signed_url(size_t index, Buffer *out)
{
    ApiCall call = call_with(NULL, NULL, NULL);
    Token token = token_of(call.api, TOKEN_ACCESS, (TokenClaim){ { THE_ID }, { THE_ID } });
    uint8_t digest[crypto_hash_sha256_BYTES];

    if (index >= COUNT_OF(expiries))
        return;
    AUTO_FREE char *text = xasprintf("/a:read:u:%s:%s", token.text, expiries[index]);
    crypto_hash_sha256(digest, (const uint8_t *)text, strlen(text));
    buffer_add_text(out, "signature=v1_");
    base64_encode((Bytes){ digest, sizeof digest }, out);
    buffer_truncate(out, out->len - strlen("="));
    buffer_printf(out, "&path=%%2Fa&username=u&signature_expiration=%s&unsigned=%064d",
                  expiries[index], 0);
}

static bool read_host_mask(Bytes input)
{
    AUTO_FREE char *mask = text_of(input);
    AUTO_FREE char *host = masked_host(mask, 8080);
    bool has_mark = strstr(mask, "${PORT}");

    REQUIRE(!strstr(host, "${PORT}") &&
            (has_mark ? !!strstr(host, "8080") : text_equal(host, mask)));
    return has_mark;
}

/* The name is one token of the header, and decodes to the path's last part. */
static bool name_download(Bytes input)
{
    AUTO_FREE char *path = text_of(input);
    HttpRequest request = { 0 };

    suggest_name(&request, path);
    AUTO_FREE char *header = buffer_take_text(&request.headers);
    const char *name = strstr(header, "''") + strlen("''");
    size_t len = strcspn(name, "\r\n ;,\"'/\\");
    AUTO_FREE char *decoded = url_decode((Bytes){ (const uint8_t *)name, len }, true, NULL);

    REQUIRE(text_equal(name + len, "\r\n") && text_equal(decoded, last_part(path)));
    return strchr(name, '%');
}

static bool view_labels(Bytes input)
{
    AUTO_JSON json_t *view = envd_labels_view(input);
    AUTO_FREE char *dumped = json_dumps(view, 0);

    REQUIRE(!view == !dumped && json_object_size(view) <= input.len / 2);
    return json_object_size(view) > 1;
}

static bool read_image_type(Bytes input)
{
    const char *type = image_type_of(input);

    REQUIRE(type == image_type_of((Bytes){ input.data, MIN_OF(input.len, 16U) }));
    return type != NULL;
}

/* As a pattern of LIKE, the mark stands for the text's start and nothing else. */
static bool mark_label(Bytes input)
{
    AUTO_FREE char *text = text_of(input);
    AUTO_BUFFER Buffer mark = { 0 };
    bool is_whole = add_mark(&mark, text);
    const char *rest = text;

    for (const char *at = buffer_text(&mark); *at; at++) {
        REQUIRE(!strchr("%_\\\"", *at));
        at += *at == '!';
        REQUIRE(*at && *at == *rest++);
    }
    REQUIRE(is_whole == !*rest && mark.len <= MARK_MAX + 1);
    return is_whole;
}

static bool read_email(Bytes input)
{
    AUTO_FREE char *text = text_of(input);

    if (!ACCEPTS(email_check(text, err)))
        return false;
    REQUIRE(*text != '@' && !ends_with(text, "@") && strchr(text, '@') == strrchr(text, '@'));
    REQUIRE(!strpbrk(text, " \t\r\n\x1b"));
    return true;
}

/* Builds */

static bool read_digest(Bytes input)
{
    AUTO_FREE char *text = text_of(input);
    Digest digest;

    if (!digest_parse(text, &digest))
        return false;
    REQUIRE(text_equal(digest.hex, text) && strlen(text) == 64 && !strpbrk(text, "/.ABCDEF"));
    return true;
}

static int depth_of(json_t *value)
{
    int deepest = 0;

    for (size_t i = 0; i < json_array_size(value); i++) {
        int depth = depth_of(json_array_get(value, i));
        deepest = MAX_OF(deepest, depth);
    }
    for (void *at = json_object_iter(value); at; at = json_object_iter_next(value, at)) {
        int depth = depth_of(json_object_iter_value(at));
        deepest = MAX_OF(deepest, depth);
    }
    return deepest + (json_is_array(value) || json_is_object(value));
}

/* jansson is the judge of how deep it is. */
static bool read_report(Bytes input)
{
    AUTO_FREE char *text = text_of(input);
    AUTO_JSON json_t *report = json_loads(text, JSON_REJECT_DUPLICATES, NULL);
    bool is_passed = is_shallow(text);

    REQUIRE(!report || is_passed == (depth_of(report) <= REPORT_DEPTH_MAX));
    return report && is_passed;
}

static void build_report(size_t index, Buffer *out)
{
    size_t arrays = index ? REPORT_DEPTH_MAX - 1 : 1;

    if (index > 1)
        return;
    for (size_t i = 0; i < 2 * arrays; i++)
        buffer_printf(out, "%s%c", i == arrays ? "{\"error\":\"a [{ \\\" ] and \\\\\"}" : "",
                      i < arrays ? '[' : ']');
}

static bool list_two_levels(const void *place, const char *directory, json_t *names, Error **err)
{
    AUTO_JSON json_t *all = json_pack("[sss]", "a", "b.c", "[x]");

    (void)place, (void)err;
    REQUIRE(!strstr(directory, "/../") && !ends_with(directory, "/.."));
    if (strchr(directory, '/') == strrchr(directory, '/'))
        json_array_extend(names, all);
    return true;
}

/* Each path is clean, and fits the pattern part by part. */
static bool match_sources(Bytes input)
{
    AUTO_FREE char *pattern = text_of(input);
    AUTO_JSON json_t *paths = NULL;

    if (!ACCEPTS(paths = match(list_two_levels, NULL, pattern, err)))
        return false;
    for (size_t i = 0; i < json_array_size(paths); i++) {
        const char *path = json_string_value(json_array_get(paths, i));
        AUTO_FREE char *clean = path_clean(path);
        AUTO_FREE char *wanted = path_clean(pattern);
        char *names = clean;

        REQUIRE(text_equal(text_after(path, "/"), clean));
        for (char *parts = wanted, *part; (part = strsep(&parts, "/"));) {
            const char *name = strsep(&names, "/");
            REQUIRE(name && (text_equal(part, name) || fnmatch(part, name, 0) == 0));
        }
        REQUIRE(!names);
    }
    return json_array_size(paths) > 0;
}

/* A heredoc is UTF-8, and ends with its line. */
static bool read_shebang(Bytes input)
{
    AUTO_FREE char *text = text_of(input);
    AUTO_JSON json_t *script = json_sprintf("%s\n", text);

    if (!script || !text_after(text, "#!"))
        return false;
    AUTO_JSON json_t *argv = interpreter_command(json_string_value(script));
    const char *program = json_string_value(json_array_get(argv, 0));
    const char *second = json_string_value(json_array_get(argv, 1));

    REQUIRE(program && !strpbrk(program, " \t\n") && second && *second && !strchr(second, '\n'));
    REQUIRE(json_array_size(argv) <= 3);
    REQUIRE(text_equal(json_string_value(json_array_get(argv, json_array_size(argv) - 1)),
                       SCRIPT_PATH));
    return true;
}

/* --chmod, --chown and the target, which each end in a NUL. */
static bool read_copy_options(Bytes input)
{
    const char *mode = file_take_text(&input);
    const char *owner = file_take_text(&input);
    const char *target = file_take_text(&input);
    AUTO_JSON json_t *flags = json_pack("{ss? ss?}", "chmod", mode, "chown", owner);
    AUTO_JSON json_t *arguments = json_pack("{ss ss}", "M", "644", "UP", "../..");
    AUTO_JSON json_t *config = json_pack("{ss}", "workdir", "/w");
    Scope scope = { '\\', .arguments = arguments, .config = config };
    Copy copy = { 0 };
    bool is_read = target && ACCEPTS(read_options(&scope, flags, target, &copy, err));

    REQUIRE(!is_read || (copy.mode >= -1 && copy.mode <= ALLPERMS && *copy.target == '/' &&
                         !strstr(copy.target, "/../") && !ends_with(copy.target, "/..")));
    free(copy.target);
    free(copy.owner);
    return is_read;
}

static bool read_pull_failure(Bytes input)
{
    AUTO_BUFFER Buffer output = { 0 };
    AUTO_ERROR Error *failure = NULL;

    buffer_add(&output, input.data, input.len);
    REQUIRE(!explain_pull(&output, &failure) && (!failure || strlen(failure->text) < input.len));
    return failure != NULL;
}

static bool read_image_names(Bytes input)
{
    AUTO_FREE char *text = text_of(input);
    AUTO_JSON json_t *entry = json_loads(text, 0, NULL);
    AUTO_FREE char *dumped = json_dumps(entry, 0);
    AUTO_BUFFER Buffer seen = { 0 };
    bool is_found = has_name(entry, "app:1", &seen);

    REQUIRE(!is_found || strstr(dumped, "\"app:1\"") || strstr(dumped, "/app:1\""));
    REQUIRE(seen.len <= input.len && has_name(entry, NULL, &seen));
    return is_found;
}

static bool read_build_failure(Bytes input)
{
    AUTO_FREE char *text = text_of(input);
    AUTO_JSON json_t *record = json_pack("{s{ss}}", "error", "message", text);
    AUTO_JSON json_t *view = reason_view(record);

    REQUIRE(!view == !record);
    if (!view)
        return false;
    REQUIRE(ends_with(text, json_get_text(view, "message")) && *json_get_text(view, "step"));
    return !text_equal(json_get_text(view, "step"), "finalize");
}

const Subject target_subjects[] = {
    { "DNS over TCP", converse, 1000,
      SAMPLES(SAMPLE("\0\x15\0\1\1\0\0\1\0\0\0\0\0\0\1a\1b\0\0\1\0\1"
                     "\0\x15\0\2\1\0\0\1\0\0\0\0\0\0\1c\1d\0\0\x1c\0\1")) },
    { "credential", find_credential, 500,
      SAMPLES(SAMPLE("a=%20" THE_KEY "&b=cafe"), SAMPLE("x " AUTH_ATTACH_PREFIX THE_KEY "00")) },
    { "request id", read_request_id, 500, SAMPLES(SAMPLE("trace-1.A_b:c")) },
    { "session's path", read_session_path, 1000,
      SAMPLES(SAMPLE("/v1/sessions/port_" THE_ID "/proxy/a/path/of/the/guest"),
              SAMPLE("/v1/sessions/proto_" THE_ID "/proxy")) },
    { "range", read_byte_range, 1000,
      SAMPLES(SAMPLE("bytes=10-9223372036854775807"), SAMPLE("bytes=-500"), SAMPLE("bytes=7-")) },
    { "query options", read_query_options, 1000,
      SAMPLES(SAMPLE("mode=0644&parents=true"), SAMPLE("state=running,paused&state=deleted")) },
    { "change cursor", read_change_cursor, 1000,
      SAMPLES(SAMPLE("fc1_18446744073709551615.9223372036854775807"), SAMPLE("fc1_1234.5678")) },
    { "signed URL", read_signed_url, 500, .build_sample = build_signed_url },
    { "host mask", read_host_mask, 500, SAMPLES(SAMPLE("${PORT}.example.com:${PORT}")) },
    { "download's name", name_download, 500, SAMPLES(SAMPLE("/a/b c.txt"), SAMPLE("\xc3\xa9")) },
    { "labels", view_labels, 500, SAMPLES(SAMPLE("a\0one\0b\0\xff\0")) },
    { "image type", read_image_type, 500,
      SAMPLES(SAMPLE("\x89PNG\r\n\x1a\n...."), SAMPLE("RIFF\0\0\0\0WEBPVP8 "), SAMPLE("GIF89a.")) },
    { "label's mark", mark_label, 500, SAMPLES(SAMPLE("team_a-1")) },
    { "email", read_email, 500, SAMPLES(SAMPLE("a.b@example.com")) },
    { "digest", read_digest, 500,
      SAMPLES(SAMPLE(THE_KEY "\0 edits behind the NUL leave it valid")) },
    { "workshop's report", read_report, 500, .build_sample = build_report },
    { "source pattern", match_sources, 1000,
      SAMPLES(SAMPLE("./*/../[ab]*/?.c/d"), SAMPLE("/../[x]//*")) },
    { "shebang", read_shebang, 500, SAMPLES(SAMPLE("#! /bin/env\ta b\nc"), SAMPLE("#!/bin/sh")) },
    { "COPY's options", read_copy_options, 1000,
      SAMPLES(SAMPLE("0$M\0a:b\0${UP}/c/.\0"), SAMPLE("\0\0/a/\"b c\"/\0")) },
    { "pull's failure", read_pull_failure, 500,
      SAMPLES(SAMPLE("time=\"1\" level=fatal msg=\"no \\\"a\\\"\"\n")) },
    { "image's names", read_image_names, 1000,
      SAMPLES(SAMPLE("{\"RepoTags\":[\"other:2\",\"example.com/team/app:1\"]}"),
              SAMPLE("{\"annotations\":{\"io.containerd.image.name\":\"app:1\"}}")) },
    { "build's failure", read_build_failure, 500,
      SAMPLES(SAMPLE("line 12: it failed"), SAMPLE("line 0: no base")) },
    { 0 },
};
