/* Short texts. What is read and written again must read as the same. */
#include "api/ports/host_proxy.c" // NOLINT(bugprone-suspicious-include)

#include "api/base64.h"
#include "api/client_address.h"
#include "api/cursor.h"
#include "api/e2b/inside.h"
#include "api/headers.h"
#include "api/internal.h"
#include "api/ports/domain.h"
#include "api/space/network_request.h"
#include "auth/internal.h"
#include "base/utf8.h"
#include "catalog/firecracker_cache.h"
#include "catalog/release.h"
#include "cli/config_file.h"
#include "cli/egress/values.h"
#include "cli/mcp/excerpt.h"
#include "cli/settings.h"
#include "gateway/destination.h"
#include "gateway/injection.h"
#include "link/files.h"
#include "sandbox/egress/aws.h"
#include "target.h"

#define DIGITS_32 "0190a1b2c3d47e5f8a6b7c8d9e0f1a2b"

static bool read_base64(Bytes input)
{
    AUTO_BUFFER Buffer encoded = { 0 };
    AUTO_BUFFER Buffer decoded = { 0 };

    base64_encode(input, &encoded);
    REQUIRE(base64_decode(buffer_bytes(&encoded), &decoded) &&
            same_bytes(input, buffer_bytes(&decoded)));
    if (base64_decode(input, &decoded))
        return true;
    REQUIRE(decoded.len == input.len);
    return false;
}

/* jansson is the judge of what is UTF-8. */
static bool is_utf8(Bytes text)
{
    AUTO_JSON json_t *string = json_stringn(text.len ? (const char *)text.data : "", text.len);
    return string != NULL;
}

static bool read_utf8(Bytes input)
{
    AUTO_EXCERPT Excerpt excerpt = { .limit = 128 };
    AUTO_BUFFER Buffer repaired = { 0 };
    AUTO_BUFFER Buffer printable = { 0 };
    AUTO_BUFFER Buffer rendered = { 0 };
    bool is_valid = is_utf8(input);

    utf8_add_repaired(&repaired, input);
    REQUIRE(is_utf8(buffer_bytes(&repaired)) &&
            is_valid == same_bytes(input, buffer_bytes(&repaired)));
    utf8_add_printable(&printable, input);
    REQUIRE(is_utf8(buffer_bytes(&printable)) && !utf8_has_control(buffer_bytes(&printable)));
    REQUIRE(utf8_unfinished_len(input) <= (is_valid ? 0 : MIN_OF(input.len, 3U)));
    for (Bytes rest = input, piece; rest.len; excerpt_add(&excerpt, piece))
        bytes_take(&rest, MIN_OF(rest.len, piece_size_of(input)), &piece);
    excerpt_render(&excerpt, excerpt.limit, &rendered);
    REQUIRE(is_utf8(buffer_bytes(&rendered)) && rendered.len <= 2 * excerpt.limit);
    return is_valid;
}

static bool read_time(Bytes input)
{
    AUTO_FREE char *text = text_of(input);
    char formatted[TIMESTAMP_SIZE];
    int64_t time = 0;
    int64_t again = 0;

    if (duration_parse(text, &time)) {
        REQUIRE(time >= 0);
        return true;
    }
    if (!timestamp_parse(text, &time))
        return false;
    if (time >= 0) {
        timestamp_format(time, formatted);
        REQUIRE(timestamp_parse(formatted, &again) && again == time - time % 1000);
    }
    return true;
}

static bool read_id(Bytes input)
{
    AUTO_FREE char *text = text_of(input);
    int64_t port = 0;
    Digest digest;
    Id again;
    Id id;

    if (domain_parse(text, "example.com", &port, &id))
        REQUIRE(port >= 1 && port <= UINT16_MAX && domain_covers(text, "example.com"));
    else if (!e2b_parse_id(text, &id))
        return ACCEPTS(release_read_checksum(text, &digest, err));
    REQUIRE(!id.text[strspn(id.text, "0123456789abcdef-")]);
    REQUIRE(id_parse(id.text, &again) && id_equal(id, again));
    REQUIRE(id_parse_bare(id_bare(id).text, &again) && id_equal(id, again));
    return true;
}

