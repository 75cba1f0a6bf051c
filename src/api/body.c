#include "api/call.h"
#include "api/headers.h"
#include "api/internal.h"

/* Anyone can make the server hold this much for each connection. */
enum { PUBLIC_BODY_MAX = 64 * KIB };

typedef struct {
    bool too_deep;
    size_t values;     /* nearly: commas and opening brackets */
    Bytes last_member; /* the name of the last member at the top, as it is spelled */
} Outline;

/* Consumes the rest of a string whose opening quote is gone, and returns its content. */
static Bytes take_string(Bytes *text)
{
    size_t len = 0;
    Bytes content;
    Bytes quote;

    while (len < text->len && text->data[len] != '"')
        len += text->data[len] == '\\' ? 2 : 1;
    bytes_take(text, MIN_OF(len, text->len), &content);
    bytes_take(text, 1, &quote);
    return content;
}

/* Without recursion, unlike jansson. The text need not be valid. */
static Outline outline_of(Bytes text)
{
    Outline outline = { 0 };
    Bytes last_string = { 0 };
    Bytes next;

    for (int depth = 0; !outline.too_deep && bytes_take(&text, 1, &next);) {
        uint8_t byte = next.data[0];
        outline.values += byte == ',' || byte == '{' || byte == '[';
        if (byte == '"')
            last_string = take_string(&text);
        else if (byte == ':' && depth == 1)
            outline.last_member = last_string;
        else if (byte == '{' || byte == '[')
            outline.too_deep = ++depth > API_DEPTH_MAX;
        else if (byte == '}' || byte == ']')
            depth--;
    }
    return outline;
}

/* jansson cannot hold such a key, so the member is found in the text that precedes it. */
static bool fail_for_nul_key(Bytes before, Error **err)
{
    Bytes member = outline_of(before).last_member;

    error_fill(err, ERR_INVALID, "a key in the body holds a NUL");
    if (member.len == 0)
        return false;
    AUTO_FREE char *name = xstrndup((const char *)member.data, MIN_OF(member.len, 128));
    return error_detail(err, "field", name);
}

static bool parse(Bytes text, json_t **out, Error **err)
{
    Outline outline = outline_of(text);
    json_error_t failure;

    /* A parsed value can take a hundred times the memory of its text. */
    if (outline.values > API_VALUES_MAX)
        return error_set(err, ERR_INVALID, "the body has more than %d values", API_VALUES_MAX);
    if (outline.too_deep)
        return error_set(err, ERR_INVALID, "the body nests deeper than %d levels", API_DEPTH_MAX);
    AUTO_JSON json_t *value =
        json_loadb((const char *)text.data, text.len, JSON_DECODE_ANY | JSON_ALLOW_NUL, &failure);
    if (!value && json_error_code(&failure) == json_error_null_byte_in_key)
        return fail_for_nul_key((Bytes){ text.data, MIN_OF((size_t)failure.position, text.len) },
                                err);
    if (!value)
        return error_set(err, ERR_INVALID, "the body is not valid JSON: %s at line %d, column %d",
                         failure.text, failure.line, failure.column);
    if (!json_is_object(value))
        return error_set(err, ERR_MALFORMED, "the body must be a JSON object");
    *out = TAKE(value);
    return true;
}

static bool check_type(const ApiCall *call, Error **err)
{
    const char *type = http_header(call->http, "Content-Type");
    return (type && content_type_is_json(type)) ||
           error_set(err, ERR_MEDIA_TYPE, "send the body as \"Content-Type: application/json\"");
}

static bool load(ApiCall *call, FieldNeed need, size_t max, Error **err)
{
    AUTO_BUFFER Buffer text = { 0 };

    if ((need == FIELD_REQUIRED && !check_type(call, err)) ||
        !http_body_read(call->http, max, &text, err) || !access_confirm(call, err))
        return false;
    if (text.len > 0)
        return check_type(call, err) && parse(buffer_bytes(&text), &call->body, err);
    if (need == FIELD_REQUIRED)
        return error_set(err, ERR_INVALID, "the body is empty, and must be a JSON object");
    call->body = json_object();
    return true;
}

static bool read_body(ApiCall *call, FieldNeed need, size_t max, Fields *out, Error **err)
{
    if (call->route->access == API_PUBLIC)
        max = PUBLIC_BODY_MAX;
    if (!call->body && !load(call, need, max, err))
        return false;
    *out = (Fields){ .object = call->body };
    return true;
}

bool api_body(ApiCall *call, Fields *out, Error **err)
{
    return read_body(call, FIELD_REQUIRED, API_BODY_MAX, out, err);
}

bool api_body_up_to(ApiCall *call, size_t max, Fields *out, Error **err)
{
    return read_body(call, FIELD_REQUIRED, max, out, err);
}

bool api_body_from(ApiCall *call, Bytes text, Fields *out, Error **err)
{
    json_decref(TAKE(call->body));
    if (!parse(text, &call->body, err))
        return false;
    *out = (Fields){ .object = call->body };
    return true;
}

bool api_body_optional(ApiCall *call, Fields *out, Error **err)
{
    return read_body(call, FIELD_OPTIONAL, API_BODY_MAX, out, err);
}