static Api keyless;
static const Id the_id = { "0190a1b2-c3d4-7e5f-8a6b-7c8d9e0f1a2b" };

static Token the_token(void)
{
    return e2b_token(&(ApiCall){ .api = &keyless, .caller.credential_id = the_id }, TOKEN_ACCESS,
                     the_id);
}

STAND_IN(bool, proxy_is_secure, const HttpRequest *request)
{
    (void)request;
    return false;
}

STAND_IN(bool, api_admit_derived, ApiCall *call, Id credential_id, Error **err)
{
    (void)call, (void)credential_id, (void)err;
    return true;
}

STAND_IN(bool, sessions_get, Service *service, Id org_id, Id sandbox_id, Id id, SessionRecord *out,
         Error **err)
{
    (void)service, (void)org_id, (void)sandbox_id, (void)id, (void)out, (void)err;
    return true;
}

static char *the_cookie(void)
{
    return xasprintf(PORT_COOKIE "=%s",
                     pass_of(&(ApiCall){ .api = &keyless }, the_id, the_id).text);
}

/* Nothing but what was given out passes. */
static bool read_signed(Bytes input)
{
    AUTO_FREE char *text = text_of(input);
    AUTO_FREE char *cookie = the_cookie();
    AUTO_SESSION_RECORD SessionRecord session = { 0 };
    char position[PAGE_POSITION_MAX + 1];

    if (cursor_read(&keyless.cursor_key, "kind", (Id){ 0 }, text, position))
        REQUIRE(text_equal(position, "position"));
    else if (id_is_set(e2b_token_claim(&keyless, TOKEN_ACCESS, text).sandbox_id))
        REQUIRE(text_equal(text, the_token().text));
    else if (is_pass(&(ApiCall){ .api = &keyless }, &(PortRequest){ 0 }, text, &session))
        REQUIRE(text_equal(text, cookie));
    else
        return false;
    return true;
}

/* Edits behind the NUL leave it valid. */
static void build_signed(size_t index, Buffer *out)
{
    AUTO_FREE char *cursor = cursor_make(&keyless.cursor_key, "kind", (Id){ 0 }, "position");
    AUTO_FREE char *cookie = the_cookie();
    Token token = the_token();
    const char *const given[] = { cursor, token.text, cookie };

    if (index < COUNT_OF(given))
        buffer_printf(out, "%s%c%48s", given[index], 0, "");
}

static bool read_login_token(Bytes input)
{
    AUTO_FREE char *text = text_of(input);
    size_t digits = token_has_shape(text, LOGIN_PREFIX) ? strlen(LOGIN_PREFIX) : 0;

    if (!digits && !token_has_shape(text, ""))
        return false;
    REQUIRE(strlen(text) == digits + TOKEN_DIGITS && !strpbrk(text + digits, "_ \t\r\n"));
    return true;
}

static bool read_destination(Bytes input)
{
    AUTO_FREE char *text = text_of(input);
    AUTO_DESTINATION Destination typed = { 0 };
    AUTO_DESTINATION Destination stored = { 0 };
    AUTO_DESTINATION Destination retyped = { 0 };

    if (!ACCEPTS(destination_parse(text, &typed, err)))
        return false;
    AUTO_JSON json_t *json = destination_to_json(&typed);
    REQUIRE(destination_from_json(json, &stored, NULL));
    AUTO_FREE char *formatted = destination_format(&stored);
    REQUIRE(destination_parse(formatted, &retyped, NULL));
    AUTO_JSON json_t *again = destination_to_json(&retyped);
    REQUIRE(json_equal(json, again));
    return true;
}

/* Only a trusted proxy can name the client, and the name is an address. */
static bool read_forwarded(Bytes input)
{
    AUTO_FREE char *text = text_of(input);
    Address address;
    Range proxies;

    REQUIRE(range_parse("10.0.0.0/8", &proxies));
    REQUIRE(text_equal(client_address_of("192.0.2.1", text, &proxies, 1).address, "192.0.2.1"));
    ClientAddress client = client_address_of("10.0.0.1", text, &proxies, 1);
    REQUIRE(address_parse(client.address, &address));
    REQUIRE(address_reservation(address) || !range_has(proxies, address));
    return !range_has(proxies, address);
}

static bool read_reference(Bytes input)
{
    AUTO_FREE char *text = text_of(input);
    TemplateReference reference;
    TemplateReference again;
    bool is_image = ACCEPTS(image_reference_check(text, err));

    REQUIRE(!is_image || (*text != '-' && !strpbrk(text, " \t\n'\"")));
    if (!ACCEPTS(e2b_parse_template(text, &reference, err)))
        return is_image;
    AUTO_FREE char *spelled = e2b_spell_reference(&reference);
    REQUIRE(!strchr(spelled, '/') && template_reference_parse(spelled, &again, NULL));
    REQUIRE(text_equal(reference.name, again.name) && text_equal(reference.tag, again.tag) &&
            text_equal(reference.digest, again.digest));
    return true;
}

static bool read_egress_value(Bytes input)
{
    AUTO_FREE char *text = text_of(input);
    AUTO_FREE char *resolver = resolver_with_port(text);
    AUTO_JSON json_t *rule = NULL;
    AUTO_JSON json_t *choice = NULL;

    if (injection_path_is_plain(bytes_of_text(text)))
        REQUIRE(*text == '/' && !strstr(text, "/../") && !strstr(text, "//") && !strchr(text, '%'));
    return ACCEPTS(rule = injection_parse(text, err)) ||
           ACCEPTS(choice = read_profile_choice(text, err)) || resolver;
}

static bool read_arn(Bytes input)
{
    AUTO_FREE char *text = text_of(input);
    bool is_valid = aws_arn_is_valid(text);

    REQUIRE(!is_valid || (is_utf8(bytes_of_text(text)) && !strpbrk(text, "\r\n \"")));
    return is_valid;
}

static bool read_version(Bytes input)
{
    AUTO_FREE char *text = text_of(input);
    Version version;
    bool is_valid = ACCEPTS(firecracker_version_parse(text, &version, err));

    REQUIRE(!is_valid || !strchr(text, '/'));
    return is_valid;
}

static bool read_content_type(Bytes input)
{
    AUTO_FREE char *text = text_of(input);
    bool is_json = content_type_is_json(text);

    REQUIRE(!is_json || strcasestr(text, "json"));
    return is_json;
}

static bool store_setting(const char *key, const char *value, void *settings, Error **err)
{
    REQUIRE(!strpbrk(key, "\r\n_") && !strpbrk(value, "\r\n"));
    for (const Setting *setting = setting_table; setting->name; setting++) {
        if (text_equal(setting->name, key))
            return setting_store(setting, value, settings, err);
    }
    return true;
}

static bool read_config(Bytes input)
{
    AUTO_SETTINGS Settings settings = { 0 };
    AUTO_ERROR Error *failure = NULL;

    if (config_parse(input, store_setting, &settings, &failure))
        return true;
    REQUIRE(text_after(failure->text, "line "));
    return false;
}

/* A flag must not lead to this machine's files. */
STAND_IN(bool, file_read, int dir, const char *name, size_t max, Buffer *out, Error **err)
{
    (void)dir, (void)max, (void)out;
    return error_set(err, ERR_NOT_FOUND, "%s", name);
}

/* The number of a command, and words that each end in a NUL. */
static bool read_flags(Bytes input)
{
    AUTO_SETTINGS Settings settings = { 0 };
    char *words[16] = { 0 };
    uint64_t command = 0;

    if (!bytes_take_number(&input, 1, &command) || command >= 64)
        return false;
    for (size_t i = 0; i < COUNT_OF(words) - 1; i++)
        words[i] = (char *)file_take_text(&input);
    return words[0] && ACCEPTS(settings_read((CommandBit)(1ULL << command), words, &settings, err));
}

static const Bytes base64_samples[] = {
    SAMPLE("YWJj+/9h"),
    SAMPLE("YWI="),
    { 0 },
};

static const Bytes utf_8_samples[] = {
    SAMPLE("a\t\xc3\xa9\xe2\x82\xac\xf0\x9f\x98\x80\xc2\x85 and so on"),
    { 0 },
};

static const Bytes time_samples[] = {
    SAMPLE("2026-02-28T23:59:59.123456789+01:30"),
    SAMPLE("2262-04-11T00:00:00Z"),
    SAMPLE("1.5m"),
    SAMPLE("86400s"),
    { 0 },
};

static const Bytes id_samples[] = {
    SAMPLE("0190A1B2-c3d4-7e5f-8a6b-7c8d9e0f1a2b"),
    SAMPLE(DIGITS_32),
    SAMPLE("8080-" DIGITS_32 ".Example.com.:443"),
    SAMPLE(DIGITS_32 DIGITS_32 "  a.tgz\n"),
    { 0 },
};

static const Bytes login_token_samples[] = {
    SAMPLE(LOGIN_PREFIX DIGITS_32 DIGITS_32 "\0 edits behind the NUL leave it valid"),
    SAMPLE(DIGITS_32 DIGITS_32),
    { 0 },
};

static const Bytes destination_samples[] = {
    SAMPLE("*.Example.com.:443,80"),
    SAMPLE("192.0.2.7/24"),
    SAMPLE("[2001:db8::1/64]:53"),
    SAMPLE("::ffff:192.0.2.1"),
    { 0 },
};

static const Bytes client_address_samples[] = {
    SAMPLE("x, 2001:db8::1 ,10.1.1.1"),
    SAMPLE("127.0.0.1"),
    { 0 },
};

static const Bytes reference_samples[] = {
    SAMPLE("team/app:default"),
    SAMPLE("app@sha256:0123456789ab"),
    SAMPLE("registry.example.com:5000/a/b:1.0"),
    { 0 },
};

static const Bytes egress_value_samples[] = {
    SAMPLE("X-Key=key@api.example.com:8443/v1"),
    SAMPLE("+pip -npm"),
    SAMPLE("[2001:db8::1]:53"),
    { 0 },
};

static const Bytes content_type_samples[] = {
    SAMPLE("Application/a+json ; b=\"c;\\\"\""),
    { 0 },
};

static const Bytes config_file_samples[] = {
    SAMPLE("\xef\xbb\xbf[berth]\r\nState_Dir = \"/a b\" # c\nlisten: "
           "127.0.0.1:80\n; d\novercommit = 1.5\n"),
    SAMPLE("log-level=debug\ndrain-timeout=5s\npool-size=2\nrequire-kvm=yes\nenable-"
           "runtime=container\n"),
    { 0 },
};

static const Bytes flags_samples[] = {
    SAMPLE("\3-it\0--env=A=b\0--memory-mib\0"
           "512\0--allow\0a.example.com\0--\0ls\0"),
    SAMPLE("\0--listen\0[::1]:80\0--overcommit=unlimited\0"),
    { 0 },
};

static const Bytes arn_samples[] = {
    SAMPLE("arn:aws:secretsmanager:eu-west-1:1:secret:a/b"),
    { 0 },
};

static const Bytes version_samples[] = {
    SAMPLE("v1.16.1"),
    SAMPLE("1.16.30"),
    { 0 },
};

const Subject target_subjects[] = {
    { "base64", read_base64, 2000, .samples = base64_samples },
    { "UTF-8", read_utf8, 2000, .samples = utf_8_samples },
    { "time", read_time, 3000, .samples = time_samples },
    { "id", read_id, 3000, .samples = id_samples },
    { "cursor, token and cookie", read_signed, 1000, .build_sample = build_signed },
    { "key and login token", read_login_token, 1000, .samples = login_token_samples },
    { "destination", read_destination, 3000, .samples = destination_samples },
    { "client address", read_forwarded, 2000, .samples = client_address_samples },
    { "reference", read_reference, 2000, .samples = reference_samples },
    { "egress value", read_egress_value, 2000, .samples = egress_value_samples },
    { "content type", read_content_type, 1000, .samples = content_type_samples },
    { "config file", read_config, 500, .samples = config_file_samples },
    { "flags", read_flags, 500, .samples = flags_samples },
    { "ARN", read_arn, 1000, .samples = arn_samples },
    { "version", read_version, 1000, .samples = version_samples },
    { 0 },
};
